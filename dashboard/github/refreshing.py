"""Bring open pull requests' checks in line with their project, after a suite edit or a pause."""

from collections.abc import Collection
from contextlib import suppress

from django.db import transaction

from dashboard.github import checks
from dashboard.models import Check, Project, Run
from dashboard.scheduling.batches import yielding_to_writers
from dashboard.scheduling.pushes import changes_watched_paths
from perfci.system.git import GitError


def refresh_checks(project: Project, newly_required: Collection[str] = ()) -> None:
    """Call this outside a transaction, since it takes a short one for each check."""
    _cancel_runs_of_other_repositories(project)
    for check in yielding_to_writers(Check.current(project)):
        # A suite edit may name another repository, which lacks the check's commits.
        with suppress(GitError):
            is_watched = changes_watched_paths(project, check.base.sha, check.head.sha)
            _refresh(project, check.pk, newly_required, is_watched)


def _cancel_runs_of_other_repositories(project: Project) -> None:
    foreign = Check.objects.filter(pull__project=project).exclude(pull__repository=project.github)
    unfinished = project.runs.filter(state__in=Run.UNFINISHED).exclude(pull_request=None)
    stale = unfinished.filter(commit__in=foreign.values("head"))
    stale = stale.exclude(commit__in=Check.current(project).values("head"))
    checks.cancel(stale, "the suite no longer names its pull request's repository")


@transaction.atomic
def _refresh(project: Project, pk: int, newly_required: Collection[str], is_watched: bool) -> None:
    project.lock()
    check = Check.current(project).filter(pk=pk).first()
    if check is None:
        return
    # Queue only newly required scenarios, so that a cancelled run stays cancelled.
    wanted = newly_required
    if check.skipped and check.skipped != checks.NOT_ASKED_FOR:
        wanted = checks.required_scenarios(project.suite)
        check.skipped = checks.reason_to_skip(
            check.pull, is_watched=is_watched, in_merge_queue=bool(check.merge_group_ref)
        )
        check.save(update_fields=["skipped"])
    checks.measure_and_report(check, wanted)
