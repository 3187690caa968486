"""How unlike two neighbouring stretches of a series are.

Two values that lie d units apart differ by log(1 + d²): like squared error for small d, but an
outlier weighs little. A stretch's cost is the sum over its ordered pairs, divided by its
length, and a cut's gain is the cost that it saves. Only WINDOW points on each side count, so
the work is linear, and a slight shift does not become a change merely by lasting.
"""

import math
from statistics import median, median_high

import numpy as np
from numpy.typing import NDArray

from perfci.stats.exact_test import fisher_p_value
from perfci.stats.running import running_median

Values = NDArray[np.float64]

WINDOW = 25
SHORTEST_LEVEL = 3

# The unit of distance combines shares of the series' level, noise and spread.
LEVEL_SHARE = 0.007
NOISE_SHARE = 2.0
SPREAD_SHARE = 0.1
# A cut must gain LEAST_GAIN, and NOISE_GAINS times the mean difference of nearby points.
LEAST_GAIN = 10.0
NOISE_GAINS = 24.0
# An excursion is a disturbance while its length times its difference stays below this.
DISTURBANCE_WEIGHT = 40.0
# A cut lies on a drift if a straight line explains this many times more than the step does.
DRIFT_RATIO = 1.2
# The medians on the two sides of a cut must differ by this many units, over the root of their size.
LEAST_STEP_UNITS = 1.6
# Where both sides hold both levels, their shares must differ at this significance level.
MIX_LEVEL = 3e-6
_MIX_POINTS = 200
_LEAST_MIX_SHARE = 0.03

# Level, noise and spread are taken afresh for each block of about this many points.
_BLOCK = 1000
_FARTHEST_UNITS = 50.0


