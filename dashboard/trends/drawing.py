"""A trend as SVG with a tooltip for each commit, as PNG, or as CSV."""

import csv
import io
from textwrap import shorten

from matplotlib.figure import Figure

from dashboard.models import Commit, Point, Project, Series
from dashboard.summaries.metrics import scenario_named
from dashboard.trends.loading import Chart, CommitWindow, load_trend, value_before
from perfci.charts.render import Spot, to_png, to_svg
from perfci.charts.style import DEFAULT_WIDTH
from perfci.charts.trend import Trend, shown_positions, trend_figure
from perfci.formats.export import guarded
from perfci.metrics import METRICS
from perfci.wording.phrases import difference_phrase, figure_text, overhead_phrase

_CSV_COLUMNS = (
    *("commit", "committed_at", "title", "metric", "unit", "role", "value", "low", "high", "run"),
    *("scenario", "testbed", "simulated"),
)

_MAX_TITLE_LENGTH = 70


def trend_png(project: Project, chart: Chart, window: CommitWindow) -> bytes:
    return to_png(_titled_figure(project, chart, window))


def trend_svg(project: Project, chart: Chart, window: CommitWindow, page_width: int | None) -> str:
    """Draw it for a page that gives it this width, or else as a file that stands alone."""
    label = f"{chart.title}: {chart.scenario}, on {chart.testbed}"
    if page_width is None:
        return to_svg(_titled_figure(project, chart, window), label)
    trend = load_trend(project, chart, window)
    commits = _shown_commits(project, trend, page_width)
    figure = trend_figure(trend, _axis_labels(commits), page_width)
    return to_svg(figure, label, _spots_of(project, chart, window, trend, commits), themed=True)


def trend_csv(project: Project, chart: Chart, window: CommitWindow) -> str:
    """List every point, though a chart shows only the extremes of a long range."""
    points = Point.objects.filter(
        series__in=chart.series, commit__position__range=(window.first, window.last)
    ).order_by("commit__position", "-series__role", "series")
    rows = points.values_list(
        *("series", "commit__sha", "commit__committed_at", "commit__subject"),
        *("value", "low", "high", "run"),
    )
    measures, scopes = {}, {}
    for each in chart.series:
        unit = "%" if chart.is_overhead else METRICS[each.metric].unit
        measures[each.pk] = [each.metric, unit, each.role]
        scopes[each.pk] = [guarded(c) for c in (each.scenario, each.testbed.name, each.simulated)]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_CSV_COLUMNS)
    for pk, sha, at, title, *values in rows:
        writer.writerow([sha, at.isoformat(), guarded(title), *measures[pk], *values, *scopes[pk]])
    return text.getvalue()


def _titled_figure(project: Project, chart: Chart, window: CommitWindow) -> Figure:
    trend = load_trend(project, chart, window)
    labels = _axis_labels(_shown_commits(project, trend, DEFAULT_WIDTH))
    title = f"{chart.title}: {chart.scenario}"
    return trend_figure(trend, labels, title=title, subtitle=chart.testbed)


def _shown_commits(project: Project, trend: Trend, width: int) -> dict[int, Commit]:
    commits = project.commits.filter(position__in=shown_positions(trend, width))
    return {each.position or 0: each for each in commits}


def _axis_labels(commits: dict[int, Commit]) -> dict[int, str]:
    return {at: f"{each.committed_at:%Y-%m-%d}\n{each.short_sha}" for at, each in commits.items()}


def _spots_of(
    project: Project, chart: Chart, window: CommitWindow, trend: Trend, commits: dict[int, Commit]
) -> list[Spot]:
    """Return the tooltip and the link of each commit that the chart shows."""
    lines = {
        position: [
            f"{commit.short_sha} {shorten(commit.subject, _MAX_TITLE_LENGTH)}",
            f"{commit.committed_at:%Y-%m-%d %H:%M} UTC",
        ]
        for position, commit in commits.items()
    }
    for series, line in zip(chart.series, trend.lines, strict=True):
        before = value_before(series, window) if line.positions and window.first else None
        for position, value in zip(line.positions, line.values, strict=True):
            if position in lines:
                words = _value_and_change(project, series, before, value)
                is_named = chart.is_overlay or not chart.is_overhead
                lines[position].append(f"{line.label}: {words}" if is_named else words)
            before = value
    for step in {step for line in trend.lines for step in line.steps} & lines.keys():
        lines[step].append("change point")
    for mark in trend.marks:
        if mark.position in lines:
            lines[mark.position].append(f"{mark.kind}: {mark.text}")
    base = f"{project.get_absolute_url()}commits"
    return [
        Spot(position, "\n".join(lines[position]), f"{base}/{each.sha[:12]}/", each.sha[:12])
        for position, each in commits.items()
    ]


def _value_and_change(project: Project, series: Series, before: float | None, value: float) -> str:
    """`before` is the value at the measured commit before this one."""
    metric = series.metric
    if series.role == Series.Role.OVERHEAD:
        overhead = overhead_phrase(metric, value)
        return overhead if before is None else f"{overhead} ({_points_moved(value - before)})"
    figure = figure_text(metric, value)
    if before is None:
        return figure
    offset = scenario_named(project, series.scenario).offset_of(metric)
    change = difference_phrase(metric, before, value, offset)
    return f"{figure} (was {figure_text(metric, before)}: {change})"


def _points_moved(points: float) -> str:
    if abs(points) < 0.05:
        return "as before"
    return f"{abs(points):.1f} points {'worse' if points > 0 else 'better'} than before"
