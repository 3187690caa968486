"""Which results say nothing of their commit, so that the run waits and is repeated."""

from datetime import timedelta

from django.utils import timezone

from dashboard.models import Run
from perfci.suite.fingerprint import fingerprint
from perfci.wire.results import Failure, RunResult

# From then on people are told.
LONG_OUTAGE = timedelta(hours=1)
# How long a commit's own CI may take to publish its image or wheel.
PUBLISHED_WITHIN = timedelta(hours=6)
# Someone awaits a comparison, and is told after so many waits that the host was too busy to judge.
MAX_WAITS_FOR_A_QUIET_HOST = 3

_BUSY_HOST = Failure(stage="measure", reason="other processes kept the worker's host too busy")


def outside_trouble(run: Run, result: RunResult) -> Failure | None:
    failure = result.failure
    if failure and failure.outage:
        return failure
    if failure and failure.not_published and _may_yet_be_published(run, failure):
        return failure
    verdict = result.verdict
    if verdict and verdict.host_too_busy:
        is_awaited = run.kind == Run.Kind.COMPARE and run.investigation_id is None
        return None if is_awaited and run.waits >= MAX_WAITS_FOR_A_QUIET_HOST else _BUSY_HOST
    return None


def _may_yet_be_published(run: Run, failure: Failure) -> bool:
    """Whether the commit is new. A search steps over it in any case."""
    is_of_base = failure.arm in ("base", "base-reference")
    commit = run.base if is_of_base and run.base else run.commit
    since = timezone.now() - PUBLISHED_WITHIN
    if run.investigation_id or run.queued_at < since:
        return False
    was_just_pushed = run.trigger in (Run.Trigger.PUSH, Run.Trigger.PULL_REQUEST) and not is_of_base
    if not was_just_pushed and commit.committed_at < since:
        return False
    if commit.position is None:
        return True
    # Once a later commit has been published, this one was passed over.
    later = run.project.runs.filter(scenario=run.scenario, commit__position__gt=commit.position)
    return not later.filter(state=Run.State.DONE).exists()


def follow_suite_out_of_outage(run: Run) -> None:
    """A plan is frozen, so a run that waits would never learn of a corrected address."""
    project = run.project
    if run.plan.repo != project.options.repo:
        run.plan_json = {**run.plan_json, "repo": project.options.repo}
        run.save(update_fields=["plan_json"])
        return
    scenario = project.suite.scenarios.get(run.scenario)
    is_current = scenario and fingerprint(scenario, project.suite.targets) == run.fingerprint
    if not is_current and run.waiting_since and timezone.now() - run.waiting_since > LONG_OUTAGE:
        run.cancel("it met an outage, and the suite has changed since it was queued")
