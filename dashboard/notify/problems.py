"""What is wrong right now."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Q, QuerySet
from django.utils import timezone

from dashboard.models import GitHubPoll, Investigation, Outbox, Project, Run, Worker
from dashboard.scheduling.admission import Admission
from dashboard.scheduling.fit import fits
from dashboard.scheduling.health import runs_not_followed_up
from dashboard.scheduling.retries import LONG_OUTAGE
from dashboard.summaries.fleet import reasons_for_waiting
from dashboard.summaries.project_status import UNRESOLVED_FOR, light_investigations
from dashboard.summaries.stalls import failing_deliveries, first_by_project, runs_in_an_outage
from perfci.wire.failures import causes_with_notice
from perfci.wording import failure_sentence

FAILURES_IN_A_ROW = 3
# A build that passed its limit stays a problem for this long, unless its scenario runs again.
TIMED_OUT_FOR = timedelta(days=7)

_AT_ONCE = timedelta()


@dataclass(frozen=True)
class Problem:
    key: str
    project: Project | None
    headline: str
    detail: str
    path: str
    # How long it must last before people are told.
    tell_after: timedelta
    # The sentence that tells of its end.
    cleared: str


def current_problems() -> tuple[list[Problem], list[Exception]]:
    """Also the faults that kept some from being looked for. One fault hides no other problem."""
    checks = (
        _workers_gone,
        _stalled_queues,
        _outages,
        _failing_scenarios,
        _builds_timed_out,
        _failing_follow_ups,
        _unresolved_suspicions,
        _unreadable_repositories,
        _unhandled_deliveries,
        _stuck_messages,
    )
    problems: list[Problem] = []
    faults = []
    for check in checks:
        try:
            problems += check()
        except Exception as error:
            faults.append(error)
    return [each for each in problems if not (each.project and each.project.paused_at)], faults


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
                f"The worker {worker.name} is back, or has been retired.",
            )


def _stalled_queues() -> Iterator[Problem]:
    """A run that waits behind others, for its daily budget or out an outage is not stalled."""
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
                timedelta(minutes=15),
                "The queue is moving again.",
            )


def _outages() -> Iterator[Problem]:
    lasting = runs_in_an_outage().filter(waiting_since__lte=timezone.now() - LONG_OUTAGE)
    for run in first_by_project(lasting).values():
        reason = run.waiting_for.reason.rstrip(".") if run.waiting_for else ""
        yield Problem(
            f"outage/{run.project_id}",
            run.project,
            "runs are waiting out an outage",
            f"Run {run.pk} has waited since {run.waiting_since:%Y-%m-%d %H:%M} UTC: {reason}. "
            "No commit is blamed, and the runs are tried again by themselves.",
            run.get_absolute_url(),
            _AT_ONCE,
            "The outage is over.",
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
                _AT_ONCE,
                f"The scenario {name} no longer fails.",
            )


def _builds_timed_out() -> Iterator[Problem]:
    recent = Run.objects.filter(
        project__in=Project.objects.all(),
        state=Run.State.FAILED,
        ended_at__gte=timezone.now() - TIMED_OUT_FOR,
        failure_json__cause__in=causes_with_notice("at-once"),
    )
    in_suite = [
        run
        for run in recent.prefetch_related("project").order_by("ended_at")
        if run.scenario in run.project.suite_json["scenarios"]
    ]
    for run in {each.project_id: each for each in in_suite}.values():
        project = run.project
        since = project.runs.filter(scenario=run.scenario, ended_at__gt=run.ended_at)
        # A quick run may follow it before anyone was told.
        told = project.notices.filter(key=f"build/{project.pk}", announced_at__isnull=False)
        is_told = told.filter(Q(cleared_at=None) | Q(cleared_at__gte=run.ended_at)).exists()
        if run.failure and not (is_told and since.filter(state=Run.State.DONE).exists()):
            yield Problem(
                f"build/{project.pk}",
                project,
                "a build passed its time limit",
                f"Run {run.pk} ({run.scenario}): {failure_sentence(run.plan, run.failure)}",
                run.get_absolute_url(),
                _AT_ONCE,
                "Builds no longer pass their time limit.",
            )


def _failing_follow_ups() -> Iterator[Problem]:
    for run in first_by_project(runs_not_followed_up()).values():
        yield Problem(
            f"follow-up/{run.project_id}",
            run.project,
            "finished runs cannot be followed up",
            f"Run {run.pk} is stored, but a regression may go unseen: {run.follow_up_error}. "
            "It is tried again every few seconds, and the service's log has the traceback.",
            run.get_absolute_url(),
            timedelta(seconds=20),
            "Finished runs are followed up again, and none was left out.",
        )


def _unresolved_suspicions() -> Iterator[Problem]:
    lately = Q(state=Investigation.State.UNRESOLVED, closed_at__gte=timezone.now() - UNRESOLVED_FOR)
    retried = Q(state=Investigation.State.OPEN, tries__gt=1)
    suspected = Investigation.objects.filter(lately | retried, kind=Investigation.Kind.REGRESSION)
    for each in light_investigations(suspected):
        if each.scenario not in each.project.suite.scenarios:
            continue
        is_last_try = each.state == Investigation.State.UNRESOLVED and each.retry_at is None
        then = "Compare the two commits by hand." if is_last_try else "It will be tried again."
        after = f"after {each.good.short_sha} and " if each.good else ""
        yield Problem(
            f"suspicion/{each.pk}",
            each.project,
            f"a suspected regression in {each.scenario} is unresolved",
            f"It seems to have got worse {after}by {each.bad.short_sha}. {each.note} {then}",
            f"/investigations/{each.pk}/",
            _AT_ONCE,
            f"The suspected regression in {each.scenario} is no longer pending.",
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
            yield Problem(
                f"repository/{project.pk}",
                project,
                "the repository cannot be fetched",
                project.poll_error,
                project.get_absolute_url(),
                timedelta(minutes=2),
                "The repository can be fetched again.",
            )
    for poll in GitHubPoll.failing():
        yield Problem(
            f"pulls/{poll.project.pk}",
            poll.project,
            "pull requests cannot be listed",
            poll.error,
            "/deliveries/",
            timedelta(hours=2),
            "Pull requests can be listed again.",
        )


def _unhandled_deliveries() -> Iterator[Problem]:
    """Where polling fails too, that is told of."""
    oldest = {each.repository: each for each in failing_deliveries().order_by("-pk")}
    for project in Project.objects.filter(github__in=oldest):
        # An error is left behind where polling has been turned off since.
        if project.poll_error and project.options.poll_s:
            continue
        yield Problem(
            f"deliveries/{project.pk}",
            project,
            "news from GitHub cannot be handled",
            oldest[project.github].note,
            "/deliveries/",
            timedelta(minutes=3),
            "News from GitHub is handled again.",
        )


def _stuck_messages() -> Iterator[Problem]:
    for channel in Outbox.Channel:
        if oldest := Outbox.stuck().filter(channel=channel).order_by("id").first():
            yield Problem(
                f"outbox/{channel}",
                None,
                f"the outbox is stuck for {channel.label}",
                oldest.last_error,
                "/outbox/",
                # Longer than a rate limit can last.
                timedelta(hours=1),
                f"The outbox is moving again for {channel.label}.",
            )
