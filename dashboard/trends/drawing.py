"""A trend as SVG, PNG or CSV."""

import csv
import io
from collections.abc import Sequence
from textwrap import shorten

from dashboard.models import Commit, Point, Project, Series
from dashboard.trends.loading import Window, load_trend
from perfci.charts.render import Spot, to_png, to_svg
from perfci.charts.style import DEFAULT_WIDTH
from perfci.charts.trend import Trend, shown_positions, trend_figure
from perfci.metrics import METRICS
from perfci.wording import figure_text, overhead_phrase

_FORMULA_STARTS = ("=", "+", "-", "@")


def title_of(metric: str, *, overhead: bool = False) -> str:
    label = METRICS[metric].label
    return f"Overhead in {label}" if overhead else label[0].upper() + label[1:]


def trend_png(project: Project, series: Sequence[Series], window: Window) -> bytes:
    trend = load_trend(project, series, window)
    names = _names(_shown(project, trend, DEFAULT_WIDTH))
    return to_png(trend_figure(trend, names, title=_full_title(project, series[0])))


def trend_svg(
    project: Project, series: Sequence[Series], window: Window, page_width: int | None
) -> str:
    """For a page that gives it this width, or else as a file that stands alone."""
    trend, width = load_trend(project, series, window), page_width or DEFAULT_WIDTH
    commits, title = _shown(project, trend, width), _full_title(project, series[0])
    if page_width is None:
        return to_svg(trend_figure(trend, _names(commits), width, title), title)
    figure = trend_figure(trend, _names(commits), width)
    return to_svg(figure, title, _spots(project, trend, commits), themed=True)


def trend_csv(project: Project, series: Sequence[Series], window: Window) -> str:
    """Every point, where a chart shows only the extremes of a long range."""
    points = Point.objects.filter(
        series__in=series, commit__position__range=(window.first, window.last)
    ).order_by("commit__position", "-series__role")
    rows = points.values_list(
        *("commit__sha", "commit__committed_at", "commit__subject", "series__role"),
        *("value", "low", "high", "run"),
    )
    one, text = series[0], io.StringIO()
    unit = "%" if one.role == Series.Role.OVERHEAD else METRICS[one.metric].unit
    shared = [_inert(each) for each in (one.scenario, one.testbed.name, one.simulated)]
    writer = csv.writer(text)
    columns = "commit committed_at title metric unit role value low high run"
    writer.writerow([*columns.split(), "scenario", "testbed", "simulated"])
    for sha, at, title, *measured in rows:
        writer.writerow([sha, at.isoformat(), _inert(title), one.metric, unit, *measured, *shared])
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula."""
    is_formula = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula else text


def _full_title(project: Project, series: Series) -> str:
    title = title_of(series.metric, overhead=series.role == Series.Role.OVERHEAD)
    return f"{title}: {project.name}, {series.scenario}"


def _shown(project: Project, trend: Trend, width: int) -> dict[int, Commit]:
    commits = project.commits.filter(position__in=shown_positions(trend, width))
    return {each.position or 0: each for each in commits}


def _names(commits: dict[int, Commit]) -> dict[int, str]:
    return {position: commit.short_sha for position, commit in commits.items()}


def _spots(project: Project, trend: Trend, commits: dict[int, Commit]) -> list[Spot]:
    told = {at: [f"{each.short_sha} {shorten(each.subject, 70)}"] for at, each in commits.items()}
    metric = trend.metric.name
    for line in trend.lines:
        for position, value in zip(line.positions, line.values, strict=True):
            if position in told and trend.is_overhead:
                told[position].append(overhead_phrase(metric, value))
            elif position in told:
                told[position].append(f"{line.label}: {figure_text(metric, value)}")
    for step in {step for line in trend.lines for step in line.steps} & told.keys():
        told[step].append("change point")
    for mark in trend.marks:
        if mark.position in told:
            told[mark.position].append(f"{mark.kind}: {mark.text}")
    base = f"{project.get_absolute_url()}commits"
    return [
        Spot(at, "\n".join(told[at]), f"{base}/{each.sha[:12]}/", each.sha[:12])
        for at, each in commits.items()
    ]
