"""From paired rounds to each metric's change, interval and outcome."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from perfci.metrics import METRICS
from perfci.stats.boundary import due_round
from perfci.stats.paired import UNBOUNDED, Estimate, is_lopsided, within_known_noise, without_wild
from perfci.wire.results import Change, Outcome

# Aimed at for runs with no change, and shared among all that a run tests. Setting wild rounds
# aside adds about half as much again, which leaves the rate under 1%.
FALSE_ALARM_RATE = 0.0055
# The chance that an interval, at some look, wrongly rules out a change on one side. "Unchanged"
# needs every metric to agree, so this one is not shared.
MISS_RATE = 0.05
# How many rounds' worth of trust known noise gets. An alarm must survive history that understates
# the noise by half, which shows sooner with more metrics: this is by their number, from one.
TRUST_TO_ALARM = (2, 5, 9, 12)
TRUST_TO_RULE_OUT = 40
# Known noise is dropped by a run that shows less than this share of its variance.
QUIETER_SHARE = 0.3
# Values that repeat exactly, such as rounded ones, still get this share of min_effect as noise.
LEAST_NOISE_SHARE = 0.1

UNKNOWN = Change(change_pct=None, low_pct=None, high_pct=None, outcome="inconclusive")


def worse_sign(metric: str) -> int:
    """+1 where higher is worse, which is taken for granted of a metric that perfci lacks."""
    return 1 if metric not in METRICS or METRICS[metric].higher_is_worse else -1


@dataclass(frozen=True, slots=True)
class Criteria:
    min_effect_pct: Mapping[str, float]
    max_rounds: int
    # One trial's relative standard deviation, where it is known.
    known_noise_pct: Mapping[str, float]
    # How many differences share the false-alarm rate.
    tests: int


def changes_of(
    log_ratios: Mapping[str, Sequence[float]],
    criteria: Criteria,
    *,
    arms: int = 2,
    budget_pct: float | None = None,
) -> dict[str, Change]:
    """Judge log ratios made of `arms` trials each.

    With a budget, "regressed" means over it and "unchanged" within it.
    """
    known = {
        metric: arms * (noise_pct / 100) ** 2
        for metric, noise_pct in criteria.known_noise_pct.items()
        if log_ratios.get(metric) and 1e-6 < (noise_pct or 0) < 1e6
    }
    estimates = {
        metric: _estimate(ratios, known.get(metric), _least_noise(metric, criteria))
        for metric, ratios in log_ratios.items()
        if ratios
    }
    # A machine that is noisier today than in its history shows it in every metric.
    excess = sum(estimates[metric].variance / known[metric] for metric in known) / (len(known) or 1)
    changes = dict.fromkeys(log_ratios, UNKNOWN)
    for metric, estimate in estimates.items():
        wary = trusting = estimate
        outgrown = excess < QUIETER_SHARE and estimate.freedom >= 4
        if (variance := known.get(metric)) and not outgrown:
            min_effect = criteria.min_effect_pct[metric] / 100
            due = due_round(math.sqrt(variance), min_effect, criteria.max_rounds)
            # The power makes up for the runs in which the excess shows as less than it is.
            wary = estimate.knowing(
                variance * max(1, excess) ** 1.5, TRUST_TO_ALARM[: len(known)][-1], due
            )
            trusting = estimate.knowing(variance * max(1, excess / 1.5), TRUST_TO_RULE_OUT, due)
        changes[metric] = _change(metric, wary, trusting, criteria, budget_pct)
    return changes


def _estimate(ratios: Sequence[float], variance: float | None, least_noise: float) -> Estimate:
    near = within_known_noise(ratios, max(math.sqrt(variance), least_noise)) if variance else ratios
    kept = without_wild(near, least_noise)
    if is_lopsided(ratios, kept):
        return Estimate.of(ratios)
    return Estimate.of(kept, set_aside=len(near) - len(kept))


def _least_noise(metric: str, criteria: Criteria) -> float:
    return LEAST_NOISE_SHARE * criteria.min_effect_pct[metric] / 100


def _change(
    metric: str,
    wary: Estimate,
    trusting: Estimate,
    criteria: Criteria,
    budget_pct: float | None,
) -> Change:
    sign, least_noise = worse_sign(metric), _least_noise(metric, criteria)
    to_alarm = wary.margin(FALSE_ALARM_RATE / criteria.tests, criteria.max_rounds, least_noise)
    to_rule_out = trusting.margin(MISS_RATE, criteria.max_rounds, least_noise)
    allowed_pct = budget_pct or 0.0
    null_pct = sign * allowed_pct
    mean = _percent(wary.mean)
    # The interval lets go of the null only on the stricter evidence that an alarm takes.
    low = min(_percent(wary.mean - to_rule_out), max(null_pct, _percent(wary.mean - to_alarm)))
    high = max(_percent(wary.mean + to_rule_out), min(null_pct, _percent(wary.mean + to_alarm)))
    least, most = sorted((sign * low - allowed_pct, sign * high - allowed_pct))
    worsening, min_effect_pct = sign * mean - allowed_pct, criteria.min_effect_pct[metric]
    rule = _outcome if budget_pct is None else _budget_outcome
    bounded = to_rule_out < math.inf
    return Change(
        change_pct=mean if mean < math.inf else None,
        low_pct=low if bounded and low < math.inf else None,
        high_pct=high if high < math.inf else None,
        outcome=rule(least, worsening, most, min_effect_pct),
    )


def _outcome(least: float, worsening: float, most: float, min_effect_pct: float) -> Outcome:
    if -min_effect_pct < least and most < min_effect_pct:
        return "unchanged"
    if least > 0 and worsening >= min_effect_pct / 2:
        return "regressed"
    if most < 0 and worsening <= -min_effect_pct / 2:
        return "improved"
    return "inconclusive"


def _budget_outcome(least: float, excess: float, most: float, min_effect_pct: float) -> Outcome:
    if least > 0:
        return "regressed"
    return "unchanged" if excess <= 0 and most < min_effect_pct else "inconclusive"


def _percent(log_ratio: float) -> float:
    return math.expm1(log_ratio) * 100 if log_ratio < 0.99 * UNBOUNDED else math.inf
