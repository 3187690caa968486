"""One metric, commit by commit. A commit's place is its position on the branch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from perfci.charts.style import (
    COLOURS,
    DEFAULT_WIDTH,
    Captions,
    Pen,
    finish,
    new_axes,
    show_message_only,
)
from perfci.metrics import Metric

MarkKind = Literal["alert", "failed run", "vLLM upgrade"]
Keys = list[tuple[Artist, str]]

# Each mark's marker, colour and height. Marks lie clear of the data, so none looks like a value.
_MARKS: dict[MarkKind, tuple[str, str, float]] = {
    "alert": ("v", COLOURS["worse"], 1.02),
    "failed run": ("X", COLOURS["worse"], 0.0),
    "vLLM upgrade": ("D", COLOURS["muted"], 0.95),
}
_PIXELS_PER_BUCKET = 10
_PIXELS_PER_TICK = 84
# The y axis and the margins take this much of the width.
_MARGINS_PX = 110
_HALF_A_LABEL_PX = 24
_MOST_POINTS_WITH_MARKERS = 60
_MOST_POINTS_WITH_SPREADS = 100
_NOISE_BAND_SIGMAS = 2
# With more lines than this, the bands would hide them.
_MOST_LINES_WITH_BANDS = 2

NOTHING_IN_RANGE = "Nothing was measured in this range."


@dataclass(frozen=True)
class Line:
    label: str
    pen: Pen
    # Positions ascend. A commit that was not measured is left out.
    positions: Sequence[int]
    values: Sequence[float]
    # The position of the first commit after each change point.
    steps: Sequence[int] = ()
    # One point's standard deviation, in percent of the level.
    noise_pct: float | None = None
    # The least and the greatest round of each point, by position, where there were rounds.
    spreads: Mapping[int, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class ChartMark:
    kind: MarkKind
    position: int
    text: str = ""


@dataclass(frozen=True)
class Trend:
    metric: Metric
    lines: Sequence[Line]
    marks: Sequence[ChartMark] = ()
    # An overhead's lines are in percent, positive when the subject is worse.
    is_overhead: bool = False
    budget_pct: float | None = None
    simulated: str = ""


def shown_positions(trend: Trend, width: int = DEFAULT_WIDTH) -> list[int]:
    """Return the commits that a chart of this width draws or marks, and so needs names for."""
    drawn = {line.positions[i] for line in trend.lines for i in _drawn_indices(line, width)}
    return sorted(drawn | {mark.position for mark in _without_overlaps(trend.marks, width)})


def trend_figure(
    trend: Trend,
    names: Mapping[int, str],
    width: int = DEFAULT_WIDTH,
    title: str = "",
    subtitle: str = "",
) -> Figure:
    """`names` holds the axis's label, a date over a short SHA, at each of `shown_positions`."""
    axes = new_axes(width, "", _axis_label(trend))
    captions = Captions(title, subtitle, trend.simulated)
    _label_commits(axes, shown_positions(trend, width), names, width)
    if not any(line.positions for line in trend.lines):
        marks = _draw_marks(axes, trend, width)
        show_message_only(axes, NOTHING_IN_RANGE)
        return finish(axes, marks, captions)
    keys: Keys = [(_draw_line(axes, line, width), line.label) for line in trend.lines]
    if len(trend.lines) <= _MOST_LINES_WITH_BANDS:
        keys += _draw_noise(axes, trend) or _draw_spreads(axes, trend)
    keys += _draw_steps(axes, trend) + _draw_marks(axes, trend, width)
    if trend.is_overhead:
        axes.axhline(0, color=COLOURS["muted"], linewidth=1)
        axes.update_datalim([(0, 0)], updatex=False)
    if trend.budget_pct is not None:
        budget = axes.axhline(trend.budget_pct, color=COLOURS["worse"], linewidth=1.2, ls="-.")
        axes.update_datalim([(0, trend.budget_pct)], updatex=False)
        keys.append((budget, f"budget, {trend.budget_pct:g}%"))
    axes.margins(y=0.16)
    axes.autoscale_view(scalex=False)
    return finish(axes, keys, captions)


def _axis_label(trend: Trend) -> str:
    if trend.is_overhead:
        return "% overhead, lower is better"
    return f"{trend.metric.unit}, {'lower' if trend.metric.higher_is_worse else 'higher'} is better"


def _drawn_indices(line: Line, width: int) -> list[int]:
    buckets = width // _PIXELS_PER_BUCKET
    after_steps = np.searchsorted(line.positions, line.steps[-buckets:])
    chosen = {*extremes(line.positions, line.values, buckets), *after_steps, *(after_steps - 1)}
    return sorted(int(index) for index in chosen if 0 <= index < len(line.positions))


