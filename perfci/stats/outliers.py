"""Outliers: values far from the shortest half of a sample (Rousseeuw's shorth).

The median and its absolute deviation give way sooner when a third of the values lie to one side.
"""

from collections.abc import Mapping, Sequence
from statistics import median

FEWEST_TO_TELL_OUTLIERS = 4
# The shortest half of normal noise is this many standard deviations long.
DEVIATIONS_IN_HALF = 1.349
# A value is an outlier from this many standard deviations on. Few values tell their standard
# deviation poorly, so the allowance, divided by their number, is added.
OUTLIER_DEVIATIONS = 3.0
SMALL_SAMPLE_ALLOWANCE = 25


def inliers_by_arm(logs: Mapping[str, Sequence[float]], least_noise: float) -> dict[str, list[int]]:
    """Return each arm's rounds without its outliers. `least_noise` is that of one trial.

    All arms get one reach: a wider one for either would keep its slow trials, and so slow it.
    """
    centres, noises = zip(*map(centre_and_noise, logs.values()), strict=True)
    count = sum(map(len, logs.values()))
    reach = _reach(max(*noises, least_noise), count)
    # What is usual for another arm is no outlier: the arms may share two modes.
    return {
        arm: [
            index
            for index, value in enumerate(values)
            if any(abs(value - centre) <= reach for centre in centres)
        ]
        for arm, values in logs.items()
    }


def inlier_rounds(differences: Sequence[float], least_noise: float) -> list[int]:
    """Return the rounds whose difference is no outlier."""
    centre, noise = centre_and_noise(differences)
    reach = _reach(max(noise, least_noise), len(differences))
    # A difference near zero is never an outlier.
    return [
        index
        for index, difference in enumerate(differences)
        if min(abs(difference - centre), abs(difference)) <= reach
    ]


def centre_and_noise(values: Sequence[float]) -> tuple[float, float]:
    """Return the median of the shortest half, and the noise that its length implies."""
    ordered = sorted(values)
    # Just over half, so that a bare majority cannot outvote the rest.
    size = min((len(ordered) + 3) // 2, len(ordered))
    lengths = [last - first for first, last in zip(ordered, ordered[size - 1 :], strict=False)]
    start = lengths.index(min(lengths))
    return median(ordered[start : start + size]), lengths[start] / DEVIATIONS_IN_HALF


def _reach(noise: float, count: int) -> float:
    return noise * (OUTLIER_DEVIATIONS + SMALL_SAMPLE_ALLOWANCE / count)
