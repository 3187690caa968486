"""A project's own page, and its charts."""

from dataclasses import dataclass
from typing import Any, get_args
from urllib.parse import urlencode

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from dashboard.models import Project
from dashboard.summaries.latest import latest_figures
from dashboard.summaries.metrics import THROUGHPUT, shown_metrics
from dashboard.summaries.names import natural_key
from dashboard.summaries.project_status import project_statuses
from dashboard.trends.charts import percentiles_of, title_of
from dashboard.trends.files import ChartQuery, Format, revision_of, trend_file
from dashboard.trends.grid import Move, moves_in
from dashboard.trends.loading import Window
from dashboard.trends.selection import (
    DEFAULT_LAST,
    Name,
    Overlay,
    Selection,
    TrendQuery,
    select,
    window_for,
)
from dashboard.views.guards import visible_project
from dashboard.views.refusals import asked
from perfci.errors import BadInput
from perfci.metrics import GPU_UTILIZATION, STEP_GAP
from perfci.report.summary import NO_TELEMETRY

RANGES = (30, DEFAULT_LAST, 500, "all")


class PageQuery(TrendQuery):
    # The key of the panel that takes the page's whole width.
    large: Name | None = None


@dataclass(frozen=True)
class Panel:
    metric: str
    is_overhead: bool = False
    # The chart's query string; or, where that is empty, why there is no chart.
    query: str = ""
    absence: str = ""
    overlay: Overlay | None = None

    @property
    def key(self) -> str:
        return f"{self.metric}-overhead" if self.is_overhead else self.metric

    @property
    def title(self) -> str:
        return title_of(self.metric, overhead=self.is_overhead, overlay=self.overlay)


@require_safe
def trends(request: HttpRequest, name: str) -> HttpResponse:
    project, query = visible_project(request, name), asked(PageQuery, request.GET)
    selection, status = select(project, query), 200
    context = {
        "project": project,
        "status": project_statuses([project])[0],
        "query": query,
        "scenarios": sorted(project.suite.scenarios, key=natural_key),
        "ranges": dict.fromkeys([*RANGES, query.last]),
        "overlays": get_args(Overlay),
    }
    if selection:
        context |= {"selection": selection, "scenarios": selection.scenarios}
        try:
            window = window_for(project, selection, query)
        except (BadInput, Http404) as error:
            # Beside the form, so that the range can be corrected.
            context["range_error"] = error
            status = 404 if isinstance(error, Http404) else 400
        else:
            context |= _shown(project, selection, query, window)
    return render(request, "project/trends.html", context, status=status)


@require_safe
def chart(request: HttpRequest, name: str, format: Format) -> HttpResponse:
    return trend_file(visible_project(request, name), asked(ChartQuery, request.GET), format)


def _shown(
    project: Project, selection: Selection, query: PageQuery, window: Window
) -> dict[str, Any]:
    metrics = shown_metrics(selection.watched)
    latest = latest_figures([each for each in selection.series if each.metric in metrics])
    choices = query.model_dump(by_alias=True, exclude_defaults=True)
    grid = moves_in(project, window)
    columns = list(dict.fromkeys(move.metric for row in grid for move in row.moves))
    testbed = selection.testbeds[selection.series[0].testbed_id]
    scenario = "each scenario" if query.overlay == "scenarios" else selection.series[0].scenario
    return {
        "latest": sorted(latest.values(), key=lambda each: metrics.index(each.metric)),
        "panels": _panels(project, selection, query),
        "scope": f"{scenario} on {'each testbed' if query.overlay == 'testbeds' else testbed}",
        # This page's query, with what was left to defaults settled.
        "page_query": urlencode({**choices, **selection.scope, "metric": selection.metric}),
        "grid_columns": columns,
        "grid": [(row, [_move_of(row.moves, metric) for metric in columns]) for row in grid],
        "grid_has_testbeds": len({row.testbed_id for row in grid}) > 1,
    }


def _move_of(moves: list[Move], metric: str) -> Move | None:
    return next((move for move in moves if move.metric == metric), None)


def _panels(project: Project, selection: Selection, query: PageQuery) -> list[Panel]:
    choices = query.model_dump(include={"last", "start", "end", "overlay"}, by_alias=True)
    # A page that is kept live reloads its charts when the revision changes.
    shared = {**selection.scope, **choices, "revision": revision_of(project, selection)}

    def panel(metric: str, *, overhead: bool = False) -> Panel:
        if not selection.of(metric, overhead=overhead):
            return Panel(metric, overhead, absence=_absence(metric, overhead=overhead))
        keys = {**shared, "metric": metric, "overhead": int(overhead)}
        given = urlencode({key: each for key, each in keys.items() if each})
        return Panel(metric, overhead, given, overlay=query.overlay)

    latencies = (each for each in selection.metrics if percentiles_of(each))
    usual = [next(latencies, THROUGHPUT), THROUGHPUT, GPU_UTILIZATION]
    if selection.of(STEP_GAP):
        usual.append(STEP_GAP)
    others = [panel(each) for each in dict.fromkeys(usual) if each != selection.metric]
    return [panel(selection.metric), panel(selection.metric, overhead=True), *others]


def _absence(metric: str, *, overhead: bool) -> str:
    if overhead:
        return "No overhead: there is no reference to measure it against."
    is_of_gpus = metric.startswith(("gpu_", "joules_"))
    return NO_TELEMETRY if is_of_gpus else "This has not been measured."
