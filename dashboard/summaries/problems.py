"""What is wrong with a project or with the service.

Pages, the badge, /healthz, `perfci doctor` and notices all read it from here. Pages run only the
checks that are cheap. They learn of the others from the notices that the scheduler keeps.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from functools import partial

from django.db import Error
from django.db.models import Q, QuerySet
from django.utils import timezone

from dashboard.models import (
    Delivery,
    GitHubPoll,
    Investigation,
    Notice,
    Outbox,
    Project,
    Run,
)
from dashboard.models.outbox import Problem
from dashboard.scheduling import heartbeats
from dashboard.scheduling.fit import Admission
from dashboard.scheduling.fleet_problems import fleet_problems, unserved
from dashboard.scheduling.retries import LONG_OUTAGE
from dashboard.summaries.alerts import light_investigations
from dashboard.summaries.fleet import reasons_for_waiting
from perfci.wire.failures import causes_with_notice
from perfci.wording.findings import failure_sentence

FAILURES_IN_A_ROW = 3
# A build that passed its limit stays a problem for this long, unless its scenario runs again.
TIMED_OUT_FOR = timedelta(days=7)
# An investigation may stay unresolved through all its tries, so it stops counting by age.
UNRESOLVED_FOR = timedelta(days=14)
# While a job has one of these problems, its scheduler sends a heartbeat named "PROBLEM JOB".
JOB_PROBLEMS = {"stuck": "is stuck", "failing": "keeps failing"}


def problems_of(projects: Sequence[Project]) -> dict[int, list[Problem]]:
    """Return, by project id, what keeps commits from being measured or judged, gravest first."""
    found: dict[int, dict[str, Problem]] = {project.pk: {} for project in projects}
    checked = [problem for check in _CHEAP_CHECKS for problem in check(projects)]
    for problem in [*checked, *_from_notices(projects)]:
        if problem.project and not problem.project.paused_at:
            found[problem.project.pk].setdefault(problem.key, problem)
    return {pk: list(own.values()) for pk, own in found.items()}


def service_problems() -> list[Problem]:
    """Return what keeps all alerts from being raised or mailed. No mail can report these."""
    try:
        return [*_stopped_scheduler(), *_faulty_jobs(), *undeliverable_mail()]
    except Error:
        return [Problem("database", None, "the database does not answer", "", "/")]


def why_unhealthy() -> str | None:
    """Return the problem for /healthz. A lost broker is none, since it only delays work."""
    try:
        if "scheduler" not in heartbeats.alive():
            return "the scheduler is not running"
        reasons = [problem.headline for problem in service_problems()]
        if _runs_not_followed_up().exists():
            reasons.append("the follow-up of finished runs keeps failing")
        return "; ".join(reasons) or None
    except Error:
        return "the database does not answer"


def problems_for_notices() -> tuple[list[Problem], list[tuple[Project | None, Exception]]]:
    """Run every check. Return the problems, and any exceptions with their projects."""
    active = list(Project.objects.filter(paused_at=None))
    of_one_project = (
        partial(_stalled_queue, Admission.now()),
        _failing_scenarios,
        _build_timed_out,
        _unresolved_suspicions,
    )
    checks: list[tuple[Project | None, Callable[[], Iterable[Problem]]]] = [
        *((None, check) for check in (fleet_problems, _failing_pull_polls, _stuck_messages)),
        *((None, partial(check, active)) for check in _CHEAP_CHECKS),
        *((each, partial(check, each)) for each in active for check in of_one_project),
    ]
    problems: list[Problem] = []
    faults = []
    for project, check in checks:
        try:
            problems += check()
        except Exception as error:
            faults.append((project, error))
    return [each for each in problems if not (each.project and each.project.paused_at)], faults


def _from_notices(projects: Sequence[Project]) -> Iterator[Problem]:
    by_id = {project.pk: project for project in projects}
    # Pages list unresolved suspicions themselves, among the investigations.
    notices = Notice.unresolved().filter(project__in=by_id).exclude(key__startswith="suspicion/")
    for each in notices.order_by("id"):
        yield Problem(each.key, by_id[each.project_id or 0], each.headline, each.detail, each.path)


# The service.


def _stopped_scheduler() -> Iterator[Problem]:
    if heartbeats.has_stopped("scheduler"):
        detail = "Nothing is polled or mailed until `perfci up` runs again."
        yield Problem("scheduler", None, "the scheduler is not running", detail, "/fleet/")


def _faulty_jobs() -> Iterator[Problem]:
    for part in heartbeats.alive():
        problem, _, job = part.partition(" ")
        if problem in JOB_PROBLEMS:
            headline = f'the scheduler\'s job "{job}" {JOB_PROBLEMS[problem]}'
            yield Problem(f"job/{job}", None, headline, "See the service's log.", "/fleet/")


def undeliverable_mail() -> Iterator[Problem]:
    """A refusal counts at once, and an outage after some minutes. One full mailbox never does."""
    refused = Outbox.in_state("waiting").filter(fault=Outbox.Fault.REFUSED)
    failing = refused | Outbox.stuck().filter(fault=Outbox.Fault.OUTAGE)
    errors = failing.filter(channel=Outbox.Channel.MAIL).values_list("last_error", flat=True)
    for error in errors.order_by("id")[:1]:
        detail = (
            f"{error.rstrip('.')}. Check PERFCI_EMAIL_URL and PERFCI_EMAIL_FROM. Mail waits until "
            "the server accepts it."
        )
        yield Problem("mail", None, "mail cannot be sent", detail, "/outbox/")


def _stuck_messages() -> Iterator[Problem]:
    for channel in Outbox.Channel:
        if oldest := Outbox.stuck().filter(channel=channel).order_by("id").first():
            yield Problem(
                f"outbox/{channel}",
                None,
                f"the outbox is stuck for {channel.label}",
                oldest.last_error,
                "/outbox/",
                cleared=f"The outbox is moving again for {channel.label}.",
                # Longer than a rate limit can last.
                notice_after=timedelta(hours=1),
            )


# Checks that take a few queries, however many projects there are.


def _failing_follow_ups(projects: Sequence[Project]) -> Iterator[Problem]:
    for project, run in _first_of_each(projects, _runs_not_followed_up()):
        yield Problem(
            f"follow-up/{project.pk}",
            project,
            "finished runs cannot be followed up",
            f"Run {run.pk} is stored, but a regression may go unseen: {run.follow_up_error}. "
            "perfci tries again every few seconds, and the service's log has the traceback.",
            run.get_absolute_url(),
            cleared="Finished runs are followed up again, and none was left out.",
            notice_after=timedelta(seconds=20),
        )


def _unreadable_repositories(projects: Sequence[Project]) -> Iterator[Problem]:
    for project in (each for each in projects if each.fails_to_poll):
        yield Problem(
            f"repository/{project.pk}",
            project,
            "the repository cannot be fetched",
            project.poll_error,
            project.get_absolute_url(),
            cleared="The repository can be fetched again.",
            notice_after=timedelta(minutes=2),
        )


def _outages(projects: Sequence[Project]) -> Iterator[Problem]:
    causes = causes_with_notice("if-it-lasts")
    waiting = Run.objects.filter(waiting_since__isnull=False, waiting_for_json__cause__in=causes)
    for project, run in _first_of_each(projects, waiting, by="waiting_since"):
        reason = run.waiting_for.reason.rstrip(".") if run.waiting_for else ""
        yield Problem(
            f"outage/{project.pk}",
            project,
            "runs are waiting out an outage",
            f"Run {run.pk} has waited since {run.waiting_since:%Y-%m-%d %H:%M} UTC: {reason}. "
            "No commit is blamed, and perfci keeps trying.",
            run.get_absolute_url(),
            cleared="The outage is over.",
            notice_after=LONG_OUTAGE,
            since=run.waiting_since,
        )


def _failing_deliveries(projects: Sequence[Project]) -> Iterator[Problem]:
    failing = Delivery.objects.filter(state=Delivery.State.WAITING, attempts__gt=0)
    oldest_note = dict(failing.order_by("-pk").values_list("repository", "note"))
    for project in projects:
        # Where the repository cannot be fetched, that is the cause, and is reported already.
        if project.github and project.github in oldest_note and not project.fails_to_poll:
            yield Problem(
                f"deliveries/{project.pk}",
                project,
                "GitHub webhook deliveries are failing",
                oldest_note[project.github],
                "/deliveries/",
                cleared="GitHub webhook deliveries are handled again.",
                notice_after=timedelta(minutes=3),
            )


_CHEAP_CHECKS = (_failing_follow_ups, _unreadable_repositories, _outages, _failing_deliveries)


def _runs_not_followed_up() -> QuerySet[Run]:
    return Run.objects.filter(needs_follow_up=True, follow_up_error__isnull=False)


def _first_of_each(
    projects: Sequence[Project], runs: QuerySet[Run], by: str = "id"
) -> list[tuple[Project, Run]]:
    # Asked to group or filter by project, SQLite would read every run and not the partial index.
    rows = sorted(runs.order_by().values_list(by, "project", "pk"), reverse=True)
    first_id = {project: pk for _, project, pk in rows}
    first = Run.objects.in_bulk(first_id.values())
    found = ((project, first.get(first_id.get(project.pk))) for project in projects)
    return [(project, run) for project, run in found if run]


# Checks that only the scheduler runs.


def _failing_pull_polls() -> Iterator[Problem]:
    for poll in GitHubPoll.failing():
        yield Problem(
            f"pulls/{poll.project.pk}",
            poll.project,
            "pull requests cannot be listed",
            poll.error,
            "/deliveries/",
            cleared="Pull requests can be listed again.",
            notice_after=timedelta(hours=2),
        )


def _stalled_queue(admission: Admission, project: Project) -> Iterator[Problem]:
    """Waiting behind other runs, for the daily budget or for an outage to end is no stall."""
    queued = project.runs.filter(state=Run.State.QUEUED)
    if project.pk in admission.over_budget or not queued.exists():
        return
    if project.pk in Run.objects.exclude(waiting_since=None).values_list("project", flat=True):
        return
    if oldest := unserved(queued).order_by("id").first():
        yield Problem(
            f"queue/{project.pk}",
            project,
            "the queue is stalled",
            f"Run {oldest.pk} ({oldest.scenario}) has waited since "
            f"{oldest.queued_at:%Y-%m-%d %H:%M} UTC. {reasons_for_waiting([oldest])[0]}",
            "/fleet/",
            cleared="The queue is moving again.",
            notice_after=timedelta(minutes=15),
        )


def _failing_scenarios(project: Project) -> Iterator[Problem]:
    # Sort by commit and not by time, since an old commit that no longer builds is no problem.
    ended = project.runs.filter(
        kind=Run.Kind.TRACK,
        state__in=[Run.State.DONE, Run.State.FAILED],
        commit__position__isnull=False,
    ).order_by("-commit__position", "-id")
    # The workloads of one launch tend to fail together, so they share a notice.
    failing: defaultdict[str, list[Run]] = defaultdict(list)
    for scenario in project.suite.scenarios.values():
        latest = list(ended.filter(scenario=scenario.name)[:FAILURES_IN_A_ROW])
        if sum(run.outcome == "failed" for run in latest) == FAILURES_IN_A_ROW:
            failing[scenario.launch or scenario.name].append(latest[0])
    for name, (run, *others) in failing.items():
        also = f" and of {len(others)} more of its workloads" if others else ""
        why = run.failure and failure_sentence(run.plan, run.failure)
        yield Problem(
            f"scenario/{project.pk}/{name}",
            project,
            f"the scenario {name} keeps failing",
            f"The last {FAILURES_IN_A_ROW} track runs of {run.scenario}{also} failed, so a "
            f"regression would go unseen. {why or 'No watched metric was measured.'}",
            run.get_absolute_url(),
            cleared=f"The scenario {name} no longer fails.",
        )


def _build_timed_out(project: Project) -> Iterator[Problem]:
    recent = project.runs.filter(
        scenario__in=project.suite.scenarios,
        state=Run.State.FAILED,
        ended_at__gte=timezone.now() - TIMED_OUT_FOR,
        failure_json__cause__in=causes_with_notice("at-once"),
    )
    run = recent.order_by("ended_at").last()
    if run is None or run.failure is None:
        return
    # A later run that succeeds clears it, but only once its notice has been sent.
    sent = project.notices.filter(key=f"build/{project.pk}", announced_at__isnull=False)
    is_sent = sent.filter(Q(cleared_at=None) | Q(cleared_at__gte=run.ended_at)).exists()
    later = project.runs.filter(scenario=run.scenario, ended_at__gt=run.ended_at)
    if not (is_sent and later.filter(state=Run.State.DONE).exists()):
        yield Problem(
            f"build/{project.pk}",
            project,
            "a build passed its time limit",
            f"Run {run.pk} ({run.scenario}): {failure_sentence(run.plan, run.failure)}",
            run.get_absolute_url(),
            cleared="Builds finish within their time limit again.",
        )


def _unresolved_suspicions(project: Project) -> Iterator[Problem]:
    lately = Q(state=Investigation.State.UNRESOLVED, closed_at__gte=timezone.now() - UNRESOLVED_FOR)
    retried = Q(state=Investigation.State.OPEN, tries__gt=1)
    suspected = project.investigations.filter(
        lately | retried, kind=Investigation.Kind.REGRESSION, scenario__in=project.suite.scenarios
    )
    for each in light_investigations(suspected):
        is_last_try = each.state == Investigation.State.UNRESOLVED and each.retry_at is None
        then = "Compare the two commits by hand." if is_last_try else "perfci will try again."
        place = f"between {each.good.short_sha} and" if each.good else "at or before"
        what = f"suspected regression in {each.scenario} near {each.bad.short_sha}"
        yield Problem(
            f"suspicion/{each.pk}",
            project,
            f"a {what} is unresolved",
            f"It seems to have got worse {place} {each.bad.short_sha}. {each.note} {then}",
            f"/investigations/{each.pk}/",
            cleared=f"The {what} is no longer pending.",
        )
