"""Review history as it arrives, and investigate what looks worse."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from django.db.models import QuerySet
from django.utils import timezone

from dashboard.alerts.investigations import open_investigation
from dashboard.alerts.scope import Scope
from dashboard.models import Alert, Commit, Investigation, Series
from perfci.analysis.history import Movement, SeriesHistory
from perfci.analysis.verdicts import worsening_range

# The positions of a range's ends.
_Range = tuple[int, int]


@dataclass(frozen=True)
class Suspicion:
    history: SeriesHistory
    movement: Movement


def review(scope: Scope, arrived: Commit | None) -> list[Suspicion]:
    """Store the change points and the noise of every judged series, and return how they moved."""
    suspicions = []
    for series, history in scope.histories(*Series.Role).items():
        _store_change_points_and_noise(series, history)
        # A project cannot fix its reference. The effect of a change there shows in the overhead.
        if series.role != Series.Role.REFERENCE:
            movements = history.movements(arrived.position if arrived else None)
            suspicions += [Suspicion(history, each) for each in movements]
    return suspicions


def suspect_regression(scope: Scope, suspicions: list[Suspicion]) -> None:
    """Search the newest suspicion. Only one search runs at a time, as it often answers others."""
    earlier = scope.investigations.filter(kind=Investigation.Kind.REGRESSION)
    worse = [each for each in suspicions if each.movement.worsening_pct > 0]
    # One culprit often shows in many of a launch's workloads, and is searched for in only one.
    of_launch = scope.investigations_of_launch().filter(
        kind=Investigation.Kind.REGRESSION,
        fingerprint__in=[
            scope.fingerprint,
            *map(scope.project.fingerprint_of, scope.other_workloads),
        ],
    )
    if not worse or of_launch.filter(state=Investigation.State.OPEN).exists():
        return
    searched = _ranges(earlier.values_list("good__position", "bad__position"))
    alerts = scope.project.alerts.filter(investigations__in=of_launch)
    alerts = alerts.exclude(
        pk__in=_not_fixed_here(alerts.exclude(investigations__in=earlier), worse)
    )
    found = _ranges(alerts.values_list("good__position", "bad__position"))
    # A confirmed step is not searched again, even if a person has blamed another commit for it.
    corrected = alerts.values_list("measured_culprit__position", flat=True)
    found += [(position - 1, position) for position in corrected if position]

    def is_new(movement: Movement) -> bool:
        # A search across many commits misses a step that a later gain hides.
        is_one_commit = movement.bad - movement.good == 1
        answers = [(good, bad) for good, bad in searched if not is_one_commit or bad - good == 1]
        return not movement.is_covered_by([*answers, *found])

    new = [
        Suspicion(each.history, part)
        for each in worse
        if is_new(each.movement)
        for part in _without_known_culprits(each, found)
        if is_new(part)
    ] or list(_unexplained_levels(worse, earlier, alerts))
    if new:
        first = max(
            (each.movement for each in new), key=lambda it: (it.kind == "step", it.core, it.good)
        )
        suspected_pct = {
            each.history.metric.name: each.movement.worsening_pct
            for each in sorted(new, key=lambda each: -each.movement.worsening_pct)
            if each.movement.is_covered_by([(first.good, first.bad)])
            and not each.history.metric.in_points
        }
        open_investigation(scope, "regression", first.good, first.bad, suspected_pct=suspected_pct)


def newest_loss(suspicions: list[Suspicion]) -> tuple[int, float]:
    """Return the newest slowdown's position, and its size in multiples of the resolution."""
    losses = (
        (each.movement.core[1], each.movement.worsening_pct / each.history.resolution_pct)
        for each in suspicions
        if each.movement.worsening_pct > 0
    )
    return max(losses, default=(-1, 0))


def is_due_for_recheck(history: SeriesHistory, since: int, checked: int) -> bool:
    """Tell whether a level has four times the points that it had at its last check.

    A testbed that moved for good then costs a few comparisons in all, not one for each commit.
    """
    now, then = (history.count_between(since, end) for end in (history.commits[-1], checked))
    return now >= 4 * max(then, 1)


