"""Runs of one launch's workloads, where the service must treat them as one."""

from dashboard.models import Point, Run
from perfci.report.grid import WorkloadResult
from perfci.wire.launches import is_left_out
from perfci.wire.results import RunResult


def best_witness(run: Run) -> Run | None:
    """Return the run of this one's launch that shows a loss best, once all of them have ended."""
    if run.launch_key is None:
        return run
    alike = run.commit.runs.filter(launch_key=run.launch_key, pull_request=run.pull_request)
    latest = {each.scenario: each for each in alike.filter(investigation=None).order_by("pk")}
    if any(each.state in Run.UNFINISHED for each in latest.values()):
        return None
    found = {each: WorkloadResult(each.plan, each.result) for each in latest.values()}
    return max(found, key=lambda e: (found[e].outcome == "regressed", found[e].loss), default=run)


def failed_if_once_served(run: Run, result: RunResult) -> RunResult:
    """A track run has no base, so its history tells whether a refusal is new."""
    failure, position = result.failure, run.commit.position
    if not (failure and is_left_out(failure) and run.kind == Run.Kind.TRACK and position):
        return result
    earlier = Point.objects.filter(
        series__project=run.project_id,
        series__scenario=run.scenario,
        series__fingerprint=run.fingerprint,
        commit__position__lt=position,
    )
    if not earlier.exists():
        return result
    reason = f"earlier commits served this workload, but here {failure.reason}"
    failure = failure.model_copy(update={"cause": "commit", "reason": reason})
    return result.model_copy(update={"failure": failure})
