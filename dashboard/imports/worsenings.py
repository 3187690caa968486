"""Where imported history got worse by enough to matter: in a step, or by creeping."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from dashboard.alerts.scope import Scope
from dashboard.models import Series
from perfci.analysis.creep import find_creep
from perfci.metrics import METRICS
from perfci.stats.failed_requests import ERROR_RATE
from perfci.suite.model import Scenario
from perfci.wording import difference_phrase, figure_text

# As points arrive, and from metric to metric, one step is placed up to this many points apart.
_DRIFT_POINTS = 2
# A step has recovered once no more than this share of it is left.
_LEFT_OF_A_STEP = 0.25


@dataclass(frozen=True)
class Worsening:
    """Its commits are given by position."""

    good: int
    bad: int
    # An alert that ends here is about this worsening.
    near: range
    recovered_at: int | None
    # Such as "mean TTFT 12.0% slower".
    words: str
    # Such as "mean TTFT went from 22.40 ms to 20.10 ms". Empty until it has recovered.
    recovery_words: str
    is_creep: bool


def worsenings_of(scope: Scope) -> list[Worsening]:
    watched = scope.series.filter(
        role=Series.Role.SUBJECT, metric__in=[*scope.scenario.watch, ERROR_RATE]
    )
    histories = [
        _History(series, scope.scenario)
        for series in sorted(watched, key=lambda each: list(METRICS).index(each.metric))
    ]
    creeps = [creep for history in histories for creep in history.creeps()]
    # Change points cut a creep into steps, which are no faults of their own.
    steps = [
        step
        for history in histories
        for step in history.steps()
        if not any(creep.good < step.bad <= creep.bad for creep in creeps)
    ]
    return [*creeps, *steps]


class _History:
    """One series along the branch. Its methods take and compare indices of points."""

    def __init__(self, series: Series, scenario: Scenario) -> None:
        rows = list(series.on_branch().values_list("commit__position", "commit__sha", "value"))
        self._positions = [position or 0 for position, _, _ in rows]
        self._values = [value for _, _, value in rows]
        changed = set(series.change_points)
        self._changes = [index for index, row in enumerate(rows) if index and row[1] in changed]
        self._metric = METRICS[series.metric]
        self._min_effect_pct = scenario.min_effect_pct_of(series.metric)
        self._offset = scenario.offset_of(series.metric)

    def creeps(self) -> list[Worsening]:
        found = find_creep(self._values, self._metric, self._min_effect_pct, offset=self._offset)
        return [
            self._worsening(
                each.good, each.bad, (each.before, each.after), each.recovered_at, is_creep=True
            )
            for each in found
        ]

    def steps(self) -> list[Worsening]:
        if not self._changes:
            return []
        edges = pairwise([0, *self._changes, len(self._values)])
        levels = [median(self._values[start:end]) for start, end in edges]
        around = list(pairwise(levels))
        starts = [self._start_of(*each) for each in zip(self._changes, around, strict=True)]
        steps = []
        for number, (before, after) in enumerate(around):
            size_pct = self._worsening_pct(before, after)
            if size_pct < self._min_effect_pct:
                continue
            recovered_below_pct = max(_LEFT_OF_A_STEP * size_pct, self._min_effect_pct / 2)
            recoveries = (
                start
                for start, level in zip(starts[number:], levels[number + 1 :], strict=True)
                if self._worsening_pct(before, level) < recovered_below_pct
            )
            bad = starts[number]
            steps.append(self._worsening(bad - 1, bad, (before, after), next(recoveries, None)))
        return steps

    def _start_of(self, change: int, levels: tuple[float, float]) -> int:
        """A level has a least length, so one that has only just begun is placed too early."""
        before, after = levels
        for index in range(change, min(change + _DRIFT_POINTS + 1, len(self._values))):
            if abs(self._values[index] - after) < abs(self._values[index] - before):
                return index
        return change

    def _worsening_pct(self, before: float, after: float) -> float:
        if self._metric.name == ERROR_RATE:
            return after - before
        return self._metric.worsening_pct(before, after, self._offset) or 0

    def _worsening(
        self,
        good: int,
        bad: int,
        levels: tuple[float, float],
        recovered: int | None,
        *,
        is_creep: bool = False,
    ) -> Worsening:
        metric, (before, after) = self._metric, levels
        near = self._positions[max(0, bad - _DRIFT_POINTS) : bad + _DRIFT_POINTS + 1]
        change = difference_phrase(metric.name, before, after, self._offset)
        recovery_words = ""
        if recovered is not None:
            now = median(self._values[recovered : recovered + _DRIFT_POINTS + 1])
            worst, best = (figure_text(metric.name, value) for value in (after, now))
            recovery_words = f"{metric.label} went from {worst} to {best}"
        return Worsening(
            good=self._positions[good],
            bad=self._positions[bad],
            near=range(near[0], near[-1] + 1),
            recovered_at=None if recovered is None else self._positions[recovered],
            words=f"{metric.label} {'gradually ' if is_creep else ''}{change}",
            recovery_words=recovery_words,
            is_creep=is_creep,
        )
