"""A project's own page, and its charts."""

from dataclasses import dataclass
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from dashboard.models import Project
from dashboard.summaries.latest import latest_figures
from dashboard.summaries.names import natural_key
from dashboard.summaries.project_status import project_statuses
from dashboard.trends.drawing import title_of
from dashboard.trends.files import ChartQuery, Format, revision_of, trend_file
from dashboard.trends.selection import (
    GPU_UTILIZATION,
    THROUGHPUT,
    Selection,
    TrendQuery,
    select,
    window_for,
)
from dashboard.views.guards import visible_project
from dashboard.views.refusals import asked
from perfci.report.summary import NO_TELEMETRY

RANGES = (30, 100, 500, "all")


@dataclass(frozen=True)
class Panel:
    title: str
    # The chart's query string; or, where that is empty, why there is no chart.
    query: str
    absence: str = ""


@require_safe
def trends(request: HttpRequest, name: str) -> HttpResponse:
    project, query = visible_project(request, name), asked(TrendQuery, request.GET)
    selection = select(project, query)
    context = {
        "project": project,
        "standing": project_statuses([project])[0],
        "query": query,
        "scenarios": sorted(project.suite.scenarios, key=natural_key),
        "ranges": dict.fromkeys([*RANGES, query.last]),
    }
    if selection:
        if query.from_sha or query.to_sha:
            # A bad range is refused here, once, and not by each chart.
            window_for(project, selection, query)
        watched = [each for each in selection.series if each.metric in selection.watched]
        latest = latest_figures(watched).values()
        context |= {
            "selection": selection,
            "scenarios": selection.scenarios,
            "latest": sorted(latest, key=lambda each: selection.watched.index(each.metric)),
            "panels": _panels(project, selection, query),
            "zoom": urlencode({**selection.ground, "metric": selection.metric}),
        }
    return render(request, "project/trends.html", context)


@require_safe
def chart(request: HttpRequest, name: str, format: Format) -> HttpResponse:
    return trend_file(visible_project(request, name), asked(ChartQuery, request.GET), format)


def _panels(project: Project, selection: Selection, query: TrendQuery) -> list[Panel]:
    span = query.model_dump(include={"last", "from_sha", "to_sha"}, by_alias=True)
    # A page that is kept live reloads its charts when this changes.
    shared = {**selection.ground, **span, "revision": revision_of(project, selection)}

    def panel(metric: str, *, overhead: bool = False) -> Panel:
        title = title_of(metric, overhead=overhead)
        if selection.of(metric, overhead=overhead):
            keys = {**shared, "metric": metric, "overhead": int(overhead)}
            return Panel(title, urlencode({key: each for key, each in keys.items() if each}))
        if overhead:
            return Panel(title, "", "No overhead: there is no reference to measure it against.")
        is_of_gpus = metric.startswith(("gpu_", "joules_"))
        return Panel(title, "", NO_TELEMETRY if is_of_gpus else "This has not been measured.")

    latency = next((each for each in selection.metrics if each.endswith("_ms")), THROUGHPUT)
    usual = dict.fromkeys([latency, THROUGHPUT, GPU_UTILIZATION])
    others = [each for each in usual if each != selection.metric][-2:]
    return [panel(selection.metric), panel(selection.metric, overhead=True), *map(panel, others)]
