"""Review history as it arrives, and pursue what looks worse."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from django.utils import timezone

from dashboard.alerts.investigations import open_investigation
from dashboard.alerts.scope import Scope
from dashboard.models import Commit, Investigation, Series
from perfci.analysis.history import Direction, Suspicion, is_pursued, review_series
from perfci.metrics import METRICS
from perfci.stats.failed_requests import ERROR_RATE
from perfci.suite.model import Scenario

# What a known culprit leaves unexplained is pursued from this share of min_effect_pct.
_WORTH_A_LOOK = 0.75

_Span = tuple[int, int, Direction]


@dataclass(frozen=True)
class SeriesSuspicion:
    metric: str
    role: str
    # Its indices are commits' positions.
    suspicion: Suspicion


def review(scope: Scope, arrived: Commit | None) -> list[SeriesSuspicion]:
    """Store the change points and the noise of every watched series."""
    suspicions = []
    for series in scope.series.filter(metric__in=[*scope.scenario.watch, ERROR_RATE]):
        of_series = _review(series, scope.scenario, arrived)
        # The reference is not ours to fix. What it means for us shows in the overhead.
        if series.role != Series.Role.REFERENCE:
            suspicions += [
                SeriesSuspicion(series.metric, series.role, suspicion) for suspicion in of_series
            ]
    return suspicions


def suspect_regression(scope: Scope, suspicions: list[SeriesSuspicion]) -> None:
    """One at a time, since its findings often answer the others. The newest goes first."""
    earlier = scope.investigations.filter(kind=Investigation.Kind.REGRESSION)
    if earlier.filter(state=Investigation.State.OPEN).exists():
        return
    searched = _spans(earlier.values_list("good__position", "bad__position"))
    alerts = scope.project.alerts.filter(investigations__in=earlier)
    found = _spans(alerts.values_list("good__position", "bad__position"))
    # A step that was confirmed stays known, though a person has blamed another commit for it.
    corrected = alerts.values_list("measured_culprit__position", flat=True)
    found += _spans((position - 1, position) for position in corrected if position)

    def is_new(suspicion: Suspicion) -> bool:
        # A search across many commits misses a step that a later gain hides.
        is_one_commit = suspicion.bad - suspicion.good == 1
        answers = [span for span in searched if not is_one_commit or span[1] - span[0] == 1]
        return suspicion.direction == "worse" and not is_pursued(suspicion, [*answers, *found])

    new = [
        part
        for seen in suspicions
        if is_new(seen.suspicion)
        for part in _beside_known_culprits(scope, seen, found)
        if is_new(part)
    ]
    if new:
        first = max(new, key=lambda each: (each.kind == "step", each.core, each.good))
        open_investigation(scope, "regression", first.good, first.bad)


def _beside_known_culprits(
    scope: Scope, seen: SeriesSuspicion, found: list[_Span]
) -> Iterator[Suspicion]:
    """Cut known culprits out of a range, or bisection would spend its runs finding them again."""
    whole = seen.suspicion
    inside = sorted(
        {(good, bad) for good, bad, _ in found if whole.good <= good < bad <= whole.bad}
    )
    if not inside:
        yield whole
        return
    values = scope.values(seen.metric, seen.role, after=whole.good - 1)
    least_pct = _WORTH_A_LOOK * scope.scenario.min_effect_pct_of(seen.metric)
    edges = [whole.good, *chain(*inside), whole.bad]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        part = [value for position, value in values.items() if start <= position <= end]
        holds_core = start < whole.core[1] and whole.core[0] < end
        if holds_core and part and _worsening_pct(scope, seen, part[0], part[-1]) >= least_pct:
            yield replace(whole, good=start, bad=end, core=(start, end))


def _worsening_pct(scope: Scope, seen: SeriesSuspicion, before: float, after: float) -> float:
    if seen.role == Series.Role.OVERHEAD or seen.metric == ERROR_RATE:
        return after - before
    offset = scope.scenario.offset_of(seen.metric)
    return METRICS[seen.metric].worsening_pct(before, after, offset) or 0


def _spans(ends: Iterable[tuple[int | None, int | None]]) -> list[_Span]:
    return [(good, bad, "worse") for good, bad in ends if good is not None and bad is not None]


def _review(series: Series, scenario: Scenario, arrived: Commit | None) -> list[Suspicion]:
    rows = list(
        series.on_branch().values_list("commit__position", "commit__sha", "rounds", "value")
    )
    at = [position or 0 for position, *_ in rows]
    reviewed = review_series(
        [rounds or [value] for *_, rounds, value in rows],
        METRICS[series.metric],
        scenario.min_effect_pct_of(series.metric),
        offset=scenario.offset_of(series.metric),
        is_overhead=series.role == Series.Role.OVERHEAD,
        arrived=at.index(arrived.position) if arrived and arrived.position in at else None,
    )
    change_points = [rows[change.index][1] for change in reviewed.change_points]
    learned = {
        "change_points": change_points,
        "noise_pct": reviewed.noise_pct,
        "outlier_pct": reviewed.outlier_pct,
    }
    if any(getattr(series, column) != value for column, value in learned.items()):
        Series.objects.filter(pk=series.pk).update(**learned, updated_at=timezone.now())
    return [
        replace(it, good=at[it.good], bad=at[it.bad], core=(at[it.core[0]], at[it.core[1]]))
        for it in reviewed.suspicions
    ]
