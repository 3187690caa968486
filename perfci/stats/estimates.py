"""A mean difference between arms, and how well it is known."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from perfci.stats.spending import Spending, critical_value


@dataclass(frozen=True, slots=True)
class Estimate:
    mean: float
    # Of one round's difference.
    variance: float
    degrees_of_freedom: int
    # How many rounds the mean is worth, once outliers are left out.
    rounds: float
    # How many were measured.
    look: int

    @classmethod
    def paired(cls, differences: Sequence[float], look: int) -> Self:
        """As in the paired t-test. Each round that is left out costs a degree of freedom more."""
        rounds = len(differences)
        mean, squares = _mean_and_squares(differences)
        degrees_of_freedom = max(rounds - 1 - (look - rounds), min(rounds - 1, 1))
        return cls(mean, squares / max(rounds - 1, 1), degrees_of_freedom, rounds, look)

    @classmethod
    def unpaired(cls, arms: Sequence[Sequence[float]], look: int) -> Self:
        """Of the sum of the arms' means, with a pooled variance as in the two-sample t-test."""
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
        """How far the truth may lie to one side of the mean, at any look of a run."""
        # One round may be an outlier, however well the noise is known.
        if self.rounds < 2:
            return math.inf
        errors = critical_value(spending, self.look, self.degrees_of_freedom)
        return errors * self.standard_error(least_noise)


def _mean_and_squares(values: Sequence[float]) -> tuple[float, float]:
    mean = math.fsum(values) / len(values)
    return mean, sum([(value - mean) ** 2 for value in values])
