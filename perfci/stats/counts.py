"""How far a difference of instruction counts may lie from the truth.

Counts repeat so closely that one round can settle them. One round shows no spread of its own, so
the spread is taken from history, or else from what counts usually do, and later rounds correct it.
"""

import math

from perfci.stats.samples import Estimate

# One launch's noise, as a share of its count. No history is believed to be steadier than this.
USUAL_NOISE = 0.003
# The degrees of freedom that this spread counts for, without history and with it.
USUAL_TRUST, HISTORY_TRUST = 5, 12
# Counts are judged as timings are where an idle server would have run this share of them.
MAX_POLLING_PCT = 5
# Some servers vary for other reasons. Until history or a second round shows that this one does
# not, an alarm takes a change of this size.
LEAST_FIRST_ALARM = 0.15
# Rounds that vary this many times more than expected are judged as timings are.
UNSTEADY_VARIANCE_RATIO = 6
MISS_RATE = 0.01


def count_margins(
    estimate: Estimate, arms: int, known_noise: float | None, false_alarm_rate: float
) -> tuple[float, float] | None:
    """Return the margins to raise an alarm and to rule a change out; None for unsteady counts."""
    from scipy.special import stdtrit

    expected = arms * max(known_noise or 0, USUAL_NOISE) ** 2
    if estimate.variance > UNSTEADY_VARIANCE_RATIO * expected:
        return None
    pooled = estimate.pooled_with(expected, HISTORY_TRUST if known_noise else USUAL_TRUST)
    # Each look that may raise an alarm by its spread spends half of the rate that is left.
    alarm_rate = false_alarm_rate / 2 ** (estimate.look - (0 if known_noise else 1))
    to_alarm = -stdtrit(pooled.degrees_of_freedom, alarm_rate) * pooled.standard_error(0)
    if estimate.look == 1 and not known_noise:
        to_alarm = math.log1p(LEAST_FIRST_ALARM)
    to_rule_out = -stdtrit(math.inf, MISS_RATE) * pooled.standard_error(math.sqrt(expected))
    return float(to_alarm), float(to_rule_out)
