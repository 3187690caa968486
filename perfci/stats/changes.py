"""From a run's rounds to each metric's change, interval and outcome."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean

from perfci.metrics import metric_named, worse_sign
from perfci.stats.counts import count_margins
from perfci.stats.samples import UNBOUNDED, Contrast, Estimate, Sample
from perfci.stats.spending import FIRST_LOOK, USUAL_HORIZON, Spending, critical_value
from perfci.wire.results import Change, Outcome

# All the tests of a run share this rate. Estimating the noise, leaving out outliers and choosing
# whether to pair each add to it, and the sum stays under 1%.
FALSE_ALARM_RATE = 0.003
# The chance that an interval, at some look, wrongly rules out a loss. "Unchanged" needs every
# metric to agree, so it is not shared. Most is kept for late looks, which only noisy runs reach.
MISS_RATE = 0.06
# The same for a gain, which costs less to overlook, in a run that may reach the usual horizon.
MISSED_GAIN_RATE = 0.2
MISS_SPENDING_POWER = 2
# Known noise counts for these degrees of freedom. An alarm trusts it little, since history may
# understate it. That shows sooner with more metrics, so each metric adds two, up to the limit.
TRUST_TO_ALARM = 7
TRUST_TO_RULE_OUT = 40
# With known noise, most alpha is spent by the round where min_effect is so many standard errors.
STANDARD_ERRORS_AT_HORIZON = 5.0
# Known noise is dropped by a run that shows less than this share of its variance.
QUIETER_SHARE = 0.3
# Values that repeat exactly, such as rounded ones, still get this share of min_effect as noise.
LEAST_NOISE_SHARE = 0.1

UNKNOWN = Change(change_pct=None, low_pct=None, high_pct=None, outcome="inconclusive")
NO_CHANGE = Change(change_pct=0, low_pct=0, high_pct=0, outcome="unchanged")

# How far the furthest of a few metrics' means typically strays, in standard errors.
TYPICAL_STRAY = 1.1
# A run longer than this gets many chances to end at a moment when its means stray little.
ORDINARY_ROUNDS = 11


@dataclass(frozen=True, slots=True)
class Criteria:
    min_effect_pct: Mapping[str, float]
    max_rounds: int
    # How many differences share the false-alarm rate.
    tests: int
    # From history: one trial's relative standard deviation, and the share of outliers.
    known_noise_pct: Mapping[str, float] = field(default_factory=dict)
    known_outlier_pct: Mapping[str, float] = field(default_factory=dict)
    # See Scenario.offset_of.
    offsets: Mapping[str, float] = field(default_factory=dict)
    # Whether a server works while it is idle, so that its counts follow the clock.
    polls: bool = False

    def known_noise(self, metric: str) -> float | None:
        noise_pct = self.known_noise_pct.get(metric) or 0
        return noise_pct / 100 if 1e-6 < noise_pct < 1e6 else None

    def known_outlier_share(self, metric: str) -> float | None:
        outlier_pct = self.known_outlier_pct.get(metric)
        return outlier_pct / 100 if outlier_pct is not None and 0 <= outlier_pct <= 100 else None

    def least_noise(self, metric: str) -> float:
        """Return the least standard deviation of one round's difference."""
        return LEAST_NOISE_SHARE * self.min_effect_pct[metric] / 100


@dataclass(frozen=True, slots=True)
class Margins:
    """How far the truth may lie from an estimate, as log ratios."""

    to_alarm: float
    to_rule_out_loss: float
    to_rule_out_gain: float


def changes_of(
    samples: Mapping[str, Sample],
    contrast: Contrast,
    criteria: Criteria,
    *,
    budget_pct: float | None = None,
) -> dict[str, Change]:
    """Return the change of each judged metric that every arm of the contrast measured.

    With a budget, "regressed" means over it and "unchanged" within it.
    """
    estimates = {
        metric: samples[metric].estimate(contrast)
        for metric in criteria.min_effect_pct
        if metric in samples and samples[metric].has(contrast)
    }
    known = {
        metric: len(contrast) * noise**2
        for metric in estimates
        if (noise := criteria.known_noise(metric)) and not metric_named(metric).is_counted
    }
    # A machine that is noisier today than in its history shows it in every metric.
    excess = fmean([estimates[metric].variance / known[metric] for metric in known] or [1])
    changes = {}
    for metric, estimate in estimates.items():
        if metric_named(metric).is_exact and estimate.mean == estimate.variance == 0:
            changes[metric] = NO_CHANGE
            continue
        is_quieter = excess < QUIETER_SHARE and estimate.look > 4
        if steady := _steady_count_margins(metric, estimate, contrast, criteria):
            margins = steady
        elif metric in known and not is_quieter:
            margins = _known_margins(metric, estimate, criteria, known, excess)
        else:
            margins = _own_margins(metric, estimate, criteria)
        if _could_all_be_outliers(metric, estimate.look, criteria):
            margins = replace(margins, to_alarm=math.inf)
        changes[metric] = _change(metric, estimate.mean, margins, criteria, budget_pct)
    return changes


def alarm_spending(criteria: Criteria) -> Spending:
    """Share the false-alarm rate among the tests, by Bonferroni's method."""
    return Spending(FALSE_ALARM_RATE / criteria.tests, 1, criteria.max_rounds)


