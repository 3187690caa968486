"""What a compare run can be expected to resolve, at a given noise."""

import math

from perfci.stats.changes import miss_spendings
from perfci.stats.spending import FIRST_LOOK, critical_value

# How far the furthest of a few metrics' means typically strays, in standard errors.
TYPICAL_STRAY = 1.1
# A run longer than this gets many chances to end at a moment when its means stray little.
ORDINARY_ROUNDS = 11


def resolvable_pct(noise_pct: float, rounds: int, max_rounds: int = 30) -> float:
    """The min_effect_pct at which a run with no change ends after about `rounds` (3 or more)."""
    to_rule_out_loss, _ = miss_spendings(max(max_rounds, rounds))
    reach = critical_value(to_rule_out_loss, rounds, 2 * (rounds - 1))
    stray = TYPICAL_STRAY * min(1.0, math.sqrt(ORDINARY_ROUNDS / rounds))
    return (reach + stray) * noise_pct * math.sqrt(2 / rounds)


def expected_rounds(noise_pct: float, min_effect_pct: float, max_rounds: int = 30) -> int:
    """About how many rounds a compare run takes when nothing changed."""
    enough = (
        rounds
        for rounds in range(FIRST_LOOK, max_rounds)
        if resolvable_pct(noise_pct, rounds, max_rounds) <= min_effect_pct
    )
    return next(enough, max_rounds)
