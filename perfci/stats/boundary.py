"""How many standard errors it takes to decide, when the test looks after every round.

The shapes here were fitted by simulation; benchmarks/verdicts.py measures what they give.
"""

import math
from functools import lru_cache

# Without known noise, two rounds say next to nothing about it.
FIRST_LOOK = 3
# Looks up to this round, or a third of max_rounds, share the error rate equally; later get less.
ORDINARY_ROUNDS = 11
# With known noise, a run is due to end when min_effect is this many standard errors.
STANDARD_ERRORS_WHEN_DUE = 3.4


def due_round(noise: float, min_effect: float, max_rounds: int) -> int:
    """When a run should end, given one round's noise. It depends on nothing that the run sees."""
    rounds = min(STANDARD_ERRORS_WHEN_DUE * noise / min_effect, max_rounds) ** 2
    return min(max(round(rounds), FIRST_LOOK), max_rounds)


@lru_cache(maxsize=65536)
def critical_value(
    error_rate: float,
    max_rounds: int,
    rounds: int,
    freedom: int,
    set_aside: int = 0,
    due: int | None = None,
) -> float:
    """A t quantile that noise passes at some look of a run with a chance near `error_rate`."""
    from scipy.special import stdtrit  # Slow to import, and most commands never get here.

    if due is None:
        level = error_rate * _weight(rounds, max_rounds) / _total_weight(max_rounds)
    else:
        level = error_rate * _weight_around(due, rounds) / _total_weight_around(due, max_rounds)
    # A few rounds can agree by chance and make the others look wild. Any choice of rounds could
    # have, so the level is shared among the choices; the more that agree, the less this matters.
    level /= math.comb(rounds + set_aside, set_aside) ** min(1.0, (4 / rounds) ** 2)
    return -float(stdtrit(freedom, level))


def _weight(rounds: int, max_rounds: int) -> float:
    ordinary = max(ORDINARY_ROUNDS, max_rounds / 3)
    return 0.3 if rounds < FIRST_LOOK else min(1.0, (ordinary / rounds) ** 3)


@lru_cache(maxsize=256)
def _total_weight(max_rounds: int) -> float:
    """A late look mostly repeats the one before it, so only part of its errors are new."""
    first = min(FIRST_LOOK, max_rounds)
    looks = range(first, max_rounds + 1)
    return sum(_weight(rounds, max_rounds) * (first / rounds) ** 0.6 for rounds in looks)


def _weight_around(due: int, rounds: int) -> float:
    """Well before the due round only a large change can show, and that needs little of the rate."""
    return min(rounds / due, due / rounds) ** 3


@lru_cache(maxsize=256)
def _total_weight_around(due: int, max_rounds: int) -> float:
    """With the noise known, successive looks are more alike still."""
    looks = range(min(2, max_rounds), max_rounds + 1)
    return sum(_weight_around(due, rounds) * min(1, FIRST_LOOK / rounds) for rounds in looks)
