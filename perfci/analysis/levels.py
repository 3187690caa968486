"""A series on a log scale: each point's level, its noise, and how often trials stray from it.

All values here are 100 times a natural logarithm, so that small differences read as percent, and
are signed so that higher is worse.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import median
from typing import Self

import numpy as np

from perfci.metrics import Metric
from perfci.stats.exact_test import fisher_p_value
from perfci.stats.failed_requests import ERROR_RATE
from perfci.stats.outliers import KNOWN_OUTLIER_DEVIATIONS
from perfci.stats.running import running_median
from perfci.stats.shifts import Values

# For each commit in order, the value of each of its rounds.
Points = Sequence[Sequence[float | None]]

# An estimate scatters, so a shift a little under min_effect_pct is worth a look.
LEAST_SHARE_OF_EFFECT = 0.75
# Noise is taken from this many points at a time, since testbeds and code change.
RECENT_POINTS = 60
# Until history knows better, the expected noise counts for this many points.
_EXPECTED_NOISE_WEIGHT = 3
# Among so few differences most may be steps, so one this many times the expected noise is one.
_YOUNG_DIFFERENCES, _YOUNG_STEP = 12, 4
_DIFFERENCES_TO_KNOW_NOISE = 30
# A trial strays from the median of so many points around it.
_LOCAL_POINTS = 9
# Trials that stray as earlier ones did are put down to the testbed, unless chance is below this.
_STRAY_LEVEL = 0.005
# Beyond this a value counts as infinite, since its median with another could be.
_LARGEST = 1e300
# Of normal noise: its standard deviation over its median size.
_DEVIATIONS_PER_MEDIAN = 1.4826


def finite_rounds(point: Sequence[float | None]) -> list[float]:
    return [value for value in point if value is not None and abs(value) < _LARGEST]


@dataclass(frozen=True)
class Levels:
    # Of the points that have a value. The methods count among these.
    indices: list[int]
    rounds: list[list[float]]
    min_effect: float

    @classmethod
    def of(
        cls, points: Points, metric: Metric, min_effect_pct: float, is_overhead: bool, offset: float
    ) -> Self:
        sign = 1 if metric.higher_is_worse else -1

        def level(value: float) -> float:
            if is_overhead:
                # The subject as a percentage of its reference, so that sizes are relative.
                value = 100 + sign * value
            else:
                # Failed requests are usually zero, of which no change is a percentage.
                value += 1 if metric.name == ERROR_RATE else offset
            return sign * 100 * math.log(max(value, 1e-9))

        finite = {index: each for index, each in enumerate(map(finite_rounds, points)) if each}
        rounds = [[level(value) for value in values] for values in finite.values()]
        return cls(list(finite), rounds, 100 * math.log1p(min_effect_pct / 100))

    @cached_property
    def medians(self) -> Values:
        return np.array([median(values) for values in self.rounds])

    @cached_property
    def noise(self) -> Values:
        """Each point's standard deviation, overstated as far as it is uncertain."""
        # In variances of one trial. A median of three or more is less steady than their mean.
        counts = np.array([len(values) for values in self.rounds])
        variances = np.where(counts < 3, 1 / counts, 1.3 / counts)
        # Rounds tell it before history can; with one round, min_effect_pct implies it.
        expected = _scatter(np.append(_round_differences(self.rounds), self.min_effect / 2))
        differences = np.diff(self.medians) / np.sqrt(variances[1:] + variances[:-1])
        if len(differences) < _YOUNG_DIFFERENCES:
            differences = differences[np.abs(differences) <= _YOUNG_STEP * expected]
        blocks = np.array_split(differences, max(1, len(differences) // RECENT_POINTS))
        scatters = [
            _scatter(np.append(each, [expected] * _EXPECTED_NOISE_WEIGHT)) for each in blocks
        ]
        middles = (np.arange(len(blocks)) + 0.5) * len(counts) / len(blocks)
        allowance = 1 + 2 / (len(blocks[0]) + _EXPECTED_NOISE_WEIGHT)
        of_a_trial = allowance * np.interp(np.arange(len(counts)), middles, scatters)
        noise = np.maximum(of_a_trial * np.sqrt(variances), self.min_effect / 20 + 1e-6)
        return np.asarray(noise, np.float64)

    def trial_noise(self) -> float | None:
        """From rounds of one commit if there are enough; else from commits, which can only add."""
        recent = self.rounds[-RECENT_POINTS:]
        between_commits = np.diff([values[0] for values in recent]) / math.sqrt(2)
        for differences in (_round_differences(recent), between_commits):
            if len(differences) >= _DIFFERENCES_TO_KNOW_NOISE:
                return _scatter(differences) or None
        return None

    def outlier_pct(self, trial_noise: float) -> float:
        """The share of recent trials that stray beyond the noise, and far enough to matter."""
        reach = max(KNOWN_OUTLIER_DEVIATIONS * trial_noise, self.min_effect / 2)
        return 100 * float(np.mean(np.abs(self._residuals(len(self.rounds))) > reach))

    def strays_as_usual(self, start: int, end: int, level: float) -> bool:
        """Whether the points from `start` up to `end` lie off `level` as earlier trials often did.

        So it is on a testbed with many outliers or two modes, and with coarsely rounded values.
        """
        offsets = np.concatenate(self.rounds[start:end]) - level
        size = float(np.median(offsets))
        reach = abs(size) * 2 / 3
        earlier = np.sign(size) * self._residuals(start) > reach
        hits = int(np.sum(np.sign(size) * offsets > reach))
        if earlier.sum() < 2 or start < _LOCAL_POINTS:
            return False
        return fisher_p_value(hits, len(offsets), int(earlier.sum()), len(earlier)) > _STRAY_LEVEL

    def _residuals(self, end: int) -> Values:
        """How far each trial of the recent points before `end` lies from the local level."""
        recent = slice(max(0, end - RECENT_POINTS), end)
        local = running_median(self.medians[recent], _LOCAL_POINTS, "symmetric")
        counts = np.array([len(values) for values in self.rounds[recent]])
        # Several rounds tell their commit's level themselves.
        local = np.where(counts > 1, self.medians[recent], local)
        residuals: Values = np.concatenate(self.rounds[recent]) - np.repeat(local, counts)
        return residuals


def _round_differences(rounds: list[list[float]]) -> Values:
    """None where most points have one round: the others were repeated because they strayed."""
    if median(map(len, rounds)) < 2:
        return np.array([])
    return np.array([(b - a) / math.sqrt(2) for values in rounds for a, b in pairwise(values)])


def _scatter(deviations: Values) -> float:
    """A standard deviation about zero that leaves out outliers and steps."""
    sizes = np.abs(deviations)
    squares = np.sort(sizes[sizes <= 3.5 * _DEVIATIONS_PER_MEDIAN * np.median(sizes)]) ** 2
    # Among few values, a step that passed the first test would still hide itself.
    if len(squares) > _EXPECTED_NOISE_WEIGHT and squares[-1] > 3**2 * squares[:-1].mean():
        squares = squares[:-1]
    return math.sqrt(squares.mean())
