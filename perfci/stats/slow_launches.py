"""A sign test on the outliers. A machine makes them on both sides; a commit, on its own."""

import math
from dataclasses import dataclass
from statistics import median
from typing import Self

from perfci.stats.samples import Contrast, Sample

# Chance puts this many outliers in a row on one side once in 256 times. Each one on the other
# side takes four more, which keeps the chance for a whole run at about one in 200.
DECISIVE_COUNT = 8
OPPOSITE_WEIGHT = 4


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