def miss_spendings(max_rounds: int, horizon: int = USUAL_HORIZON) -> tuple[Spending, Spending]:
    """Return how the chances are spent of wrongly ruling out a loss, and a gain."""
    gain_rate = max(MISSED_GAIN_RATE * min(max_rounds, horizon) / USUAL_HORIZON, MISS_RATE)
    loss = Spending(MISS_RATE, MISS_SPENDING_POWER, max_rounds, horizon)
    return loss, replace(loss, alpha=gain_rate)


def percent(log_ratio: float) -> float:
    return math.expm1(log_ratio) * 100 if log_ratio < 0.99 * UNBOUNDED else math.inf


def _steady_count_margins(
    metric: str, estimate: Estimate, contrast: Contrast, criteria: Criteria
) -> Margins | None:
    if criteria.polls or not metric_named(metric).is_counted:
        return None
    alpha = alarm_spending(criteria).alpha
    found = count_margins(estimate, len(contrast), criteria.known_noise(metric), alpha)
    return Margins(found[0], found[1], found[1]) if found else None


def _own_margins(metric: str, estimate: Estimate, criteria: Criteria) -> Margins:
    spendings = (alarm_spending(criteria), *miss_spendings(criteria.max_rounds))
    return Margins(*(estimate.margin(each, criteria.least_noise(metric)) for each in spendings))


def _known_margins(
    metric: str, estimate: Estimate, criteria: Criteria, known: Mapping[str, float], excess: float
) -> Margins:
    """`known` holds variances, and `excess` is how many times those the run itself shows."""
    variance, least_noise = known[metric], criteria.least_noise(metric)
    # The horizon depends on nothing that the run sees, so the error rates hold.
    min_effect = criteria.min_effect_pct[metric] / 100
    root = min(STANDARD_ERRORS_AT_HORIZON * math.sqrt(variance) / min_effect, USUAL_HORIZON)
    horizon = min(max(round(root**2), FIRST_LOOK), USUAL_HORIZON)
    # The measured excess is itself noisy, so an alarm allows for more of it: its 1.5th power.
    trust = min(2 * len(known), TRUST_TO_ALARM)
    wary = estimate.pooled_with(variance * max(1, excess) ** 1.5, trust)
    trusting = estimate.pooled_with(variance * max(1, excess / 1.5), TRUST_TO_RULE_OUT)
    to_alarm, for_loss, for_gain = (
        replace(each, horizon=horizon, first_look=FIRST_LOOK - 1)
        for each in (alarm_spending(criteria), *miss_spendings(criteria.max_rounds, horizon))
    )
    return Margins(
        wary.margin(to_alarm, least_noise),
        trusting.margin(for_loss, least_noise),
        trusting.margin(for_gain, least_noise),
    )


def _could_all_be_outliers(metric: str, rounds: int, criteria: Criteria) -> bool:
    """Tell whether chance might give one side an outlier in every round, and the other none."""
    share = criteria.known_outlier_share(metric) or 0.0
    return (share * (1 - share)) ** rounds > FALSE_ALARM_RATE


def _change(
    metric: str, mean: float, margins: Margins, criteria: Criteria, budget_pct: float | None
) -> Change:
    sign, allowed_pct = worse_sign(metric), budget_pct or 0.0
    null_pct, mean_pct = sign * allowed_pct, percent(mean)
    below, above = margins.to_rule_out_gain, margins.to_rule_out_loss
    if sign < 0:
        below, above = above, below
    # Widen the interval to include the null, unless the alarm's threshold excludes it too.
    low = min(percent(mean - below), max(null_pct, percent(mean - margins.to_alarm)))
    high = max(percent(mean + above), min(null_pct, percent(mean + margins.to_alarm)))
    least, most = sorted((sign * low - allowed_pct, sign * high - allowed_pct))
    worsening, min_effect_pct = sign * mean_pct - allowed_pct, criteria.min_effect_pct[metric]
    rule = _outcome if budget_pct is None else _budget_outcome
    return Change(
        change_pct=mean_pct if mean_pct < math.inf else None,
        low_pct=low if below < math.inf and low < math.inf else None,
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


def resolvable_pct(noise_pct: float, rounds: int, max_rounds: int = 30) -> float:
    """Return the min_effect_pct at which a run with no change takes about `rounds` (3 or more)."""
    to_rule_out_loss, _ = miss_spendings(max(max_rounds, rounds))
    reach = critical_value(to_rule_out_loss, rounds, 2 * (rounds - 1))
    stray = TYPICAL_STRAY * min(1.0, math.sqrt(ORDINARY_ROUNDS / rounds))
    return (reach + stray) * noise_pct * math.sqrt(2 / rounds)


def expected_rounds(noise_pct: float, min_effect_pct: float, max_rounds: int = 30) -> int:
    """Estimate how many rounds a comparison takes when nothing changed."""
    enough = (
        rounds
        for rounds in range(FIRST_LOOK, max_rounds)
        if resolvable_pct(noise_pct, rounds, max_rounds) <= min_effect_pct
    )
    return next(enough, max_rounds)
