"""A merge queue waits for the check on each group's head, so every group gets an answer."""

from functools import partial

from django.conf import settings

from dashboard.github import checks, pulls
from dashboard.github.checks import changes_watched_paths, reason_to_skip
from dashboard.github.effects import Effect, Handled, counted_runs, ignore
from dashboard.github.payloads import MergeGroup, MergeGroupEvent
from dashboard.models import Check, Commit, Delivery, Project, PullRequest


def follow(project: Project, event: MergeGroupEvent) -> Effect:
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
    is_watched = changes_watched_paths(base, head)
    is_known = project.pull_requests.filter(number=number).exists()
    news = pulls.ask_github(project, number) if settings.GITHUB and not is_known else None

    def effect() -> Handled:
        columns = pulls.columns_of(project, news) if news else _placeholder(project, group)
        defaults = {**columns, "updated_at": news.updated_at if news else pulls.LONG_AGO}
        pull, _ = project.pull_requests.get_or_create(number=number, defaults=defaults)
        return _start(pull, group, base, head, is_watched)

    return effect


def _start(
    pull: PullRequest, group: MergeGroup, base: Commit, head: Commit, is_watched: bool
) -> Handled:
    columns = {
        "base": base,
        "merge_group_ref": group.head_ref,
        "merge_group_ended": False,
        "skipped": reason_to_skip(pull, is_watched=is_watched, in_merge_queue=True),
    }
    # Otherwise a regression that was accepted could never be merged.
    if own := pull.head_check():
        columns |= {"accepted_by": own.accepted_by, "accepted_scenarios": own.accepted_scenarios}
    check, _ = pull.checks.update_or_create(head=head, defaults=columns)
    queued = [] if check.skipped else checks.measure(check)
    checks.report(check)
    if check.skipped:
        return Handled(f"Not measured: {check.skipped}.")
    return Handled(f"Queued {counted_runs(queued)}.", queued)


def _end(project: Project, group: MergeGroup) -> Handled:
    of_group = Check.of_project(project).filter(head__sha=group.head_sha)
    cancelled = []
    for check in of_group.exclude(merge_group_ref=""):
        check.merge_group_ended = True
        check.save(update_fields=["merge_group_ended"])
        unfinished = checks.unfinished_runs(check.pull).filter(commit=check.head_id)
        cancelled += checks.cancel(unfinished, "it has left the merge queue")
    return Handled(f"Cancelled {counted_runs(cancelled)}." if cancelled else "Nothing was running.")


def _has_ended(project: Project, group: MergeGroup) -> bool:
    """The news of its end may have overtaken the news of its start."""
    about_it = Delivery.objects.filter(
        event="merge_group", repository=project.github, payload__contains=group.head_ref
    )
    events = (MergeGroupEvent.model_validate_json(each.payload) for each in about_it)
    return any(
        each.action == "destroyed" and each.merge_group.head_sha == group.head_sha
        for each in events
    )


def _placeholder(project: Project, group: MergeGroup) -> dict[str, object]:
    """For a pull request of which nothing else is known. Its first news replaces this."""
    return {
        "repository": project.github,
        "head_sha": "",
        "base_branch": group.base_ref.removeprefix("refs/heads/"),
        # Until that news comes, its code is not trusted.
        "from_fork": True,
        "is_open": True,
        "labelled": False,
    }
