"""A metric's values as trials give them, and their logarithms."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import median

# One trial's value of a metric; None, NaN or a negative number where it was not measured.
Reading = float | None
# One arm: each metric's value in each round.
Side = Mapping[str, Sequence[Reading]]

# Stands for the log ratio against a zero or an infinity.
UNBOUNDED = math.log(1e6)


def measured_rounds(by_arm: Iterable[Sequence[Reading]]) -> list[int]:
    """The rounds in which every arm has a value."""
    return [
        index
        for index, readings in enumerate(zip(*by_arm, strict=False))
        if all(map(is_measured, readings)) and not all(each == math.inf for each in readings)
    ]


def is_measured(reading: Reading) -> bool:
    return reading is not None and reading >= 0


def is_bounded(value: float) -> bool:
    return 0 < value < math.inf


def logarithms(by_arm: Mapping[str, Sequence[float]]) -> dict[str, list[float]]:
    """A zero or an infinity is put far below or above the other values."""
    bounded = [math.log(v) for values in by_arm.values() for v in values if is_bounded(v)]
    middle = median(bounded) if bounded else 0.0

    def logarithm(value: float) -> float:
        if is_bounded(value):
            return math.log(value)
        return middle + UNBOUNDED if value else middle - UNBOUNDED

    return {arm: [logarithm(value) for value in values] for arm, values in by_arm.items()}
