"""Outliers: values far from the shortest half of a sample (Rousseeuw's shorth).

The median and its absolute deviation give way sooner when a third of the values lie to one side.
"""

from collections.abc import Mapping, Sequence
from statistics import median

FEWEST_TO_TELL_OUTLIERS = 4
# The shortest half of normal noise is this many standard deviations long.
DEVIATIONS_IN_HALF = 1.349
# In standard deviations. The allowance, divided by the number of values, is added for a standard
# deviation that only these values tell.
OUTLIER_DEVIATIONS = 3.0
SMALL_SAMPLE_ALLOWANCE = 25
# With known noise, which needs no such allowance.
KNOWN_OUTLIER_DEVIATIONS = 4.5


def inliers_by_arm(
    logs: Mapping[str, Sequence[float]], least_noise: float, known_noise: float | None
) -> dict[str, list[int]]:
    """Each arm's rounds without its outliers. Noises are standard deviations of one trial.

    All arms get one reach: a wider one for either would keep its slow trials, and so slow it.
    """
    centres, noises = zip(*map(centre_and_noise, logs.values()), strict=True)
    count = sum(map(len, logs.values()))
    reach = _reach(max(*noises, least_noise), count, known_noise)
    # What is usual for another arm is no outlier: the arms may share two modes.
    return {
        arm: [
            index
            for index, value in enumerate(values)
            if any(abs(value - centre) <= reach for centre in centres)
        ]
        for arm, values in logs.items()
    }


def inlier_rounds(
    differences: Sequence[float], least_noise: float, known_noise: float | None
) -> list[int]:
    """The rounds whose difference is no outlier. Noises are those of one round's difference."""
    centre, noise = centre_and_noise(differences)
    reach = _reach(max(noise, least_noise), len(differences), known_noise)
    # A difference near zero is never an outlier.
    return [
        index
        for index, difference in enumerate(differences)
        if min(abs(difference - centre), abs(difference)) <= reach
    ]


def centre_and_noise(values: Sequence[float]) -> tuple[float, float]:
    """The median of the shortest half, and the standard deviation that its length implies."""
    ordered = sorted(values)
    # Just over half, so that a bare majority cannot outvote the rest.
    size = min((len(ordered) + 3) // 2, len(ordered))
    lengths = [last - first for first, last in zip(ordered, ordered[size - 1 :], strict=False)]
    start = lengths.index(min(lengths))
    return median(ordered[start : start + size]), lengths[start] / DEVIATIONS_IN_HALF


def _reach(noise: float, count: int, known_noise: float | None) -> float:
    reach = noise * (OUTLIER_DEVIATIONS + SMALL_SAMPLE_ALLOWANCE / count)
    if known_noise is None:
        return reach
    return min(reach, KNOWN_OUTLIER_DEVIATIONS * max(known_noise, noise))
