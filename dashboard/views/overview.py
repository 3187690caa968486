"""Every project at a glance."""

from itertools import groupby
from operator import attrgetter

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_safe

from dashboard.models import Notice, Project
from dashboard.summaries.alerts import prefetch_plans
from dashboard.summaries.latest import Latest
from dashboard.summaries.project_status import ProjectStatus, project_statuses, watched_figures
from dashboard.views.guards import is_insider, visible_projects
from perfci.formats.placing import IMPORTED

SCENARIOS_SHOWN = 12
# This must match parts/troubles.html.
ALERTS_SHOWN = 3


@require_safe
def overview(request: HttpRequest) -> HttpResponse:
    projects = list(visible_projects(request).order_by("name"))
    insider = is_insider(request)
    if not projects and not insider:
        return redirect("/sign-in/")
    figures = watched_figures(projects, one_per_launch=True)
    statuses = project_statuses(projects)
    prefetch_plans([alert for status in statuses for alert in status.alerts[:ALERTS_SHOWN]])
    cards = [_card(status, figures[status.project.pk]) for status in statuses]
    notices = Notice.unresolved().filter(project=None).order_by("-id")[:10] if insider else []
    return render(request, "overview.html", {"cards": cards, "notices": notices})


def _card(status: ProjectStatus, figures: list[Latest]) -> dict[str, object]:
    scopes = groupby(figures, attrgetter("scenario", "fingerprint", "testbed"))
    rows = [list(row) for _, row in scopes]
    return {
        "status": status,
        "rows": [(row, _other_workloads(status.project, row[0])) for row in rows[:SCENARIOS_SHOWN]],
        "more": len(rows[SCENARIOS_SHOWN:]),
        "several_testbeds": len({each.testbed for each in figures}) > 1,
    }


def _other_workloads(project: Project, latest: Latest) -> int:
    if latest.fingerprint == IMPORTED:
        return 0
    return project.suite.scenarios[latest.scenario].workloads_in_launch - 1
