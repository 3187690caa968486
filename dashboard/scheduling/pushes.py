"""Queue what was pushed: the newest commit first, and the rest as GPUs are free."""

from collections.abc import Iterable
from datetime import datetime
from fnmatch import fnmatchcase

from django.db import transaction
from django.utils import timezone

from dashboard.models import Commit, Priority, Project, Run
from dashboard.outbox.retries import log_failed_try
from dashboard.scheduling.batches import yielding_to_writers
from dashboard.scheduling.commits import fetch_commits
from dashboard.scheduling.daily import queue_first_tip
from dashboard.scheduling.tracking import queue_tracks, track_runs
from perfci.suite import model as suites
from perfci.suite.model import by_launch

# A scenario's older commits beyond this many are skipped. Bisection visits them after a change.
MAX_BACKLOG = 50


def queue_push(project: Project, before: str | None = None, after: str | None = None) -> list[Run]:
    """Fetch, and queue the branch's commits that follow `before`, up to `after`.

    By default those are the commits not yet seen. Returns the runs that are new.
    """
    if project.paused_at:
        return []
    tip = fetch_commits(project)
    project.refresh_from_db()
    newest = project.branch().filter(sha=after).first() or tip
    commits = _pushed(project, before or project.followed_sha, newest)
    relevant = [each for each in commits if changes_watched_paths(project, each.parent, each.sha)]
    on_push = [each for each in project.suite.scenarios.values() if "push" in each.on]
    queued = []
    # If this is cut short, followed_sha has not moved, and the next call queues the rest.
    for together in yielding_to_writers(by_launch(on_push) if relevant else []):
        wanted = [(commit, scenario) for commit in relevant for scenario in together]
        # In one transaction, so that no worker claims a launch before all its workloads are queued.
        with transaction.atomic():
            queued += queue_tracks(project, wanted, Run.Trigger.PUSH, Priority.TRACK)
            for scenario in together:
                _put_newest_first(project, scenario)
    if not before or (newest == tip and not _leaves_a_gap(project, before)):
        Project.objects.filter(pk=project.pk).update(followed_sha=tip.sha)
    return queued


def follow_new_branch(project: Project, tip: Commit) -> None:
    """After an edit of "repo" or "branch", go on from the new tip if its history is unrelated.

    Otherwise polling keeps its place, so that what was pushed meanwhile is still queued.
    """
    followed = project.followed_sha
    if not (followed and project.mirror.merge_base(followed, tip.sha)):
        project.followed_sha = tip.sha
        project.save(update_fields=["followed_sha"])


def _leaves_a_gap(project: Project, before: str) -> bool:
    """Tell whether an earlier push was missed, whose commits polling has yet to queue."""
    ends = project.commits.filter(sha__in=[project.followed_sha, before], position__isnull=False)
    return list(ends.order_by("position").values_list("sha", flat=True))[1:] == [before]


def changes_watched_paths(project: Project, base_sha: str, head_sha: str) -> bool:
    """`base_sha` is empty for the first commit, which always counts."""
    options = project.options
    if not (base_sha and (options.paths or options.ignore_paths)):
        return True
    return touches_watched_paths(options, project.mirror.changed_paths(base_sha, head_sha))


def touches_watched_paths(options: suites.ProjectTable, changed: Iterable[str]) -> bool:
    return any(
        (not options.paths or _matches(path, options.paths))
        and not _matches(path, options.ignore_paths)
        for path in changed
    )


def _matches(path: str, globs: Iterable[str]) -> bool:
    """`*` crosses folders, `**/` may stand for none, and a folder covers all that is in it."""
    return any(
        fnmatchcase(path, form) or fnmatchcase(path, f"{form.rstrip('/')}/*")
        for glob in globs
        for form in (glob.removeprefix("./"), glob.removeprefix("./").replace("**/", ""))
    )


def _pushed(project: Project, before: str, newest: Commit) -> list[Commit]:
    """Return the pushed commits, newest first. If `before` is unknown, return only the newest."""
    mirror = project.mirror
    if not before or not mirror.has(before):
        return [newest]
    line = project.commits.filter(position__lte=newest.position).order_by("-position")
    if start := line.filter(sha=before).first():
        return list(line.filter(position__gt=start.position)[: MAX_BACKLOG + 1])
    shas = [info.sha for info in mirror.first_parents(newest.sha, before, limit=MAX_BACKLOG + 1)]
    # A forced push that only removes commits brings none, yet it makes a new tip.
    return list(line.filter(sha__in=shas)) or [newest]


def _put_newest_first(project: Project, scenario: suites.Scenario) -> None:
    pushed = track_runs(project, scenario).filter(trigger="push", state=Run.State.QUEUED)
    on_branch = pushed.filter(commit__position__isnull=False).order_by("-commit__position")
    priorities = dict(on_branch.values_list("pk", "priority"))
    if not priorities:
        return
    newest, *older = priorities
    Run.objects.filter(pk__in=older).update(priority=Priority.BACKFILL)
    # On a busy branch each tip is soon replaced, so the new one inherits the best priority.
    Run.objects.filter(pk=newest).update(priority=min(priorities.values()))
    Run.skip(Run.objects.filter(pk__in=older[MAX_BACKLOG:]), "skipped, because workers fell behind")


def projects_due() -> list[int]:
    active = Project.objects.filter(paused_at=None)
    rows = active.values_list("pk", "polled_at", "suite_json__project__poll_s")
    return [pk for pk, polled_at, poll_s in rows if is_poll_due(polled_at, poll_s)]


def poll_project(pk: int) -> None:
    row = Project.objects.filter(pk=pk)
    project = row.first()
    if project is None or not is_poll_due(project.polled_at, project.options.poll_s):
        return
    # The update is conditional, so that only one of two schedulers polls.
    if not row.filter(polled_at=project.polled_at).update(polled_at=timezone.now()):
        return
    problem = ""
    try:
        queue_push(project)
        queue_first_tip(project)
    except Exception as error:
        # The project may have been removed meanwhile.
        if row.exists():
            problem = log_failed_try(f"polling {project.name}", error, project.poll_error)
    row.exclude(poll_error=problem).update(poll_error=problem)


def is_poll_due(polled_at: datetime | None, poll_s: float) -> bool:
    if not poll_s:
        return False
    return polled_at is None or (timezone.now() - polled_at).total_seconds() >= poll_s
