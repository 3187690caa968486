"""What is wrong right now."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from django.db.models import QuerySet

from dashboard.models import GitHubPoll, Outbox, Project, Run, Worker
from dashboard.scheduling.admission import Admission
from dashboard.scheduling.fit import fits
from dashboard.summaries.fleet import reasons_for_waiting
from perfci.wording import failure_sentence

FAILURES_IN_A_ROW = 3


@dataclass(frozen=True)
class Problem:
    key: str
    project: Project | None
    headline: str
    detail: str
    path: str
    # How long it must last before people are told.
    tell_after: timedelta = timedelta(minutes=15)


def current_problems() -> list[Problem]:
    return [
        *_workers_gone(),
        *_stalled_queues(),
        *_failing_scenarios(),
        *_unreadable_repositories(),
        *_stuck_messages(),
    ]


def _workers_gone() -> Iterator[Problem]:
    # Revoking its token retires a worker. One host may have come back under a new token.
    workers = Worker.objects.filter(token__revoked_at=None).order_by("seen_at")
    for identity, worker in {each.identity: each for each in workers}.items():
        if not worker.is_present:
            yield Problem(
                f"worker/{identity}",
                None,
                f"the worker {worker.name} is gone",
                f"It was last heard at {worker.seen_at:%Y-%m-%d %H:%M} UTC. Start `perfci worker` "
                "on its host again, or revoke its token if it is retired.",
                "/fleet/",
                timedelta(minutes=5),
            )


def _stalled_queues() -> Iterator[Problem]:
    """A run that waits behind others, or for its project's daily budget, is not stalled."""
    admission = Admission.now()
    held = admission.paused | admission.over_budget
    queued = Run.objects.filter(state=Run.State.QUEUED).exclude(project__in=held)
    stalled = queued.exclude(project__in=Run.objects.exclude(waiting_since=None).values("project"))
    for worker in Worker.objects.filter(runs__state=Run.State.RUNNING):
        if worker.is_present:
            stalled = stalled.exclude(pk__in=queued.filter(fits(worker, admission)))
    for project in Project.objects.filter(pk__in=stalled.values("project")):
        if oldest := stalled.filter(project=project).order_by("id").first():
            yield Problem(
                f"queue/{project.pk}",
                project,
                "the queue is stalled",
                f"Run {oldest.pk} ({oldest.scenario}) has waited since "
                f"{oldest.queued_at:%Y-%m-%d %H:%M} UTC. {reasons_for_waiting([oldest])[0]}",
                "/fleet/",
            )


def _failing_scenarios() -> Iterator[Problem]:
    for project in Project.objects.all():
        for name in project.suite.scenarios:
            latest = list(_ended_track_runs(project, name)[:FAILURES_IN_A_ROW])
            if sum(run.outcome == "failed" for run in latest) < FAILURES_IN_A_ROW:
                continue
            run = latest[0]
            why = run.failure and failure_sentence(run.plan, run.failure)
            yield Problem(
                f"scenario/{project.pk}/{name}",
                project,
                f"the scenario {name} keeps failing",
                f"Its last {FAILURES_IN_A_ROW} track runs failed, so a regression would go unseen. "
                f"{why or 'No watched metric was measured.'}",
                run.get_absolute_url(),
                timedelta(),
            )


def _ended_track_runs(project: Project, scenario: str) -> QuerySet[Run]:
    """By commit, newest first: old commits that no longer build say nothing of today."""
    return project.runs.filter(
        scenario=scenario,
        kind=Run.Kind.TRACK,
        state__in=[Run.State.DONE, Run.State.FAILED],
        commit__position__isnull=False,
    ).order_by("-commit__position", "-id")


def _unreadable_repositories() -> Iterator[Problem]:
    for project in Project.objects.exclude(poll_error=""):
        if project.options.poll_s:
            path, headline = project.get_absolute_url(), "the repository cannot be fetched"
            yield Problem(f"repository/{project.pk}", project, headline, project.poll_error, path)
    for poll in GitHubPoll.failing():
        key, headline = f"pulls/{poll.project.pk}", "pull requests cannot be listed"
        yield Problem(key, poll.project, headline, poll.error, "/deliveries/", timedelta(hours=2))


def _stuck_messages() -> Iterator[Problem]:
    for channel in Outbox.Channel:
        if oldest := Outbox.stuck().filter(channel=channel).order_by("id").first():
            headline = f"the outbox is stuck for {channel.label}"
            # Longer than a rate limit can last.
            tell_after = timedelta(hours=1)
            yield Problem(
                f"outbox/{channel}", None, headline, oldest.last_error, "/outbox/", tell_after
            )