def _not_fixed_here(of_other_workloads: QuerySet[Alert], worse: list[Suspicion]) -> list[int]:
    """Return the ids of the alerts whose fix has left this workload worse for three points."""
    fixed = of_other_workloads.filter(
        state=Alert.State.RESOLVED, bad__position__isnull=False, resolved_by__position__isnull=False
    )
    return [
        pk
        for pk, culprit, fix in fixed.values_list("pk", "bad__position", "resolved_by__position")
        for each in worse
        if culprit is not None
        and fix is not None
        and each.movement.good < culprit <= each.movement.bad
        and each.history.count_between(fix, each.history.commits[-1]) >= 3
        and each.history.remainder_of(each.movement)
    ]


def _unexplained_levels(
    worse: list[Suspicion], earlier: QuerySet[Investigation], alerts: QuerySet[Alert]
) -> Iterator[Suspicion]:
    """Yield the levels that stay worse though a search dismissed their step.

    A commit that was measured on a slow host may hide a real culprit just after it, so each range
    is extended to the newest point.
    """
    for each in worse:
        history, movement = each.history, each.movement
        last_old, first_new = movement.core
        if not (remainder := history.remainder_of(movement)):
            continue
        across = earlier.filter(good__position__lte=last_old, bad__position__gte=first_new)
        latest = across.order_by("bad__position", "id").values_list("state", "bad__position").last()
        if (
            latest
            and latest[0] == Investigation.State.DISMISSED
            and is_due_for_recheck(history, first_new, latest[1] or 0)
            and not _is_explained(history, remainder, alerts)
        ):
            yield Suspicion(history, remainder)


def _is_explained(history: SeriesHistory, remainder: Movement, alerts: QuerySet[Alert]) -> bool:
    """Tell whether the unfixed regressions since a step account for most of what remains of it."""
    since = alerts.filter(bad__position__gt=remainder.good, resolved_at=None)
    explained_pct = sum(
        confirmed_pct(alert, history.metric.name)
        for alert in since.exclude(state=Alert.State.FALSE_ALARM).distinct()
    )
    # The newest level also holds any step on top of this one, which explains only itself.
    newest = history.remainder_of(remainder) or remainder
    return newest.worsening_pct - explained_pct < remainder.worsening_pct / 2


def confirmed_pct(alert: Alert, metric: str) -> float:
    """Return how much worse the alert's confirming runs found the metric.

    A run ends at its first regression. A metric that it left undecided may have moved as much.
    """
    sizes = [0.0]
    for verdict in filter(None, (run.verdict for run in alert.confirming_runs)):
        for changes in (verdict.metrics, verdict.overhead_change):
            regressed = {
                name: abs(change.change_pct or 0)
                for name, change in changes.items()
                if change.outcome == "regressed"
            }
            if metric in regressed:
                sizes.append(regressed[metric])
            elif regressed and metric in changes and changes[metric].outcome == "inconclusive":
                most_pct = worsening_range(metric, changes[metric])[1]
                sizes.append(min(most_pct, max(regressed.values())))
    return max(sizes)


def _without_known_culprits(suspicion: Suspicion, found: list[_Range]) -> Iterator[Movement]:
    """Cut known culprits out of a range, or bisection would spend its runs finding them again."""
    whole = suspicion.movement
    inside = sorted({(good, bad) for good, bad in found if whole.good <= good < bad <= whole.bad})
    if not inside:
        yield whole
        return
    # If the range holds one step, the known culprit made it, wherever a noisy metric places it.
    levels = suspicion.history.levels
    if len({level for at, level in levels.items() if whole.good <= at <= whole.bad}) <= 2:
        return
    edges = [whole.good, *chain(*inside), whole.bad]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        holds_core = start < whole.core[1] and whole.core[0] < end
        if holds_core and suspicion.history.is_worse_between(start, end):
            yield replace(whole, good=start, bad=end, core=(start, end))


def _ranges(ends: Iterable[tuple[int | None, int | None]]) -> list[_Range]:
    return [(good, bad) for good, bad in ends if good is not None and bad is not None]


def _store_change_points_and_noise(series: Series, history: SeriesHistory) -> None:
    changed = series.project.commits.filter(position__in=history.change_points)
    learned = {
        "change_points": list(changed.order_by("position").values_list("sha", flat=True)),
        "noise_pct": history.known_noise_pct,
        "estimated_noise_pct": history.noise_pct,
        "outlier_pct": history.outlier_pct,
    }
    if any(getattr(series, column) != value for column, value in learned.items()):
        Series.objects.filter(pk=series.pk).update(**learned, updated_at=timezone.now())
