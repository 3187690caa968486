"""What keeps a project's commits from being measured or judged just now."""

from collections.abc import Sequence

from django.db.models import QuerySet

from dashboard.models import Delivery, Project, Run
from dashboard.scheduling.health import runs_not_followed_up
from perfci.wire.failures import causes_with_notice


def stalls_of(projects: Sequence[Project]) -> dict[int, str]:
    """By project: a sentence on the gravest stall, or "" if there is none."""
    unjudged = first_by_project(runs_not_followed_up())
    waiting = first_by_project(runs_in_an_outage())
    unhandled = {each.repository: each for each in failing_deliveries().order_by("-pk")}

    def stall_of(project: Project) -> str:
        if run := unjudged.get(project.pk):
            return f"Run {run.pk} has ended, but cannot be followed up: {run.follow_up_error}"
        if project.paused_at:
            return ""
        if project.poll_error and project.options.poll_s:
            return project.poll_error
        run = waiting.get(project.pk)
        if run and run.waiting_for:
            return f"Run {run.pk} waits out an outage: {run.waiting_for.reason}"
        if delivery := unhandled.get(project.github):
            return f"News from GitHub cannot be handled: {delivery.note}"
        return ""

    return {project.pk: stall_of(project) for project in projects}


def runs_in_an_outage() -> QuerySet[Run]:
    causes = causes_with_notice("if-it-lasts")
    return Run.objects.filter(waiting_since__isnull=False, waiting_for_json__cause__in=causes)


def failing_deliveries() -> QuerySet[Delivery]:
    return Delivery.objects.filter(state=Delivery.State.WAITING, attempts__gt=0).defer("payload")


def first_by_project(runs: QuerySet[Run]) -> dict[int, Run]:
    # Asked to group by project, SQLite would read every run and not the small partial index.
    firsts: dict[int, int] = {}
    for project, pk in sorted(runs.order_by().values_list("project", "pk")):
        firsts.setdefault(project, pk)
    return {run.project_id: run for run in Run.objects.filter(pk__in=firsts.values())}
