"""What one series says: its change points, what to suspect, and how noisy a trial is."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median
from typing import Literal

from perfci.analysis.levels import LEAST_SHARE_OF_EFFECT, Levels, Points, finite_rounds
from perfci.metrics import Metric
from perfci.stats.changepoints import ChangePoint, find_change_points
from perfci.stats.failed_requests import ERROR_RATE
from perfci.stats.shifts import EARLY_POINTS, NEARBY_POINTS, find_shifts

Direction = Literal["worse", "better"]

_PURSUED_SHARE_OF_CORE = 0.75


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
    # The share of trials that are outliers; known when the noise is.
    outlier_pct: float | None = None


def review_series(
    points: Points,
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
    levels = Levels.of(points, metric, min_effect_pct, is_overhead, offset)
    if len(levels.rounds) < 2:
        return Review((), (), None)
    # An overhead is sized as the subject's percentage of its reference.
    origin = 100 if is_overhead else offset
    sign = -1 if is_overhead and not metric.higher_is_worse else 1
    medians = [
        origin + sign * median(each) if each else None for each in map(finite_rounds, points)
    ]
    change_points = tuple(
        ChangePoint(change.index, sign * (change.before - origin), sign * (change.after - origin))
        for change in find_change_points(medians)
    )
    is_relative = not is_overhead and metric.name != ERROR_RATE
    noise_pct = levels.trial_noise() if is_relative else None
    outlier_pct = levels.outlier_pct(noise_pct) if noise_pct else None
    suspicions = _suspicions(levels, arrived) or _steps_among_first_points(levels)
    return Review(change_points, suspicions, noise_pct, outlier_pct)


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


def _suspicions(levels: Levels, arrived: int | None) -> tuple[Suspicion, ...]:
    kept = [
        place
        for place, index in enumerate(levels.indices)
        if index == arrived or not _is_outlier(levels, place)
    ]
    least_size = LEAST_SHARE_OF_EFFECT * levels.min_effect
    shifts = find_shifts(levels.medians[kept], levels.noise[kept], least_size)
    suspicions = []
    for number, shift in enumerate(shifts):
        good, bad, last_old, first_new = (kept[each] for each in (*shift.bounds, *shift.core))
        start = kept[shifts[number - 1].core[1]] if number else 0
        end = (
            kept[shifts[number + 1].core[0]] + 1 if number + 1 < len(shifts) else len(levels.rounds)
        )
        start = min(max(start, last_old - NEARBY_POINTS), last_old)
        end = max(min(end, first_new + NEARBY_POINTS), first_new + 1)
        if levels.strays_as_usual(first_new, end, median(levels.medians[start : last_old + 1])):
            continue
        suspicions.append(
            Suspicion(
                good=levels.indices[good],
                bad=levels.indices[bad],
                direction="worse" if shift.rises else "better",
                kind="creep" if shift.gradual else "step",
                core=(levels.indices[last_old], levels.indices[first_new]),
            )
        )
    return tuple(suspicions)


def _steps_among_first_points(levels: Levels) -> tuple[Suspicion, ...]:
    """A point whose rounds are all worse than every earlier trial, and the return from it."""
    if len(levels.rounds) > EARLY_POINTS:
        return ()

    def step_to(place: int, direction: Direction) -> Suspicion:
        good, bad = levels.indices[place - 1], levels.indices[place]
        return Suspicion(good, bad, direction, "step", (good, bad))

    medians = levels.medians
    for place, rounds in enumerate(levels.rounds[1:], 1):
        stands_apart = len(rounds) > 1 and min(rounds) > max(map(max, levels.rounds[:place]))
        if stands_apart and medians[place] - median(medians[:place]) >= levels.min_effect:
            returns = [
                step_to(later, "better")
                for later in range(place + 1, len(medians))
                if medians[place] - medians[later] >= levels.min_effect
            ]
            return (step_to(place, "worse"), *returns[:1])
    return ()


def _is_outlier(levels: Levels, place: int) -> bool:
    """Whether a point stands far from both neighbours, without several rounds that agree on it.

    The last two never are: a step is suspected at once, and so is its revert.
    """
    if not 0 < place < len(levels.rounds) - 2:
        return False
    low, high = sorted((levels.medians[place - 1], levels.medians[place + 1]))
    low, high = low - 3 * levels.noise[place], high + 3 * levels.noise[place]
    values = levels.rounds[place]
    rounds_agree = len(values) > 1 and (min(values) > high or max(values) < low)
    return not (low <= levels.medians[place] <= high or rounds_agree)
