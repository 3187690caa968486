"""What one series says. Charts, suspicions, extra rounds, budgets and imports all ask here."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from statistics import median
from typing import Literal

from perfci.metrics import Metric
from perfci.stats.history.change_points import change_cuts, lasting
from perfci.stats.history.model import LEAST_EVIDENCE, WINDOW, SeriesModel
from perfci.stats.history.shifts import Shift, shifts_of

# Estimates scatter, so a change is examined once it reaches this share of the least that matters.
WORTH_A_LOOK = 0.75
MAX_AUTO_ROUNDS = 5
# A point is in doubt from this many standard errors above the level before it.
DOUBT_ERRORS = 1.9


@dataclass(frozen=True)
class Movement:
    """The level moved after the commit `good` and by the commit `bad`, whichever the direction."""

    good: int
    bad: int
    # The part of that range that probably holds the change.
    core: tuple[int, int]
    kind: Literal["step", "creep"]
    # In the series' own unit.
    before: float
    after: float
    # Negative for a gain.
    worsening_pct: float

    def is_covered_by(self, ranges: Iterable[tuple[int, int]]) -> bool:
        """Tell whether a range spans most of the core. A creep outgrows its first search."""
        first, last = self.core
        return any(
            min(bad, last) - max(good, first) >= 0.75 * (last - first) for good, bad in ranges
        )


def resolution_pct(noise_pct: float, min_effect_pct: float, max_rounds: int) -> float:
    """Return the least change that is worth pursuing, given one trial's noise.

    A comparison resolves twice the noise in about ten rounds, and may plan on half of max_rounds.
    """
    return max(min_effect_pct, round(2 * noise_pct / math.sqrt(max(max_rounds / 20, 1)), 1))


@dataclass(frozen=True)
class SeriesHistory:
    """A series and its model. Commits are given by their positions on the branch.

    If no commit has a value, `commits` is empty and nothing else may be read.
    """

    # Each commit's rounds, oldest first. An overhead is in percent, positive when it is worse.
    rounds: Mapping[int, Sequence[float | None]]
    # For an overhead, the metric that it is an overhead of.
    metric: Metric
    min_effect_pct: float
    max_rounds: int = 30
    is_overhead: bool = False
    # The scenario's `offset_of` the metric. An overhead has it in its values already.
    offset: float = 0.0
    # How many workloads one launch serves. They share the chance of a needless run.
    workloads: int = 1

    @cached_property
    def commits(self) -> list[int]:
        """The commits that have a value. The model has one point for each."""
        return list(self._trials)

    @property
    def change_points(self) -> list[int]:
        """The first commit after each step that a chart marks."""
        return [self.commits[cut] for cut in change_cuts(self._fit)] if self._fit.cuts else []

    @property
    def known_noise_pct(self) -> float | None:
        """One trial's relative standard deviation, or None while too few points show it."""
        differences = sum(len(each) - 1 for each in self._fit.points) if self._has_repeats else 0
        is_known = max(differences, len(self.commits) - 1) >= WINDOW // 2
        is_relative = not (self.is_overhead or self.metric.in_points)
        return self.noise_pct if is_known and is_relative and self.noise_pct > 1e-6 else None

    @property
    def outlier_pct(self) -> float | None:
        return 100 * float(self._fit.outlier_share[-1]) if self.known_noise_pct else None

    @cached_property
    def resolution_pct(self) -> float:
        """The least change that this testbed resolves, or min_effect_pct if that is more."""
        if self.metric.in_points:
            return self.min_effect_pct
        return resolution_pct(self.noise_pct, self.min_effect_pct, self.max_rounds)

    @cached_property
    def levels(self) -> dict[int, float]:
        """The level of each commit, in the series' own unit."""
        levels: dict[int, float] = {}
        for start, end in pairwise(self._model.edges):
            level = self._plain(self._fit.level(start, end)[0])
            levels |= dict.fromkeys(self.commits[start:end], level)
        return levels

    def movements(self, arrived: int | None = None) -> list[Movement]:
        """Return every shift that is worth a look, oldest first, even if it rests on one point.

        A lone trial between good ones is an outlier, unless its commit has just `arrived`.
        """
        model = self._model if arrived in (None, self.commits[-1]) else self._pruned(arrived)
        shifts = shifts_of(model, self._least_size)
        return [self._movement(each, each.bounds) for each in shifts]

    def lasting_worsenings(self) -> list[tuple[Movement, int | None]]:
        """Return the plain slowdowns, each with the commit at which it recovered, if it has."""
        model = lasting(self._fit)
        levels = [(start, model.level(start, end)[0]) for start, end in pairwise(model.edges)]
        least, found = 100 * math.log1p(self.min_effect_pct / 100), []
        for shift in shifts_of(model, least):
            back = shift.before + max(shift.size / 4, least / 2)
            returns = (self.commits[at] for at, level in levels if at >= shift.end and level < back)
            ends = shift.core if shift.is_gradual else (shift.cut - 1, shift.cut)
            if shift.size > 0:
                found.append((self._movement(shift, ends), next(returns, None)))
        return found

    def remainder_of(self, movement: Movement) -> Movement | None:
        """Return the slowdown up to the newest commit, if every level since has stayed worse."""
        least = min(self._scaled(level) for at, level in self.levels.items() if at >= movement.bad)
        left_pct = self._worsening_pct(least - self._scaled(movement.before))
        is_left = left_pct >= self.resolution_pct
        return replace(movement, bad=self.commits[-1], worsening_pct=left_pct) if is_left else None

    def is_worse_between(self, first: int, last: int) -> bool:
        """Tell whether the level rose by enough for a look, among the commits of that range."""
        within = [self._scaled(level) for at, level in self.levels.items() if first <= at <= last]
        return bool(within) and within[-1] - within[0] >= self._least_size

    def count_between(self, first: int, last: int) -> int:
        return bisect_right(self.commits, last) - bisect_left(self.commits, first)

    def errors_over(self, limit: float) -> float:
        """Return by how many standard errors the newest level is worse than a limit.

        The error is at least half of one trial's noise, since no comparison could confirm less.
        """
        level, error = self._fit.level(*self._model.edges[-2:])
        return (level - self._scaled(limit)) / max(error, self.noise_pct / 2)

    def wants_another_round(self, commit: int) -> bool:
        """Tell whether a point is in doubt: as the baseline, or as one that looks worse."""
        trials = self._trials.get(commit, [])
        if not 0 < len(trials) < MAX_AUTO_ROUNDS:
            return False
        if commit == self.commits[0]:
            # One slow launch here would hide a step at the next commit.
            differ = max(trials) - min(trials) > self.min_effect_pct
            is_timing = not (self.metric.in_points or self.metric.is_counted)
            return is_timing and len(trials) < (3 if differ else 2)
        if commit != self.commits[-1]:
            earlier = {at: each for at, each in self.rounds.items() if at <= commit}
            return replace(self, rounds=earlier).wants_another_round(commit)
        model, last = self._model, len(self.commits) - 1
        if last in model.cuts and len(trials) > 1:
            return False
        start = max(edge for edge in model.edges if edge < last)
        errors = math.sqrt(DOUBT_ERRORS**2 + 2 * math.log(self.workloads))
        reach = max(self._least_size, errors * float(model.errors[last]))
        return median(trials) - model.level(start, last)[0] >= reach

    @cached_property
    def _trials(self) -> dict[int, list[float]]:
        scaled = {
            commit: [
                self._scaled(each) for each in values if each is not None and abs(each) < 1e300
            ]
            for commit, values in self.rounds.items()
        }
        return {commit: trials for commit, trials in scaled.items() if trials}

    @cached_property
    def _fit(self) -> SeriesModel:
        # Until the series tells its noise, it is taken for the most that min_effect_pct allows.
        expected_noise = self.min_effect_pct / 2
        points = list(self._trials.values())
        return SeriesModel.fit(points, LEAST_EVIDENCE / 2, expected_noise / 4, expected_noise)

    @cached_property
    def _model(self) -> SeriesModel:
        return self._pruned(None)

    def _pruned(self, arrived: int | None) -> SeriesModel:
        fit = self._fit

        def is_outlier(at: int) -> bool:
            # The last but one may be a bad commit whose revert has only just been measured.
            if at + 2 >= len(self.commits) or self.commits[at] == arrived:
                return False
            before, own, after = fit.medians[at - 1 : at + 2]
            return len(fit.points[at]) == 1 and bool((own - before) * (own - after) > 0)

        def strength(start: int, cut: int, end: int) -> float:
            # The first points offer chance fewer places, and each workload offers as many again.
            places = min(cut / 20, 1) * self.workloads
            return fit.evidence(start, cut, end) / (LEAST_EVIDENCE + math.log(places))

        levels = pairwise(fit.edges[1:])
        cuts = [start for start, end in levels if end > start + 1 or not is_outlier(start)]
        return replace(fit, cuts=cuts).pruned(strength)

    @property
    def _has_repeats(self) -> bool:
        """Repeats show the noise only if most points have them. Otherwise only outliers do."""
        return bool(median(self._fit.weights[-WINDOW:].tolist()) >= 2)

    @property
    def noise_pct(self) -> float:
        """One trial's standard deviation at the newest point, even if few points show it."""
        return self._fit.repeat_noise if self._has_repeats else float(self._fit.noise[-1])

    @property
    def _least_size(self) -> float:
        return WORTH_A_LOOK * 100 * math.log1p(self.resolution_pct / 100)

    def _movement(self, shift: Shift, ends: tuple[int, int]) -> Movement:
        at = self.commits
        return Movement(
            good=at[ends[0]],
            bad=at[ends[1]],
            core=(at[shift.core[0]], at[shift.core[1]]),
            kind="creep" if shift.is_gradual else "step",
            before=self._plain(shift.before),
            after=self._plain(shift.after),
            worsening_pct=self._worsening_pct(shift.size),
        )

    def _worsening_pct(self, size: float) -> float:
        return self._sign * 100 * math.expm1(min(self._sign * size / 100, 700))

    @property
    def _sign(self) -> int:
        return 1 if self.metric.higher_is_worse else -1

    @property
    def _origin(self) -> float:
        """What is added to a value, so that percentages of it make sense even at zero."""
        return 100 if self.is_overhead else 1 if self.metric.in_points else self.offset

    def _scaled(self, value: float) -> float:
        """Return 100 times the logarithm, signed so that higher is worse."""
        own = self._sign * value if self.is_overhead else value
        return self._sign * 100 * math.log(max(own + self._origin, 1e-9))

    def _plain(self, scaled: float) -> float:
        own = math.exp(self._sign * scaled / 100) - self._origin
        return self._sign * own if self.is_overhead else own