def _without_overlaps(marks: Sequence[ChartMark], width: int) -> list[ChartMark]:
    """Keep only the last of the marks of one kind that would cover each other."""
    if not marks:
        return []
    positions = [mark.position for mark in marks]
    span = max(1.0, (max(positions) - min(positions)) * _PIXELS_PER_BUCKET / width)
    return list({(mark.kind, mark.position // span): mark for mark in marks}.values())


def _draw_line(axes: Axes, line: Line, width: int) -> Artist:
    pen, kept = line.pen, _drawn_indices(line, width)
    sparse = len(kept) <= _MOST_POINTS_WITH_MARKERS
    return axes.plot(
        [line.positions[index] for index in kept],
        [line.values[index] for index in kept],
        color=pen.colour,
        linestyle=pen.dashes,
        linewidth=1.8 if sparse else 1.2,
        marker=pen.marker if sparse else "",
        markersize=4.5,
    )[0]


def _draw_noise(axes: Axes, trend: Trend) -> Keys:
    """Shade the range of ordinary noise around each level between change points."""
    bands = []
    for line in trend.lines:
        if line.noise_pct is None or not line.positions:
            continue
        cuts = sorted({0, *np.searchsorted(line.positions, line.steps), len(line.positions)})
        xs = [line.positions[index] for a, b in pairwise(cuts) for index in (a, b - 1)]
        levels = np.repeat([np.median(line.values[a:b]) for a, b in pairwise(cuts)], 2)
        spread = np.abs(levels) * _NOISE_BAND_SIGMAS * line.noise_pct / 100
        bands.append(_band(axes, line, xs, levels - spread, levels + spread))
    return [(band, "usual noise") for band in bands[:1]]


def _draw_spreads(axes: Axes, trend: Trend) -> Keys:
    """Shade the range of each point's rounds, for a history too short to estimate its noise."""
    bands = []
    for line in trend.lines:
        if 1 < len(line.spreads) == len(line.positions) <= _MOST_POINTS_WITH_SPREADS:
            lows, highs = zip(*(line.spreads[each] for each in line.positions), strict=True)
            bands.append(_band(axes, line, line.positions, lows, highs))
    return [(band, "range of rounds") for band in bands[:1]]


def _band(axes: Axes, line: Line, xs: ArrayLike, lows: ArrayLike, highs: ArrayLike) -> Artist:
    return axes.fill_between(xs, lows, highs, color=line.pen.colour, alpha=0.14, linewidth=0)


def _draw_steps(axes: Axes, trend: Trend) -> Keys:
    steps = sorted({step for line in trend.lines for step in line.steps})
    if not steps:
        return []
    height = axes.get_xaxis_transform()
    lines = axes.vlines(steps, 0, 1, COLOURS["muted"], "dotted", transform=height, linewidth=1.2)
    return [(lines, "change point")]


def _draw_marks(axes: Axes, trend: Trend, width: int) -> Keys:
    keys: Keys = []
    spaced = _without_overlaps(trend.marks, width)
    for kind, (marker, colour, height) in _MARKS.items():
        if xs := [mark.position for mark in spaced if mark.kind == kind]:
            (drawn,) = axes.plot(
                xs,
                [height] * len(xs),
                marker,
                color=colour,
                markersize=6 if marker == "D" else 9,
                markeredgewidth=0,
                transform=axes.get_xaxis_transform(),
                clip_on=False,
                zorder=3,
            )
            keys.append((drawn, kind))
    return keys


def _label_commits(axes: Axes, shown: Sequence[int], names: Mapping[int, str], width: int) -> None:
    if not shown:
        return
    span = max(1, shown[-1] - shown[0])
    axes.set_xlim(
        shown[0] - span * 0.03, shown[-1] + span * _HALF_A_LABEL_PX / (width - _MARGINS_PX)
    )
    gap = span * _PIXELS_PER_TICK / (width - _MARGINS_PX)
    ticks = [shown[-1]]
    for position in reversed(shown):
        if ticks[-1] - position >= gap:
            ticks.append(position)
    axes.set_xticks(ticks, [names.get(position, "") for position in ticks])


def extremes(xs: ArrayLike, values: ArrayLike, buckets: int) -> NDArray[np.intp]:
    """Return the indices of both ends, and of the least and greatest value of each bucket.

    `xs` ascend. No spike or step is averaged away, and every point shown is a real one.
    """
    x, y = np.asarray(xs, dtype=float), np.asarray(values, dtype=float)
    if len(x) <= 2 * buckets:
        return np.arange(len(x))
    bucket = np.searchsorted(np.linspace(x[0], x[-1], buckets + 1)[1:-1], x, side="right")
    by_value = np.lexsort((y, bucket))
    firsts = np.flatnonzero(np.diff(bucket, prepend=-1))
    lasts = np.append(firsts[1:], len(x)) - 1
    return np.unique(np.concatenate([by_value[firsts], by_value[lasts], [0, len(x) - 1]]))
