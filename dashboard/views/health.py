"""Health as machines read it: /healthz for monitors, a project's badge, and every page's banner."""

from collections.abc import Callable
from importlib.metadata import version

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views.decorators.cache import cache_control, never_cache
from django.views.decorators.http import require_safe

from dashboard.models import Project, Worker
from dashboard.models.outbox import Problem
from dashboard.summaries.problems import service_problems, why_unhealthy
from dashboard.summaries.project_status import project_statuses
from dashboard.views.guards import visible_project
from perfci.text import count_of
from perfci.wire.base import WIRE_VERSION

# For `perfci doctor` on a worker's host.
_VERSIONS = {"version": version("perfci"), "wire_version": WIRE_VERSION}


RED, AMBER, GREEN, GREY = "#b62635", "#80520a", "#166e44", "#596475"
LABEL_PX = 47
LETTER_PX = 6.2


@never_cache
def healthz(request: HttpRequest) -> JsonResponse:
    problem = why_unhealthy()
    return JsonResponse(
        {"ok": not problem, "problem": problem, **_VERSIONS}, status=503 if problem else 200
    )


def banner(request: HttpRequest) -> dict[str, Callable[[], list[Problem]]]:
    """This context processor passes the function, so only templates that use it run queries."""
    return {"service_problems": service_problems}


@require_safe
# GitHub's image proxy would otherwise keep an old state for days.
@cache_control(no_cache=True, max_age=0)
def badge(request: HttpRequest, name: str) -> HttpResponse:
    project = visible_project(request, name)
    words, colour = _state_of(project)
    if any(scenario.simulated for scenario in project.suite.scenarios.values()):
        words += " (simulated)"
    text_px = round(len(words) * LETTER_PX)
    shape = {"label_px": LABEL_PX, "text_px": text_px, "width_px": LABEL_PX + text_px + 12}
    context = {"words": words, "colour": colour, **shape}
    return render(request, "github/badge.svg", context, content_type="image/svg+xml")


def _state_of(project: Project) -> tuple[str, str]:
    status = project_statuses([project])[0]
    if count := len(status.alerts):
        return count_of(count, "open alert"), RED
    if status.health == "paused":
        return "paused", GREY
    if status.problems or status.health == "unresolved":
        return "needs attention", AMBER
    if status.failures:
        return "last run failed", AMBER
    if status.unmeasured or not status.newest:
        return "not measured", GREY
    if service_problems() or (status.queued and not Worker.present().exists()):
        return "needs attention", AMBER
    return "no regressions", GREEN
