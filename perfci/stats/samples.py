"""One metric in all arms of a run: which trials count, and what they estimate."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Self

from perfci.stats.outliers import FEWEST_TO_TELL_OUTLIERS, inlier_rounds, inliers_by_arm
from perfci.stats.spending import Spending, critical_value

# Each arm's sign in a difference of logarithms: {"head": 1, "base": -1} is head against base.
Contrast = Mapping[str, int]
# One trial's value of a metric; None, NaN or a negative number where it was not measured.
Reading = float | None
# One arm: each metric's value in each round.
Side = Mapping[str, Sequence[Reading]]

# Stands for the log ratio against a zero or an infinity.
UNBOUNDED = math.log(1e6)


@dataclass(frozen=True, slots=True)
class Estimate:
    mean: float
    # This is the variance of one round's difference.
    variance: float
    degrees_of_freedom: int
    # How many rounds the mean is worth, once outliers are left out.
    rounds: float
    # How many rounds were measured.
    look: int

    @classmethod
    def paired(cls, differences: Sequence[float], look: int) -> Self:
        """Estimate as the paired t-test does. A round left out costs a degree of freedom more."""
        rounds = len(differences)
        mean, squares = _mean_and_squares(differences)
        degrees_of_freedom = max(rounds - 1 - (look - rounds), min(rounds - 1, 1))
        return cls(mean, squares / max(rounds - 1, 1), degrees_of_freedom, rounds, look)

    @classmethod
    def unpaired(cls, arms: Sequence[Sequence[float]], look: int) -> Self:
        """Estimate the sum of the arms' means, with the two-sample t-test's pooled variance."""
        means, squares = zip(*map(_mean_and_squares, arms), strict=True)
        degrees_of_freedom = sum(len(values) - 1 for values in arms)
        variance = len(arms) * sum(squares) / max(degrees_of_freedom, 1)
        rounds = len(arms) / sum(1 / len(values) for values in arms)
        return cls(sum(means), variance, degrees_of_freedom, rounds, look)

    @property
    def trial_noise_pct(self) -> float:
        """One trial's relative standard deviation, where this is a log ratio of two arms."""
        return 100 * math.sqrt(self.variance / 2)

    def pooled_with(self, variance: float, degrees_of_freedom: int) -> Self:
        """Moderate the variance by a known one, as if that had so many degrees of freedom."""
        total = self.degrees_of_freedom + degrees_of_freedom
        pooled = (self.variance * self.degrees_of_freedom + variance * degrees_of_freedom) / total
        return replace(self, variance=pooled, degrees_of_freedom=total)

    def standard_error(self, least_noise: float) -> float:
        return max(math.sqrt(self.variance), least_noise) / math.sqrt(self.rounds)

    def margin(self, spending: Spending, least_noise: float) -> float:
        """Return how far the truth may lie to one side of the mean, at any look of a run."""
        # One round may be an outlier, however well the noise is known.
        if self.rounds < 2:
            return math.inf
        errors = critical_value(spending, self.look, self.degrees_of_freedom)
        return errors * self.standard_error(least_noise)


def _mean_and_squares(values: Sequence[float]) -> tuple[float, float]:
    mean = math.fsum(values) / len(values)
    return mean, sum([(value - mean) ** 2 for value in values])


