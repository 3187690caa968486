"""What one series says: its change points, what to suspect, and how noisy a trial is."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Literal

import numpy as np

from perfci.metrics import Metric
from perfci.stats.changepoints import ChangePoint, find_change_points
from perfci.stats.shifts import Values, find_shifts

__all__ = ["ChangePoint", "Direction", "Review", "Suspicion", "is_pursued", "review_series"]

Direction = Literal["worse", "better"]

# An estimate scatters, so a shift a little under min_effect_pct is worth a look.
_LEAST_SHARE_OF_EFFECT = 0.75
# Noise is taken from this many points at a time, since testbeds and code change.
_NOISE_POINTS = 60
# Until history knows better, the expected noise counts for this many points.
_EXPECTED_NOISE_WEIGHT = 3
# Among so few differences most may be steps, so one this many times the expected noise is one.
_YOUNG_DIFFERENCES, _YOUNG_STEP = 12, 4
_DIFFERENCES_TO_KNOW_NOISE = 30
_PURSUED_SHARE_OF_CORE = 0.75
# Beyond this a value counts as infinite, since its median with another could be.
_LARGEST = 1e300
# Of normal noise: its standard deviation over its median size.
_DEVIATIONS_PER_MEDIAN = 1.4826


@dataclass(frozen=True)
class Suspicion:
    """Something changed after the point `good`, and by the point `bad`: compare those two.

    `good` is the earlier point whichever the direction. They need not be neighbours.
    """

    good: int
    bad: int
    direction: Direction
    kind: Literal["step", "creep"]
    # The part of the range that probably holds the change.
    core: tuple[int, int]


@dataclass(frozen=True)
class Review:
    # For charts, in the series' own unit.
    change_points: tuple[ChangePoint, ...]
    # All that the series supports now, oldest first; `is_pursued` tells the new from the old.
    suspicions: tuple[Suspicion, ...]
    # One trial's relative standard deviation; None until history knows it, and for an overhead.
    noise_pct: float | None


def review_series(
    points: Sequence[Sequence[float | None]],
    metric: Metric,
    min_effect_pct: float,
    *,
    is_overhead: bool = False,
    arrived: int | None = None,
    offset: float = 0.0,
) -> Review:
    """Review a series: for each commit in order, the value of each of its rounds.

    Call it whenever a point arrives, wherever in the order it falls, and name that point as
    `arrived`: it is then suspected even if it is a lone trial that its successors contradict.
    Indices are positions in `points`; one with no finite value is skipped. An overhead is in
    percent, positive when the subject is worse, and `metric` is the one that it is an overhead of.
    `offset` is the scenario's `offset_of` the metric; an overhead has it in its values already.
    """
    finite = ([v for v in point if v is not None and abs(v) < _LARGEST] for point in points)
    rounds = {index: values for index, values in enumerate(finite) if values}
    if not rounds:
        return Review((), (), None)
    # An overhead becomes the subject as a percentage of its reference, so that sizes are relative.
    origin = 100 if is_overhead else offset
    sign = -1 if is_overhead and not metric.higher_is_worse else 1
    medians = [
        origin + sign * median(rounds[i]) if i in rounds else None for i in range(len(points))
    ]
    change_points = tuple(
        ChangePoint(change.index, sign * (change.before - origin), sign * (change.after - origin))
        for change in find_change_points(medians)
    )
    if metric.name == "error_rate_pct" and not is_overhead:
        # Its usual value is zero, of which no change is a percentage.
        origin = 1
    logs = {
        index: [100 * math.log(max(origin + sign * value, 1e-9)) for value in values]
        for index, values in rounds.items()
    }
    suspicions = _suspicions(logs, metric, 100 * math.log1p(min_effect_pct / 100), arrived)
    is_relative = not is_overhead and metric.name != "error_rate_pct"
    noise_pct = _trial_noise(list(logs.values())) if is_relative else None
    return Review(change_points, suspicions, noise_pct)


def is_pursued(suspicion: Suspicion, pursued: Iterable[tuple[int, int, Direction]]) -> bool:
    """Whether an earlier investigation, whatever it found, answers this suspicion.

    `pursued` holds each one's good, bad and direction, as positions in today's series. One of
    them must span most of the core, so a creep that has grown by a third is pursued again.
    """
    first, last = suspicion.core
    return any(
        min(bad, last) - max(good, first) >= _PURSUED_SHARE_OF_CORE * (last - first)
        for good, bad, direction in pursued
        if direction == suspicion.direction
    )


def _suspicions(
    logs: dict[int, list[float]], metric: Metric, min_effect: float, arrived: int | None
) -> tuple[Suspicion, ...]:
    if len(logs) < 2:
        return ()
    rounds = list(logs.values())
    levels = np.array([median(values) for values in rounds])
    noise = _point_noise(levels, rounds, min_effect)
    wild = _is_wild(levels, rounds, noise)
    kept = [not is_wild or index == arrived for index, is_wild in zip(logs, wild, strict=True)]
    places = [index for index, is_kept in zip(logs, kept, strict=True) if is_kept]
    return tuple(
        Suspicion(
            good=places[shift.bounds[0]],
            bad=places[shift.bounds[1]],
            direction="worse" if shift.rises == metric.higher_is_worse else "better",
            kind="creep" if shift.gradual else "step",
            core=(places[shift.core[0]], places[shift.core[1]]),
        )
        for shift in find_shifts(levels[kept], noise[kept], _LEAST_SHARE_OF_EFFECT * min_effect)
    )


def _is_wild(levels: Values, rounds: list[list[float]], noise: Values) -> list[bool]:
    """Which points stand far from both neighbours, without several rounds that agree on it.

    The last two never are: a step is suspected at once, and so is its revert.
    """
    wild = [False] * len(levels)
    for index in range(1, len(levels) - 2):
        low, high = sorted((levels[index - 1], levels[index + 1]))
        low, high = low - 3 * noise[index], high + 3 * noise[index]
        values = rounds[index]
        agree = len(values) > 1 and (min(values) > high or max(values) < low)
        wild[index] = not (low <= levels[index] <= high or agree)
    return wild


def _point_noise(levels: Values, rounds: list[list[float]], min_effect: float) -> Values:
    """Each point's standard deviation, overstated as far as it is uncertain."""
    # Rounds tell it before history can; with one round, min_effect_pct implies it.
    within = _scatter(np.append(_round_differences(rounds), min_effect / 2))
    expected = within / math.sqrt(median(map(len, rounds)))
    differences = np.diff(levels) / math.sqrt(2)
    if len(differences) < _YOUNG_DIFFERENCES:
        differences = differences[np.abs(differences) <= _YOUNG_STEP * expected]
    blocks = np.array_split(differences, max(1, len(differences) // _NOISE_POINTS))
    scatters = [_scatter(np.append(block, [expected] * _EXPECTED_NOISE_WEIGHT)) for block in blocks]
    middles = (np.arange(len(blocks)) + 0.5) * len(levels) / len(blocks)
    doubt = 1 + 2 / (len(blocks[0]) + _EXPECTED_NOISE_WEIGHT)
    noise = np.interp(np.arange(len(levels)), middles, scatters)
    return np.maximum(doubt * noise, min_effect / 20 + 1e-6)


def _trial_noise(rounds: list[list[float]]) -> float | None:
    """From rounds of one commit if there are enough; else from commits, which can only add."""
    recent = rounds[-_NOISE_POINTS:]
    between_commits = np.diff([values[0] for values in recent]) / math.sqrt(2)
    for differences in (_round_differences(recent), between_commits):
        if len(differences) >= _DIFFERENCES_TO_KNOW_NOISE:
            return _scatter(differences) or None
    return None


def _round_differences(rounds: list[list[float]]) -> Values:
    return np.array([(b - a) / math.sqrt(2) for values in rounds for a, b in pairwise(values)])


def _scatter(deviations: Values) -> float:
    """A standard deviation about zero that leaves out wild values and steps."""
    sizes = np.abs(deviations)
    squares = np.sort(sizes[sizes <= 3.5 * _DEVIATIONS_PER_MEDIAN * np.median(sizes)]) ** 2
    # Among few values, a step that passed the first test would still hide itself.
    if len(squares) > _EXPECTED_NOISE_WEIGHT and squares[-1] > 3**2 * squares[:-1].mean():
        squares = squares[:-1]
    return math.sqrt(squares.mean())
