"""A merge queue waits for the check on each group's head, so every group gets an answer."""

from datetime import UTC, datetime
from functools import partial

from django.conf import settings

from dashboard.github import checks, pulls
from dashboard.github.effects import Effect, Handled, ignore
from dashboard.github.payloads import MergeGroup, MergeGroupEvent
from dashboard.models import Check, Commit, Delivery, Project, PullRequest
from dashboard.scheduling.pushes import changes_watched_paths
from perfci.text import count_of


def handle(project: Project, event: MergeGroupEvent) -> Effect:
    group = event.merge_group
    if event.action == "destroyed":
        return partial(_end, project, group)
    if _has_ended(project, group):
        return ignore("The group has left the merge queue already.")
    number = group.pull_number
    if number is None:
        return ignore("The group's branch names no pull request.")
    project.mirror.fetch()
    base, head = (pulls.fetched_commit(project, sha) for sha in (group.base_sha, group.head_sha))
    is_watched = changes_watched_paths(project, base.sha, head.sha)
    is_known = project.pull_requests.filter(number=number).exists()
    payload = pulls.ask_github(project, number) if settings.GITHUB and not is_known else None

    def effect() -> Handled:
        columns = pulls.columns_of(project, payload) if payload else _placeholder(project, group)
        pull, _ = project.pull_requests.get_or_create(number=number, defaults=columns)
        return _start(pull, group, base, head, is_watched)

    return effect


def _start(
    pull: PullRequest, group: MergeGroup, base: Commit, head: Commit, is_watched: bool
) -> Handled:
    columns = {
        "base": base,
        "merge_group_ref": group.head_ref,
        "merge_group_ended": False,
        "skipped": checks.reason_to_skip(pull, is_watched=is_watched, in_merge_queue=True),
    }
    # Copy the acceptance, or an accepted regression could never be merged.
    if own := pull.head_check():
        columns |= {"accepted_by": own.accepted_by, "accepted_scenarios": own.accepted_scenarios}
    check, _ = pull.checks.update_or_create(head=head, defaults=columns)
    queued = checks.measure_and_report(check)
    return Handled(pulls.note_on(check, queued), queued)


def _end(project: Project, group: MergeGroup) -> Handled:
    of_group = Check.of_project(project).filter(head__sha=group.head_sha)
    cancelled = []
    for check in of_group.exclude(merge_group_ref=""):
        check.merge_group_ended = True
        check.save(update_fields=["merge_group_ended"])
        unfinished = checks.unfinished_runs(check.pull).filter(commit=check.head_id)
        cancelled += checks.cancel(unfinished, "it has left the merge queue")
    return Handled(
        f"Cancelled {count_of(len(cancelled), 'run')}." if cancelled else "Nothing was running."
    )


def _has_ended(project: Project, group: MergeGroup) -> bool:
    """The event that ends a group may arrive before the one that starts it."""
    about_it = Delivery.objects.filter(
        event="merge_group", repository=project.github, payload__contains=group.head_ref
    )
    events = (MergeGroupEvent.model_validate_json(each.payload) for each in about_it)
    return any(
        each.action == "destroyed" and each.merge_group.head_sha == group.head_sha
        for each in events
    )


def _placeholder(project: Project, group: MergeGroup) -> dict[str, object]:
    """Return columns for an unknown pull request. Its first event replaces them."""
    return {
        "repository": project.github,
        "head_sha": "",
        "base_branch": group.base_ref.removeprefix("refs/heads/"),
        # Its code is not trusted until an event says where it comes from.
        "from_fork": True,
        "is_open": True,
        "labelled": False,
        # Every event is newer than this.
        "updated_at": datetime.fromtimestamp(0, UTC),
    }
