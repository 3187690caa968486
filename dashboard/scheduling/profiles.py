"""The profile run that explains a compare run."""

from dashboard.models import Run
from dashboard.scheduling.queue import plan_again, queue_run
from perfci.analysis.verdicts import outcome_with_budget


def profile_of(comparison: Run) -> Run | None:
    """Return the newest profile run of the same two commits, in the same scenario."""
    return comparison.commit.runs.filter(
        kind=Run.Kind.PROFILE,
        base=comparison.base_id,
        scenario=comparison.scenario,
        fingerprint=comparison.fingerprint,
    ).last()


def lacks_profile(run: Run) -> bool:
    """Tell whether a compare run has a verdict, and no profile that is done or under way."""
    if run.kind != Run.Kind.COMPARE or run.state != Run.State.DONE or run.outcome == "failed":
        return False
    profile = profile_of(run)
    return profile is None or profile.state in (Run.State.FAILED, Run.State.CANCELLED)


def found_slower(comparison: Run) -> bool:
    verdict = comparison.verdict
    return verdict is not None and outcome_with_budget(comparison.plan, verdict) == "regressed"


def queue_profile(comparison: Run) -> Run:
    """Queue the comparison's profile run on the testbed that gave its verdict."""
    return queue_run(
        comparison.project,
        plan_again(comparison, kind="profile", known_slower=found_slower(comparison)),
        trigger=Run.Trigger.MANUAL,
        priority=comparison.priority,
        testbed=comparison.testbed,
        pull_request=comparison.pull_request,
    )