@dataclass(frozen=True, slots=True)
class Sample:
    # The rounds in which every arm measured it. The other fields count among these.
    rounds: Sequence[int]
    values: Mapping[str, Sequence[float]]
    # The logarithm of each value plus the offset.
    logs: Mapping[str, Sequence[float]]
    offset: float
    inliers: Mapping[str, Sequence[int]]
    # Whether differences are taken within rounds. All arms then have the same inliers.
    is_paired: bool = False

    @classmethod
    def of(cls, by_arm: Mapping[str, Sequence[Reading]], offset: float = 0.0) -> Self | None:
        """Take every trial of the arms that measured it. Return None if they share no round."""
        arms = {arm: each for arm, each in by_arm.items() if any(map(is_measured, each))}
        rounds = measured_rounds(arms.values())
        if not rounds:
            return None
        values = {arm: [each[index] or 0.0 for index in rounds] for arm, each in arms.items()}
        logs = logarithms({arm: [v + offset for v in each] for arm, each in values.items()})
        return cls(rounds, values, logs, offset, dict.fromkeys(arms, range(len(rounds))))

    def has(self, contrast: Contrast) -> bool:
        return all(arm in self.logs for arm in contrast)

    def differences(self, contrast: Contrast) -> list[float]:
        """Return the difference in every round, outliers included."""
        signed = [[sign * log for log in self.logs[arm]] for arm, sign in contrast.items()]
        return [sum(terms) for terms in zip(*signed, strict=True)]

    def estimate(self, contrast: Contrast) -> Estimate:
        signed = [
            [sign * self.logs[arm][index] for index in self.inliers[arm]]
            for arm, sign in contrast.items()
        ]
        if self.is_paired:
            differences = [sum(terms) for terms in zip(*signed, strict=True)]
            return Estimate.paired(differences, len(self.rounds))
        return Estimate.unpaired(signed, len(self.rounds))

    def outliers(self) -> list[int]:
        """Return the rounds of which some trial is left out."""
        whole = set.intersection(*map(set, self.inliers.values()))
        return [index for index in range(len(self.rounds)) if index not in whole]

    def typical(self, arm: str) -> float:
        """Return the inliers' geometric mean, so that two arms' ratio equals their estimate."""
        kept = [self.values[arm][index] for index in self.inliers[arm]]
        if not all(is_bounded(value + self.offset) for value in kept):
            return median(kept)
        mean = math.exp(fmean(self.logs[arm][index] for index in self.inliers[arm])) - self.offset
        # Rounding must not turn a gap of zero into a negative one.
        return min(max(mean, min(kept)), max(kept))

    def without_outliers(self, contrast: Contrast, least_noise: float) -> Self:
        """Leave out outliers, and pair the rounds if that gives the narrower interval.

        Pairing cancels drift. Without drift it only halves the degrees of freedom, and loses
        a good trial with each outlier.
        """
        unpaired, paired = self, replace(self, is_paired=True)
        if len(self.rounds) >= FEWEST_TO_TELL_OUTLIERS:
            unpaired = replace(self, inliers=inliers_by_arm(self.logs, least_noise))
            whole = self._whole_inliers(least_noise)
            paired = replace(paired, inliers=dict.fromkeys(self.logs, whole or self._all()))

        one_look = Spending(alpha=0.001, power=1, max_rounds=1)

        def width(sample: Sample) -> float:
            estimate = sample.estimate(contrast)
            error = estimate.standard_error(least_noise * math.sqrt(len(contrast)))
            return critical_value(one_look, 1, max(estimate.degrees_of_freedom, 1)) * error

        return min(unpaired, paired, key=width)

    def with_outliers(self) -> Self:
        return replace(self, inliers=dict.fromkeys(self.logs, self._all()))

    def _all(self) -> range:
        return range(len(self.rounds))

    def _whole_inliers(self, least_noise: float) -> list[int]:
        first, *others = self.logs
        inliers = set(self._all())
        for arm in others:
            differences = self.differences({first: 1, arm: -1})
            inliers &= set(inlier_rounds(differences, least_noise * math.sqrt(2)))
        return sorted(inliers)


def measured_rounds(by_arm: Iterable[Sequence[Reading]]) -> list[int]:
    """Return the rounds in which every arm has a value."""
    return [
        index
        for index, readings in enumerate(zip(*by_arm, strict=False))
        if all(map(is_measured, readings)) and not all(each == math.inf for each in readings)
    ]


def is_measured(reading: Reading) -> bool:
    return reading is not None and reading >= 0


def is_bounded(value: float) -> bool:
    return 0 < value < math.inf


def logarithms(by_arm: Mapping[str, Sequence[float]]) -> dict[str, list[float]]:
    """A zero or an infinity is put far below or above the other values."""
    bounded = [math.log(v) for values in by_arm.values() for v in values if is_bounded(v)]
    middle = median(bounded) if bounded else 0.0

    def logarithm(value: float) -> float:
        if is_bounded(value):
            return math.log(value)
        return middle + UNBOUNDED if value else middle - UNBOUNDED

    return {arm: [logarithm(value) for value in values] for arm, values in by_arm.items()}
