"""Creep: a slowdown that builds up over many commits, so that no change point marks it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from perfci.analysis.levels import Levels
from perfci.metrics import Metric
from perfci.stats.changepoints import find_change_points
from perfci.stats.running import running_median
from perfci.stats.shifts import Values

_FEWEST_POINTS = 6
# A rise, a fall or a step counts from this many standard deviations of one point.
_LEAST_DEVIATIONS = 3
# A step is this many times the rises around it.
_STEP_RATIO = 4
# What each step of a staircase costs against a ramp, in variances, and the lead that a ramp needs.
_STEP_PENALTY = 12
# A ramp's ends are sought among this many places.
_GRID_PLACES = 40
_MOST_FITTED_POINTS = 400
# A creep has recovered once no more than this share of it is left.
_LEFT_OF_A_CREEP = 0.25


@dataclass(frozen=True)
class Creep:
    # The last point at the old level, and the first at the new.
    good: int
    bad: int
    # In the series' own unit.
    before: float
    after: float
    recovered_at: int | None


def find_creep(
    values: Sequence[float], metric: Metric, min_effect_pct: float, *, offset: float = 0.0
) -> tuple[Creep, ...]:
    """Each rise for the worse that a ramp fits clearly better than steps do, oldest first."""
    levels = Levels.of([[value] for value in values], metric, min_effect_pct, False, offset)
    if len(levels.indices) < _FEWEST_POINTS:
        return ()
    width = min(max(len(levels.indices) // 10, 3), 15) | 1
    smooth = running_median(levels.medians, width, "symmetric")
    # By the mean distance, which is not zero where most values repeat exactly.
    around = running_median(levels.medians, 15, "symmetric")
    distance = float(np.mean(np.minimum(np.abs(levels.medians - around), 3 * levels.min_effect)))
    noise = max(1.25 * distance, float(np.median(levels.noise)) / 2)
    clipped = np.clip(levels.medians, smooth - 3 * noise, smooth + 3 * noise)
    least_rise = max(levels.min_effect, _LEAST_DEVIATIONS * noise)
    given = np.array(values)[levels.indices]
    found = []
    for start, end in pairwise([0, *_steps(smooth, least_rise), len(smooth)]):
        for trough, peak in _rises(smooth, start, end, least_rise):
            ramp = _ramp(clipped[trough : peak + 1], noise)
            if ramp is None or ramp[2] < levels.min_effect:
                continue
            good, bad, height = trough + ramp[0], trough + ramp[1], ramp[2]
            left = max(_LEFT_OF_A_CREEP * height, levels.min_effect / 2)
            recovered = bad + np.flatnonzero(
                smooth[bad:] < np.median(smooth[trough : good + 1]) + left
            )
            found.append(
                Creep(
                    good=levels.indices[good],
                    bad=levels.indices[bad],
                    before=float(np.median(given[trough : good + 1])),
                    after=float(np.median(given[bad : peak + 1])),
                    recovered_at=levels.indices[recovered[0]] if len(recovered) else None,
                )
            )
    return tuple(found)


def _steps(smooth: Values, least_rise: float) -> list[int]:
    jumps = np.abs(np.diff(smooth))
    usual = running_median(jumps, 7, "reflect")
    return [
        int(at) + 1 for at in np.flatnonzero(jumps > np.maximum(least_rise, _STEP_RATIO * usual))
    ]


def _rises(smooth: Values, start: int, end: int, least_rise: float) -> Iterator[tuple[int, int]]:
    """Each run from a trough to a peak that has no fall of `least_rise` within it."""
    trough = peak = start
    for place in range(start, end):
        has_risen = smooth[peak] - smooth[trough] >= least_rise
        if smooth[place] >= smooth[peak]:
            peak = place
        elif has_risen and smooth[peak] - smooth[place] >= least_rise:
            yield trough, peak
            trough = peak = place
        elif not has_risen and smooth[place] < smooth[trough]:
            trough = peak = place
    if smooth[peak] - smooth[trough] >= least_rise:
        yield trough, peak


def _ramp(values: Values, noise: float) -> tuple[int, int, float] | None:
    """The ends and height of the least-squares ramp; None if steps fit about as well."""
    stride = -(-len(values) // _MOST_FITTED_POINTS)
    sampled = values[::stride]
    if len(sampled) < _FEWEST_POINTS:
        return None
    centered, last = sampled - sampled.mean(), len(sampled) - 1
    grid = np.unique(np.linspace(0, last, _GRID_PLACES).round().astype(int))
    goods, bads = (grid[side] for side in np.triu_indices(len(grid), 1))
    # Every single step is a candidate too.
    goods, bads = np.append(goods, np.arange(last)), np.append(bads, np.arange(last) + 1)
    shapes = np.clip((np.arange(last + 1) - goods[:, None]) / (bads - goods)[:, None], 0, 1)
    shapes -= shapes.mean(axis=1, keepdims=True)
    heights = shapes @ centered / (shapes**2).sum(axis=1)
    explained = heights * (shapes @ centered)
    # Raised to a level that change points take for an ordinary one.
    cuts = [change.index for change in find_change_points((100 + centered).tolist())]
    by_stairs = sum(len(part) * part.mean() ** 2 for part in np.split(centered, cuts))
    penalty = _STEP_PENALTY * noise**2
    by_steps = max(explained[bads - goods == 1].max(), by_stairs - penalty * max(len(cuts) - 1, 0))
    best = int(explained.argmax())
    if explained[best] < by_steps + penalty:
        return None
    return int(goods[best]) * stride, int(bads[best]) * stride, float(heights[best])