class Contrast:
    """The cost of every short stretch of a series of finite values."""

    def __init__(self, values: Values) -> None:
        self.length = len(values)
        self._values = _near_one(values)
        blocks = np.array_split(self._values, max(1, self.length // _BLOCK))
        units = [_unit(block) for block in blocks]
        self._units = self._by_point(units)
        self._costs = _costs(self._values, self._units)
        # A short series offers chance fewer places, so less evidence will do.
        self._caution = float(np.clip(math.log(self.length, _BLOCK), 0.6, 1))
        self.least_gain = LEAST_GAIN * self._caution
        noises = [
            _noise(_residuals(block) / unit) for block, unit in zip(blocks, units, strict=True)
        ]
        self._noise_gains = NOISE_GAINS * self._caution * self._by_point(noises)
        self._strays = self._values - running_median(self._values, 9, "reflect")
        smooth = running_median(self._values, 5, "reflect")
        self._smooth: list[float] = smooth.tolist()

    def gains(self, cuts: NDArray[np.int_], width: int) -> NDArray[np.float32]:
        """Each cut's gain over `width` points a side."""
        starts, ends = np.maximum(cuts - width, 0), np.minimum(cuts + width, self.length)
        apart = self._costs[cuts - starts, starts] + self._costs[ends - cuts, cuts]
        gains: NDArray[np.float32] = self._costs[ends - starts, starts] - apart
        return gains

    def strength(self, start: int, cut: int, end: int) -> float:
        """At least 1 if the cut, between its neighbours at `start` and `end`, is a change."""
        start, end = max(start, cut - WINDOW), min(end, cut + WINDOW)
        cost = self._costs.item
        apart = cost(cut - start, start) + cost(end - cut, cut)
        gain = max(cost(end - start, start) - apart, 0.0)
        scatter = 2 * apart / max(end - start - 2, 1)
        strength = gain / max(self.least_gain + scatter, self._noise_gains.item(cut))
        # Cuts that fail for another reason keep their order, so that the best placed survives.
        if min(cut - start, end - cut) < SHORTEST_LEVEL:
            return min(strength, 1) - 1 / (1 + strength)
        if strength >= 1 and self._is_drift(start, cut, end):
            return 1 - 1 / (1 + strength)
        return strength

    def distinctness(self, start: int, cut: int, end: int) -> float:
        """At least 1 if the sides of the cut are two levels, not two mixes of the same values.

        A series that is coarsely rounded, or has two modes, stays at its rarer value for a few
        points now and then.
        """
        first, last = max(0, cut - _MIX_POINTS), min(self.length, cut + _MIX_POINTS)
        sides = (slice(max(start, first), cut), slice(cut, min(end, last)))
        shorter, longer = sorted(sides, key=lambda side: side.stop - side.start)
        own, usual = (median_high(self._values[side].tolist()) for side in (shorter, longer))
        spread = math.sqrt(sum(1 / (side.stop - side.start) for side in sides))
        step, least_step = own - usual, LEAST_STEP_UNITS * spread * self._units.item(cut)
        if abs(step) < least_step:
            return float(abs(step) / least_step) / 2
        # In steps: from the longer side's level on the shorter side, from the local one elsewhere.
        inside = (self._values[shorter] - usual) / step
        outside = (
            np.append(self._strays[first : shorter.start], self._strays[shorter.stop : last]) / step
        )
        hits, other_hits = _count_near(1, inside), _count_near(1, outside)
        mixed = other_hits + _count_near(0, inside)
        has_gap = np.sum(np.abs(outside - 1 / 2) < 1 / 6) <= other_hits / 2
        if mixed < max(1, _LEAST_MIX_SHARE * len(outside)) or not has_gap:
            return 1
        p_value = fisher_p_value(hits, len(inside), other_hits, len(outside))
        return math.log(max(p_value, 1e-300)) / math.log(MIX_LEVEL)

    def is_disturbance(self, start: int, leaves: int, returns: int, end: int) -> bool:
        """Whether the middle of three stretches is brief, and the other two lie level."""
        if returns - leaves > WINDOW:
            return False
        before = median(self._values[max(start, leaves - WINDOW) : leaves].tolist())
        during = median(self._values[leaves:returns].tolist())
        after = median(self._values[returns : min(end, returns + WINDOW)].tolist())
        height = min(abs(during - before), abs(during - after))
        weight = (returns - leaves) * math.log1p((height / self._units.item(leaves)) ** 2)
        return bool(
            abs(after - before) < height / 4 and weight < DISTURBANCE_WEIGHT * self._caution**2
        )

    def _is_drift(self, start: int, cut: int, end: int) -> bool:
        size, left, right = end - start, cut - start, end - cut
        values = self._smooth[start:end]
        step = sum(values[left:]) / right - sum(values[:left]) / left
        tilt = sum(value * (place - (size - 1) / 2) for place, value in enumerate(values))
        by_line = tilt**2 * 12 / (size**3 - size)
        return by_line > DRIFT_RATIO * step**2 * left * right / size

    def _by_point(self, by_block: list[float]) -> Values:
        middles = (np.arange(len(by_block)) + 0.5) * self.length / len(by_block)
        return np.interp(np.arange(self.length), middles, by_block)


def _count_near(level: float, steps: Values) -> int:
    return int(np.sum(np.abs(steps - level) < 1 / 3))


def _near_one(values: Values) -> Values:
    """Rescale, so that no unit of measure makes the arithmetic overflow."""
    sizes = np.abs(values[values != 0])
    typical = np.quantile(sizes, 0.5, method="lower") if len(sizes) else 1.0
    with np.errstate(over="ignore"):
        scaled: Values = np.clip(values / typical, -1e9, 1e9)
    return scaled


def _residuals(values: Values) -> Values:
    """What is left without steps and trends, which a running median follows."""
    residuals: Values = values - running_median(values, 15, "symmetric")
    return residuals


def _steps(values: Values) -> Values:
    """Distances between points a few apart: neighbours would understate noise that lingers."""
    lag = int(np.clip(len(values) // 10, 1, 4))
    return np.abs(values[lag:] - values[:-lag])


def _unit(values: Values) -> float:
    unit = math.hypot(
        LEVEL_SHARE * np.median(values),
        NOISE_SHARE * np.median(_steps(_residuals(values))),
        SPREAD_SHARE * running_median(values, 9, "reflect").std(),
    )
    return unit if unit > 1e-12 else LEVEL_SHARE


def _noise(values: Values) -> float:
    """The mean difference of nearby points, up to doubled where neighbours are more alike."""
    nearby, adjacent = (
        float(np.minimum(np.log1p(steps**2), 2).mean())
        for steps in (_steps(values), np.diff(values))
    )
    return nearby * min(max(nearby / adjacent, 1), 2) if adjacent else 0.0


def _costs(values: Values, units: Values) -> NDArray[np.float32]:
    """A table of costs, by a stretch's length and start."""
    costs = np.zeros((2 * WINDOW + 1, len(values) + 1), dtype=np.float32)
    # By start: the sums over the pairs that hold the first point, and over all pairs.
    with_first = all_pairs = np.zeros(len(values), dtype=np.float32)
    for lag in range(1, min(len(values), 2 * WINDOW)):
        distances = np.abs(values[lag:] - values[:-lag]) / units[:-lag]
        differences = np.log1p(np.minimum(distances, _FARTHEST_UNITS).astype(np.float32) ** 2)
        with_first = with_first[:-1] + differences
        all_pairs = all_pairs[1:] + with_first
        costs[lag + 1, : len(all_pairs)] = 2 * all_pairs / (lag + 1)
    return costs
