"""Runs of one launch's workloads, where the service must treat them as one."""

from dashboard.models import Point, Run, Series, Testbed
from perfci.report.grid import WorkloadResult
from perfci.wire.results import Failure, RunResult, is_left_out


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
    """Fail a track run whose server refuses a workload, or a length, that earlier commits served.

    A track run has no base, so only history can tell that the refusal is new.
    """
    position = run.commit.position
    is_standard = run.has_readable_plan and run.plan.scenario.standard_workload
    if not (run.kind == Run.Kind.TRACK and position and is_standard):
        return result
    earlier = Point.objects.filter(series__in=Series.beside(run), commit__position__lt=position)
    latest = earlier.select_related("run").order_by("-commit__position").first()
    if latest is None:
        return result
    if result.failure and is_left_out(result.failure):
        reason = f"earlier commits served this workload, but here {result.failure.reason}"
        failure = result.failure.model_copy(update={"cause": "commit", "reason": reason})
        return result.model_copy(update={"failure": failure})
    before = _halvings(latest.run) if latest.run else None
    if result.state == "done" and before is not None and (_halvings(run) or 0) > before:
        reason = "it refuses requests of the length that earlier commits served"
        return RunResult(
            state="failed", failure=Failure(stage="warm-up", reason=reason, arm="head")
        )
    return result


def _halvings(run: Run) -> int | None:
    trial = run.trials.filter(attempt=run.attempt, arm="head").last()
    return trial.result.halvings if trial else None


def awaits_other_workloads(run: Run) -> bool:
    """Tell whether other workloads of the launch still run. They may show a change better."""
    running = run.commit.runs.filter(state=Run.State.RUNNING, worker=run.worker_id)
    return run.launch_key is not None and running.filter(launch_key=run.launch_key).exists()


def testbed_of_launch(run: Run) -> Testbed | None:
    """Return the testbed that the run's launch was measured on.

    Only trials reveal fallback kernels, so a run without trials takes another workload's testbed.
    """
    if run.launch_key is None or run.state == Run.State.DONE:
        return run.testbed
    alike = run.commit.runs.filter(launch_key=run.launch_key, worker=run.worker_id)
    measured = alike.filter(state=Run.State.DONE).order_by("ended_at").last()
    return measured.testbed if measured else None
