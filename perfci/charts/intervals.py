"""The layout of an interval plot: each change against zero and the smallest effect that matters.

It is drawn inside a table, beside its figures, as a small SVG or as table cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

# The plot ends at this multiple of the largest estimate or threshold.
_REACH = 2.5
_MARGIN = 0.06
# Half the width of the estimate's marker, in percent of the plot's.
_MARKER_RADIUS = 1.0
# This grey is visible on both light and dark pages.
_GREY = "#8791a0"


@dataclass(frozen=True)
class Interval:
    """Values are in percent and positive when worse. An unknown end is infinite."""

    least: float
    estimate: float
    most: float
    min_effect: float


@dataclass(frozen=True)
class Segment:
    """One table cell of a bar. Mail programs draw table cells, but not SVG."""

    width: float
    in_band: bool
    in_interval: bool
    is_estimate: bool
    starts_at_zero: bool


@dataclass(frozen=True)
class Bar:
    """Positions are in percent of the plot's width, with better to the left."""

    zero: float
    band_start: float
    band_end: float
    start: float
    estimate: float
    end: float
    # Whether the interval goes on beyond the plot's edge.
    is_cut_at_start: bool
    is_cut_at_end: bool

    @property
    def svg(self) -> str:
        """The picture fills its cell, and takes its colour from the surrounding text."""
        band_width = round(self.band_end - self.band_start, 1)
        ends = [(self.start, self.is_cut_at_start), (self.end, self.is_cut_at_end)]
        caps = "".join(
            f'<line x1="{x}%" x2="{x}%" y1="8" y2="20" stroke="currentColor" stroke-width="2"/>'
            for x, is_cut in ends
            if not is_cut
        )
        return (
            '<svg class="interval" width="100%" height="28" aria-hidden="true">'
            f'<rect x="{self.band_start}%" width="{band_width}%" height="28" '
            f'fill="{_GREY}" opacity="0.22"/>'
            f'<line x1="{self.zero}%" x2="{self.zero}%" y2="28" stroke="{_GREY}"/>'
            f'<line x1="{self.start}%" x2="{self.end}%" y1="14" y2="14" '
            f'stroke="currentColor" stroke-width="2"/>{caps}'
            f'<circle cx="{self.estimate}%" cy="14" r="4.5" fill="currentColor"/></svg>'
        )

    @property
    def segments(self) -> list[Segment]:
        marker = (self.estimate - _MARKER_RADIUS, self.estimate + _MARKER_RADIUS)
        places = (self.zero, self.band_start, self.band_end, self.start, self.end, *marker)
        edges = sorted({0, 100, *(round(place, 1) for place in places)})
        segments = []
        for left, right in pairwise(edges):
            middle = (left + right) / 2
            segment = Segment(
                width=round(right - left, 1),
                in_band=self.band_start < middle < self.band_end,
                in_interval=self.start < middle < self.end,
                is_estimate=marker[0] < middle < marker[1],
                starts_at_zero=left == self.zero,
            )
            segments.append(segment)
        return segments


def bars_of(intervals: Sequence[Interval | None]) -> list[Bar | None]:
    """Put all the bars on one scale, so that rows can be compared."""
    known = [each for each in intervals if each]
    if not known:
        return [None] * len(intervals)
    reach = _REACH * max(max(abs(each.estimate), each.min_effect) for each in known) or 1.0
    left = min(min(max(each.least, -reach), -each.min_effect, each.estimate) for each in known)
    right = max(max(min(each.most, reach), each.min_effect, each.estimate) for each in known)
    margin = _MARGIN * (right - left) or 1.0
    return [_bar(each, left - margin, right + margin) if each else None for each in intervals]


def _bar(interval: Interval, left: float, right: float) -> Bar:
    def place(value: float) -> float:
        return round(min(max(100 * (value - left) / (right - left), 0), 100), 1)

    return Bar(
        zero=place(0),
        band_start=place(-interval.min_effect),
        band_end=place(interval.min_effect),
        start=place(interval.least),
        estimate=place(interval.estimate),
        end=place(interval.most),
        is_cut_at_start=interval.least < left,
        is_cut_at_end=interval.most > right,
    )
