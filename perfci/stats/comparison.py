"""Two arms compared in every judged metric, with a decision on which trials count."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean, median
from typing import Self

from perfci.metrics import worse_sign
from perfci.stats.changes import Criteria, changes_of, percent
from perfci.stats.samples import UNBOUNDED, Contrast, Sample, Side
from perfci.wire.results import Change, Outcome, SlowLaunches

# Chance puts this many outliers in a row on one side once in 256 times. Each one on the other
# side takes four more, which keeps the chance for a whole run at about one in 200.
DECISIVE_COUNT = 8
OPPOSITE_WEIGHT = 4

# Outliers stay in while head has an excess of slow ones in more than one round of so many.
ROUNDS_PER_OUTLIER = 12
# Slow launches of base can only hide a gain, so it takes more of them.
LEAST_EXCESS_AT_BASE = 3


@dataclass(frozen=True, slots=True)
class Imbalance:
    """The rounds whose difference an outlier moved in one direction, against the others."""

    count: int
    opposite: int
    of_rounds: int
    # The median difference in those rounds, as a log ratio.
    size: float

    @classmethod
    def of(cls, sample: Sample, contrast: Contrast, direction: int) -> Self:
        differences, usual = sample.differences(contrast), sample.estimate(contrast).mean
        outliers = [
            differences[index]
            for index in sample.outliers()
            if sample.is_paired or any(index not in sample.inliers[arm] for arm in contrast)
        ]
        moved = [each for each in outliers if direction * (each - usual) > 0]
        size = median(moved) if moved else math.nan
        return cls(len(moved), len(outliers) - len(moved), len(differences), size)

    @property
    def excess(self) -> int:
        return self.count - self.opposite

    @property
    def is_beyond_chance(self) -> bool:
        return self.count >= DECISIVE_COUNT + OPPOSITE_WEIGHT * self.opposite


@dataclass(frozen=True, slots=True)
class ArmComparison:
    changes: dict[str, Change]
    samples: dict[str, Sample]
    slow_launches: dict[str, SlowLaunches]


def compare_arms(
    sides: Mapping[str, Side], contrast: Contrast, criteria: Criteria
) -> ArmComparison:
    """The samples hold all arms of `sides`, so that other contrasts rest on the same trials."""
    samples = {
        metric: sample
        for metric in criteria.min_effect_pct
        if (sample := screened_sample(sides, metric, contrast, criteria))
    }
    changes, slow_launches = changes_of(samples, contrast, criteria), {}
    for metric, change in changes.items():
        sample = samples[metric]
        if change.outcome == "regressed" or not sample.outliers():
            continue
        is_worse = worse_sign(metric) * fmean(sample.differences(contrast)) > 0
        direction = worse_sign(metric) if is_worse else -worse_sign(metric)
        imbalance = Imbalance.of(sample, contrast, direction)
        if not is_worse and (
            change.outcome == "improved" or imbalance.excess < LEAST_EXCESS_AT_BASE
        ):
            continue
        if not _outliers_count(metric, sample, contrast, imbalance, criteria):
            continue
        samples[metric] = sample.with_outliers()
        changes[metric] = changes_of({metric: samples[metric]}, contrast, criteria)[metric]
        if imbalance.is_beyond_chance:
            changes[metric] = _decided(changes[metric], "regressed" if is_worse else "improved")
        if is_worse and changes[metric].outcome == "regressed":
            slow_launches[metric] = SlowLaunches(
                count=imbalance.count,
                of_rounds=imbalance.of_rounds,
                change_pct=100 * math.expm1(min(imbalance.size, UNBOUNDED)),
            )
    return ArmComparison(changes, samples, slow_launches)


def screened_sample(
    sides: Mapping[str, Side], metric: str, contrast: Contrast, criteria: Criteria
) -> Sample | None:
    """Return a metric's sample without its outliers, or None if the arms share no round of it."""
    by_arm = {arm: side.get(metric, ()) for arm, side in sides.items()}
    sample = Sample.of(by_arm, criteria.offsets.get(metric, 0.0))
    if sample is None or not sample.has(contrast):
        return sample
    least_noise = criteria.least_noise(metric) / math.sqrt(2)
    return sample.without_outliers(contrast, least_noise)


def _outliers_count(
    metric: str, sample: Sample, contrast: Contrast, imbalance: Imbalance, criteria: Criteria
) -> bool:
    """Tell whether the outliers may be one side's fault, and move its mean enough to matter."""
    average_pct = abs(percent(fmean(sample.differences(contrast))))
    if imbalance.is_beyond_chance:
        return average_pct >= criteria.min_effect_pct[metric] / 2
    # A testbed whose own outliers are frequent needs twice the excess.
    is_common = (criteria.known_outlier_share(metric) or 0) * ROUNDS_PER_OUTLIER > 0.5
    is_lopsided = imbalance.excess * ROUNDS_PER_OUTLIER > imbalance.of_rounds * (1 + is_common)
    is_lopsided = is_lopsided and imbalance.count > 2 * imbalance.opposite
    return is_lopsided and average_pct >= criteria.min_effect_pct[metric]


def _decided(change: Change, outcome: Outcome) -> Change:
    """The sign test has ruled out the other direction, so the interval ends at zero or before."""
    if change.change_pct is not None and change.change_pct < 0:
        high_pct = min(change.high_pct or 0.0, 0.0)
        return change.model_copy(update={"outcome": outcome, "high_pct": high_pct})
    return change.model_copy(
        update={"outcome": outcome, "low_pct": max(change.low_pct or 0.0, 0.0)}
    )
