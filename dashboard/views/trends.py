"""A project's own page, and its charts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args
from urllib.parse import urlencode

from django.core.cache import cache
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from dashboard.models import Project
from dashboard.scheduling.noise import limits_of_resolution
from dashboard.summaries.latest import latest_figures
from dashboard.summaries.metrics import THROUGHPUT, shown_metrics
from dashboard.summaries.project_status import project_statuses
from dashboard.trends.charts import chart_of, percentiles_of, title_of
from dashboard.trends.files import KEPT_S, ChartFormat, ChartQuery, digest, revision_of, trend_file
from dashboard.trends.grid import ScenarioMoves, moves_in
from dashboard.trends.loading import CommitWindow
from dashboard.trends.selection import (
    DEFAULT_LAST,
    Overlay,
    QueryText,
    Selection,
    TrendQuery,
    select,
    window_for,
)
from dashboard.views.guards import visible_project
from dashboard.views.refusals import asked
from perfci.errors import BadInput
from perfci.metrics import GPU_UTILIZATION, METRICS, STEP_GAP, is_timed, with_parts
from perfci.report.summary import NO_TELEMETRY

RANGES = (30, DEFAULT_LAST, 500, "all")
# In a grid with more rows than this, the steady ones are folded away.
ROWS_IN_FULL = 8


class PageQuery(TrendQuery):
    # The key of the panel that takes the page's whole width.
    large: QueryText | None = None


@dataclass(frozen=True)
class Panel:
    metric: str
    is_overhead: bool = False
    # The chart's query string; or, where that is empty, why there is no chart.
    query: str = ""
    absence: str = ""
    overlay: Overlay | None = None
    # Its scenario and testbed, and sentences on what an overlay leaves out.
    caption: str = ""
    omissions: Sequence[str] = ()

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
        "scenarios": project.suite.scenarios,
        "scenario": query.scenario,
        "first_commits": _first_commits(project),
        "ranges": dict.fromkeys([*RANGES, query.last]),
        "overlays": get_args(Overlay),
    }
    if selection:
        context |= {
            "selection": selection,
            "scenarios": selection.scenarios,
            "scenario": selection.series[0].scenario,
        }
        try:
            window = window_for(project, selection, query)
        except (BadInput, Http404) as error:
            # The error is shown beside the form, so that the range can be corrected.
            context["range_error"] = error
            status = 404 if isinstance(error, Http404) else 400
        else:
            context |= _charts_context(project, selection, query, window)
    return render(request, "project/trends.html", context, status=status)


@require_safe
def chart(request: HttpRequest, name: str, format: ChartFormat) -> HttpResponse:
    return trend_file(visible_project(request, name), asked(ChartQuery, request.GET), format)


def _first_commits(project: Project) -> str:
    """Return a range that holds the branch's last ten commits, or all of a shorter one."""
    tip, branch = project.tip(), project.options.branch
    return f"{branch}~10..{branch}" if tip and (tip.position or 0) >= 10 else f"..{branch}"


def _charts_context(
    project: Project, selection: Selection, query: PageQuery, window: CommitWindow
) -> dict[str, Any]:
    metrics = [each for each in shown_metrics(selection.watched) if not METRICS[each].part_of]
    latest = latest_figures([each for each in selection.series if each.metric in metrics])
    revision = revision_of(project, selection)
    panels = _panels(project, selection, query, revision)
    # An open page asks again every few seconds, and the grid reads every scenario's series.
    key = digest("moves", revision, window)
    moves = cache.get_or_set(key, lambda: moves_in(project, window), KEPT_S)
    large = query.large
    if large and large not in [panel.key for panel in panels]:
        # Another metric was chosen, whose chart takes the enlarged one's place.
        alike = (each for each in panels if each.is_overhead == large.endswith("-overhead"))
        large = next(alike, panels[0]).key
    choices = query.model_copy(update={"large": large}).model_dump(
        by_alias=True, exclude_defaults=True
    )
    return {
        "latest": sorted(latest.values(), key=lambda each: metrics.index(each.metric)),
        "panels": panels,
        "large": large,
        # This is the page's query, with its defaults filled in.
        "page_query": urlencode({**choices, **selection.scope, "metric": selection.metric}),
        "limits": limits_of_resolution(project),
        "grid": _grid(moves or []),
    }


def _grid(rows: list[ScenarioMoves]) -> dict[str, Any]:
    """A metric that half of the rows have gets a column. The rest share the last one.

    The last column also names each process whose share of a count has moved.
    """
    counts = Counter(move.metric for row in rows for move in row.moves)
    wholes = [metric for metric in counts if not METRICS[metric].part_of]
    columns = [metric for metric in wholes if 2 * counts[metric] >= len(rows)]
    shown: list[object] = []
    folded: list[object] = []
    has_others = False
    for row in rows:
        by_metric = {move.metric: move for move in row.moves}
        others = [
            move
            for move in row.moves
            if move.metric not in columns and (move.metric in wholes or move.direction != "steady")
        ]
        has_others |= bool(others)
        is_folded = len(rows) > ROWS_IN_FULL and row.is_steady
        (folded if is_folded else shown).append(
            (row, [by_metric.get(each) for each in columns], others)
        )
    return {
        "columns": columns,
        "is_long": len(rows) > ROWS_IN_FULL,
        "has_others": has_others,
        "has_testbeds": len({row.testbed_id for row in rows}) > 1,
        "shown": shown,
        "folded": folded,
    }


def _panels(project: Project, selection: Selection, query: PageQuery, revision: str) -> list[Panel]:
    choices = query.model_dump(include={"last", "start", "end", "overlay"}, by_alias=True)
    # A page that is kept live reloads its charts when the revision changes.
    shared = {**selection.scope, **choices, "revision": revision}

    def panel(metric: str, *, overhead: bool = False) -> Panel:
        series = selection.of(metric, overhead=overhead)
        if not series:
            return Panel(metric, overhead, absence=_absence(metric, overhead=overhead))
        keys = {**shared, "metric": metric, "overhead": int(overhead)}
        given = urlencode({key: each for key, each in keys.items() if each})
        drawn = chart_of(project, series, query.overlay)
        caption = f"{drawn.scenario.removeprefix(f'{project.name}, ')} on {drawn.testbed}"
        return Panel(metric, overhead, given, "", query.overlay, caption, drawn.omissions)

    chosen = [panel(selection.metric)]
    if selection.metric in selection.measured:
        chosen.append(panel(selection.metric, overhead=True))
    latencies = (each for each in selection.metrics if percentiles_of(each))
    latency = next((each for each in latencies if each in selection.measured), THROUGHPUT)
    # These get a panel even where they are missing, to say so.
    expected = [latency, THROUGHPUT, GPU_UTILIZATION] if is_timed(selection.watched) else []
    # A count's shares by process are charted once the count, or one of them, is chosen.
    whole = METRICS[selection.metric].part_of or selection.metric
    counted = [each for each in selection.watched if METRICS[each].is_counted]
    wanted = [*with_parts([whole]), *expected, *counted, STEP_GAP]
    usual = [each for each in wanted if each in selection.measured or each in expected]
    return chosen + [panel(each) for each in dict.fromkeys(usual) if each != selection.metric]


def _absence(metric: str, *, overhead: bool) -> str:
    if overhead:
        return "No overhead: there is no reference to measure it against."
    is_of_gpus = metric.startswith(("gpu_", "joules_"))
    return NO_TELEMETRY if is_of_gpus else "This has not been measured in this scenario."
