"""The share of failed requests: mostly zero, so it is judged by differences and not by ratios."""

import math
from collections.abc import Sequence

from perfci.stats.changes import FALSE_ALARM_RATE, NO_CHANGE
from perfci.stats.samples import Estimate, Reading
from perfci.stats.spending import FIRST_LOOK, Spending
from perfci.wire.results import Change, Outcome

# Failures come in whole requests, so equal shares in a few rounds do not mean that noise is low.
LEAST_NOISE_POINTS = 1.0
# Failures are "unchanged" only once a rise or a fall of this many points is ruled out.
WIDEST_UNCHANGED_POINTS = 5.0

_Pair = tuple[float, float]


def failure_change(
    base: Sequence[Reading], head: Sequence[Reading], max_rounds: int
) -> Change | None:
    """Return the change in percentage points, or None if no round measured both sides."""
    pairs = [
        (min(before, 100.0), min(after, 100.0))
        for before, after in zip(base, head, strict=False)
        if before is not None and after is not None and before >= 0 and after >= 0
    ]
    if not pairs:
        return None
    if all(before == after for before, after in pairs):
        return NO_CHANGE
    estimate = Estimate.paired([after - before for before, after in pairs], len(pairs))
    # A rise can show in three ways, which share the false-alarm rate.
    alpha = FALSE_ALARM_RATE / 3
    margin = estimate.margin(Spending(alpha, 1, max_rounds), LEAST_NOISE_POINTS)
    low, high = max(estimate.mean - margin, -100.0), min(estimate.mean + margin, 100.0)
    lead = _worse_rounds(pairs) - _worse_rounds(_swapped(pairs))
    outcome: Outcome = "unchanged"
    if low > 0 or (estimate.mean > 0 and _fails_more_often(pairs, max_rounds, alpha)):
        outcome, low = "regressed", max(low, 0.0)
    elif high < 0 or (estimate.mean < 0 and _fails_more_often(_swapped(pairs), max_rounds, alpha)):
        outcome, high = "improved", min(high, 0.0)
    elif max(-low, high) > WIDEST_UNCHANGED_POINTS or lead >= max(2, len(pairs) / 4):
        outcome = "inconclusive"
    return Change(change_pct=estimate.mean, low_pct=low, high_pct=high, outcome=outcome)


def _fails_more_often(pairs: Sequence[_Pair], max_rounds: int, alpha: float) -> bool:
    # Stray failures strike one side and spare the other in a quarter of rounds at most.
    streak = min(math.ceil(math.log(alpha, 1 / 4)), max(FIRST_LOOK, max_rounds))
    if len(pairs) >= streak and all(before == 0 < after for before, after in pairs):
        return True
    # Wald's sign test: is head the worse side of 19 in 20 unequal rounds, or of half?
    evidence = _worse_rounds(pairs) * math.log(1.9) + _worse_rounds(_swapped(pairs)) * math.log(0.1)
    return evidence >= -math.log(alpha)


def _worse_rounds(pairs: Sequence[_Pair]) -> int:
    return sum(after > before for before, after in pairs)


def _swapped(pairs: Sequence[_Pair]) -> list[_Pair]:
    return [(after, before) for before, after in pairs]
