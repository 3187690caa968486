"""The tooltip of each commit in a chart."""

from textwrap import shorten

from dashboard.models import Commit, Project, Series
from dashboard.summaries.metrics import scenario_named
from dashboard.trends.loading import Chart, CommitWindow, value_before
from perfci.charts.render import Spot
from perfci.charts.trend import Trend
from perfci.wording import difference_phrase, figure_text, overhead_phrase

_MAX_TITLE_LENGTH = 70


def spots_of(
    project: Project, chart: Chart, window: CommitWindow, trend: Trend, commits: dict[int, Commit]
) -> list[Spot]:
    """`commits` are those that the chart shows, by position."""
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
