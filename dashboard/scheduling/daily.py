"""Queue nightly scenarios, and measure the branch's tip daily however long the queue is."""

from datetime import timedelta
from functools import partial

from django.utils import timezone

from dashboard.models import Commit, Priority, Project, Run
from dashboard.scheduling.batches import for_each_isolated, yielding_to_writers
from dashboard.scheduling.tracking import queue_track, queue_tracks, track_runs
from perfci.suite.model import Scenario, by_launch

DAY = timedelta(days=1)


def queue_first_tip(project: Project) -> None:
    """Give a scenario that has never been tracked a point to compare the next push with."""
    tip = project.tip()
    for together in yielding_to_writers(by_launch(project.suite.scenarios.values())):
        new = [e for e in together if "push" in e.on and not track_runs(project, e).exists()]
        if tip and new:
            queue_tracks(project, [(tip, each) for each in new], Run.Trigger.PUSH, Priority.TRACK)


def queue_daily_runs() -> None:
    for_each_isolated(Project.objects.filter(paused_at=None), _queue_daily_runs_of)


def _queue_daily_runs_of(project: Project) -> None:
    launches = by_launch(project.suite.scenarios.values())
    for_each_isolated(launches, partial(_queue_daily_runs_for, project))


def _queue_daily_runs_for(project: Project, together: list[Scenario]) -> None:
    with project.locked():
        tip = project.tip()
        for scenario in together:
            if tip and "nightly" in scenario.on:
                _queue_nightly(project, scenario, tip)
            if tip and {"push", "nightly"} & set(scenario.on):
                _prioritize_overdue_tip(project, scenario, tip)


def _queue_nightly(project: Project, scenario: Scenario, tip: Commit) -> None:
    midnight = timezone.now().replace(hour=0, minute=0, second=0, microsecond=0)
    today = track_runs(project, scenario).filter(queued_at__gte=midnight)
    todays_runs = today.filter(trigger=Run.Trigger.NIGHTLY) | today.filter(commit=tip)
    if project.created_at < midnight and not todays_runs.exists():
        queue_track(tip, scenario, Run.Trigger.NIGHTLY, Priority.TRACK, retry=True)


def _prioritize_overdue_tip(project: Project, scenario: Scenario, tip: Commit) -> None:
    """Put the tip first if the branch has gone a day unmeasured, unless it has its point."""
    yesterday = timezone.now() - DAY
    runs = track_runs(project, scenario)
    # Backfill and the like measure old commits, which says nothing of the branch today.
    current = runs.filter(priority__lte=Priority.TRACK) | runs.filter(commit=tip)
    hurried = runs.filter(priority=Priority.OVERDUE_TIP, state__in=Run.UNFINISHED)
    recent = current.filter(started_at__gte=yesterday) | current.filter(ended_at__gte=yesterday)
    if project.created_at > yesterday or hurried.exists() or recent.exists():
        return
    queue_track(tip, scenario, Run.Trigger.PUSH, Priority.OVERDUE_TIP, retry=True)
    runs.filter(commit=tip, state=Run.State.QUEUED).update(priority=Priority.OVERDUE_TIP)
