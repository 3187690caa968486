"""Queue a run again where the cause of its failure calls for that."""

from datetime import timedelta

from django.utils import timezone

from dashboard.models import Run
from perfci.wire.results import Failure, launch_key

# People get a notice once a run has waited for this long.
LONG_OUTAGE = timedelta(hours=1)
# How long a commit's own CI may take to publish its image or wheel.
PUBLISHED_WITHIN = timedelta(hours=6)
# This is short, or one run whose index is gone for good would hold up all others of its project.
_LONGEST_AVOIDED = timedelta(minutes=1)


def deserves_retry(run: Run, failure: Failure) -> bool:
    if failure.cause == "not-published" and not _may_yet_be_published(run, failure):
        return False
    return run.has_retries_left(failure)


def retry(run: Run, failure: Failure) -> None:
    pause = run.retry_after(failure)
    if failure.policy.outage_of:
        _apply_suite_edits(run)
        if run.worker:
            run.worker.avoid(run.project_id, min(pause, _LONGEST_AVOIDED))


def _may_yet_be_published(run: Run, failure: Failure) -> bool:
    """Only a new commit's image or wheel is waited for. A search skips the commit instead."""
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
    # Once a later commit has been published, this one never will be.
    later = run.project.runs.filter(scenario=run.scenario, commit__position__gt=commit.position)
    return not later.filter(state=Run.State.DONE).exists()


def _apply_suite_edits(run: Run) -> None:
    """Give a waiting run the suite's new repository, or cancel it if its scenario has changed.

    Its plan is frozen, so it would otherwise wait for ever on an address that was corrected.
    """
    project = run.project
    if run.has_readable_plan and run.plan.repo != project.options.repo:
        run.plan_json = {**run.plan_json, "repo": project.options.repo}
        run.launch_key = launch_key(run.plan)
        run.save(update_fields=["plan_json", "launch_key"])
        return
    has_waited_long = run.waiting_since and timezone.now() - run.waiting_since > LONG_OUTAGE
    if has_waited_long and project.fingerprint_of(run.scenario) != run.fingerprint:
        run.cancel("it met an outage, and the suite has changed since it was queued")
