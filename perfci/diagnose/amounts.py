"""Sums by key, and whether two counts of samples differ by more than chance."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

K = TypeVar("K")


def totals(pairs: Iterable[tuple[K, float]]) -> dict[K, float]:
    sums: defaultdict[K, float] = defaultdict(float)
    for key, amount in pairs:
        sums[key] += amount
    return dict(sums)


def largest(amounts: Mapping[K, float]) -> K:
    return max(amounts, key=amounts.__getitem__)


def z_score(base: float, head: float, ratio: float) -> float:
    """Return by how many standard deviations head exceeds `ratio` times base, as Poisson counts."""
    expected_base = (base + head) / (1 + ratio)
    pairs = ((base, expected_base), (head, expected_base * ratio))
    deviance = 2 * sum(seen * math.log(seen / expected) for seen, expected in pairs if seen > 0)
    return math.copysign(math.sqrt(max(0.0, deviance)), head - ratio * base)
