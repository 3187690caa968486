"""Where a series moved to a new level. docs/history.md explains the method."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from perfci.stats.contrast import SHORTEST_LEVEL, WINDOW, Contrast
from perfci.stats.running import running_max


@dataclass(frozen=True)
class ChangePoint:
    # The first point after the change.
    index: int
    # The median of the values on each side, up to the neighbouring change points.
    before: float
    after: float


def find_change_points(values: Sequence[float | None]) -> tuple[ChangePoint, ...]:
    """Nulls and infinities are skipped; indices count them."""
    given = np.array(values, dtype=float)
    positions = np.flatnonzero(np.isfinite(given))
    kept = given[positions]
    if len(kept) < 2 * SHORTEST_LEVEL:
        return ()
    contrast = Contrast(kept)
    cuts = _drop_weak(contrast, _candidates(contrast), contrast.strength)
    cuts = _drop_weak(contrast, _drop_disturbances(contrast, cuts), contrast.strength)
    cuts = _drop_weak(contrast, cuts, contrast.distinctness)
    # Halved, since the mean of the two middle values could overflow.
    levels = [2 * float(np.median(part / 2)) for part in np.split(kept, cuts)]
    return tuple(
        ChangePoint(int(positions[cut]), before, after)
        for cut, (before, after) in zip(cuts, pairwise(levels), strict=True)
    )


def _candidates(contrast: Contrast) -> list[int]:
    """Every peak of the gain, at four widths, that is even half strong enough."""
    cuts = np.arange(SHORTEST_LEVEL, contrast.length - SHORTEST_LEVEL + 1)
    is_candidate = np.zeros(len(cuts), dtype=bool)
    for width in (SHORTEST_LEVEL, WINDOW // 4, WINDOW // 2, WINDOW):
        gains = contrast.gains(cuts, width)
        is_peak = gains == running_max(gains, width | 1)
        is_candidate |= is_peak & (gains > contrast.least_gain / 2)
    return [int(cut) for cut in cuts[is_candidate]]


def _drop_weak(
    contrast: Contrast, cuts: list[int], strength: Callable[[int, int, int], float]
) -> list[int]:
    """Drop the weakest cut, and weigh its neighbours anew, until all are strong enough."""
    edges = [0, *cuts, contrast.length]
    previous = {right: left for left, right in pairwise(edges)}
    following = dict(pairwise(edges))

    def weighed(cut: int) -> tuple[float, int, int, int]:
        start, end = previous[cut], following[cut]
        return strength(start, cut, end), start, cut, end

    remaining = set(cuts)
    queue = sorted(map(weighed, cuts))
    while queue and queue[0][0] < 1:
        _, start, cut, end = heapq.heappop(queue)
        if cut in remaining and (start, end) == (previous[cut], following[cut]):
            remaining.remove(cut)
            following[start], previous[end] = end, start
            for neighbour in remaining.intersection((start, end)):
                heapq.heappush(queue, weighed(neighbour))
    return sorted(remaining)


def _drop_disturbances(contrast: Contrast, cuts: list[int]) -> list[int]:
    """Drop both ends of each brief excursion that returns to the level that it left."""
    edges = [0]
    for edge in [*cuts, contrast.length]:
        edges.append(edge)
        while len(edges) >= 4 and contrast.is_disturbance(*edges[-4:]):
            del edges[-3:-1]
    return edges[1:-1]
