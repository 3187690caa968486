"""Alpha spending: the significance level of each look, when a test looks after every round.

The method is Lan and DeMets's, with Kim and DeMets's power family of spending functions.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

# Without known noise, two rounds say next to nothing about it.
FIRST_LOOK = 3
# A run that may be longer still spends most of its alpha by this round, so that raising
# max_rounds does not slow the runs that never needed it.
USUAL_HORIZON = 30
_SHARE_BY_HORIZON = 0.8
# A later look is given its own share of alpha alone, which is Bonferroni's safe bound.
_INTEGRATED_LOOKS = 200
_GRID_STEP, _GRID_DEVIATIONS = 0.05, 8
_SMALLEST_LEVEL = 1e-12


@dataclass(frozen=True, slots=True)
class Spending:
    """How a one-sided error rate is spread over the looks of a run."""

    alpha: float
    # The share spent grows as this power of the rounds: above 1, more is kept for late looks.
    power: float
    max_rounds: int
    horizon: int = USUAL_HORIZON
    first_look: int = FIRST_LOOK

    def spent_by(self, look: int) -> float:
        if look < min(self.first_look, self.max_rounds):
            return 0.0
        if self.max_rounds <= self.horizon:
            return self.alpha * math.pow(look / self.max_rounds, self.power)
        if look <= self.horizon:
            return self.alpha * _SHARE_BY_HORIZON * math.pow(look / self.horizon, self.power)
        beyond = math.log(look / self.horizon) / math.log(self.max_rounds / self.horizon)
        return self.alpha * (_SHARE_BY_HORIZON + (1 - _SHARE_BY_HORIZON) * beyond)


@lru_cache(maxsize=65536)
def critical_value(spending: Spending, look: int, degrees_of_freedom: int) -> float:
    """Return the t quantile at this look's nominal level, in standard errors."""
    from scipy.special import stdtrit  # Slow to import, and most commands never get here.

    look = min(look, spending.max_rounds)
    if look <= _INTEGRATED_LOOKS:
        level = _levels_of(spending)[look - 1]
    else:
        level = spending.spent_by(look) - spending.spent_by(look - 1)
    return -float(stdtrit(degrees_of_freedom, level)) if level else math.inf


@lru_cache(maxsize=1024)
def _levels_of(spending: Spending) -> list[float]:
    looks = range(1, min(spending.max_rounds, _INTEGRATED_LOOKS) + 1)
    return nominal_levels([spending.spent_by(look) for look in looks])


def nominal_levels(spent: Sequence[float]) -> list[float]:
    """Return each look's level, such that noise has crossed by that look with the chance `spent`.

    This is Armitage, McPherson and Rowe's recursion. It follows the distribution of a sum of
    normal rounds, and at each look cuts off the tail that would have stopped the run.
    """
    half_width = round(_GRID_DEVIATIONS * math.sqrt(len(spent) + 1) / _GRID_STEP)
    sums = np.arange(-half_width, half_width + 1) * _GRID_STEP
    one_round = np.exp(-(sums[np.abs(sums) <= _GRID_DEVIATIONS] ** 2) / 2)
    one_round /= one_round.sum()
    still_running = np.where(sums == 0, 1.0, 0.0)
    levels = []
    for look, share in enumerate(np.diff(spent, prepend=0), 1):
        still_running = np.convolve(still_running, one_round, "same")
        if share < _SMALLEST_LEVEL:
            levels.append(0.0)
            continue
        tails = np.cumsum(still_running[::-1])
        boundary = np.interp(share, tails, sums[::-1] - _GRID_STEP / 2)
        levels.append(math.erfc(boundary / math.sqrt(2 * look)) / 2)
        still_running *= np.clip((boundary - sums) / _GRID_STEP + 0.5, 0, 1)
    return levels
