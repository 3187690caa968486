"""Notice that an alert seems fixed, or has come back, and have a compare run confirm it."""

from collections.abc import Callable, Iterator
from datetime import timedelta

from django.db.models import F, Q
from django.utils import timezone

from dashboard.alerts.findings import unrecovered_places
from dashboard.alerts.investigations import open_investigation
from dashboard.alerts.scope import Scope
from dashboard.alerts.suspicions import Suspicion, confirmed_pct
from dashboard.models import Alert, Investigation, Series
from perfci.analysis.history import Movement
from perfci.investigation.model import Span
from perfci.metrics import METRICS

# An alert that keeps looking fixed, though runs did not confirm it, is rechecked this often.
TRY_AGAIN_AFTER = timedelta(days=1)

# For each metric and role, a function that tells whether a level looks recovered.
RecoveryChecks = dict[tuple[str, str], Callable[[float], bool]]


def suspect_recoveries(scope: Scope, suspicions: list[Suspicion]) -> None:
    # Even a false alarm's breach must be seen to clear, or the next breach could not alert.
    watched = Q(state__in=[*Alert.ACTIVE, Alert.State.ACCEPTED]) | Q(kind=Alert.Kind.BUDGET)
    place = (scope.scenario.name, scope.testbed.pk)
    for alert in scope.project.alerts.filter(watched, resolved_at=None):
        if scope.is_current and place in unrecovered_places(alert):
            _suspect_recovery(scope, alert, suspicions)


def suspect_relapse(scope: Scope) -> None:
    """Search again where a forced push undid a fix, or a removed scenario came back.

    Neither leaves a new step in the series to be suspected.
    """
    searches = scope.investigations.filter(kind=Investigation.Kind.REGRESSION)
    if not scope.is_current or searches.filter(state=Investigation.State.OPEN).exists():
        return
    # An alert that a suite edit closed has no fix, so the first condition matches it too.
    undone = scope.project.alerts.filter(
        Q(resolved_by__position=None) | Q(resolved_by__position__lt=F("bad__position")),
        kind=Alert.Kind.REGRESSION,
        state=Alert.State.RESOLVED,
        investigations__in=searches,
    )
    for alert in undone.distinct():
        if alert.good is None or alert.good.position is None or alert.bad.position is None:
            continue
        if searches.filter(good=alert.good, opened_at__gt=alert.resolved_at).exists():
            continue
        looks_recovered = _recovered_by_position(
            scope, _checks_of_regression(scope, alert), alert.bad.position
        )
        # Wait for the tip's point, since the fix may only have been amended.
        is_known = looks_recovered and scope.is_tip(max(looks_recovered))
        if is_known and not any(looks_recovered.values()):
            open_investigation(scope, "regression", alert.good.position, max(looks_recovered))
            return


def _suspect_recovery(scope: Scope, alert: Alert, suspicions: list[Suspicion]) -> None:
    here = alert.investigations_in(scope.scenario.name, scope.testbed.pk)
    confirmed = here.exclude(kind=Investigation.Kind.RECOVERY).latest("id")
    tried = here.filter(kind=Investigation.Kind.RECOVERY, id__gt=confirmed.pk)
    if tried.filter(state=Investigation.State.OPEN).exists():
        return
    of_budget = alert.kind == Alert.Kind.BUDGET
    checks = _checks_of_budget(scope) if of_budget else _checks_of_regression(scope, alert)
    metrics = tuple(dict.fromkeys(metric for metric, _ in checks))
    has_waited = not tried.filter(closed_at__gte=timezone.now() - TRY_AGAIN_AFTER).exists()
    # Nobody waits for an accepted regression's fix, so only a return to the old level is checked.
    is_awaited = of_budget or alert.state in Alert.ACTIVE
    tries_again = is_awaited and has_waited and tried.exists()
    spans = list(_ranges_back_at_old_level(scope, alert, checks, up_to_newest=tries_again))
    # A commit that was checked against another budget may be checked again.
    budget_pct = scope.scenario.max_overhead_pct
    checked = {
        each.bad.position
        for each in tried.select_related("bad")
        if each.question.template.scenario.max_overhead_pct == budget_pct
    }
    if is_awaited and not of_budget:
        gains = _gains_since(alert, [it for it in suspicions if it.history.metric.name in metrics])
        # A noisier metric gives the same gain a wider range.
        spans += [
            gain for gain in gains if not any(gain[0] < (at or 0) <= gain[1] for at in checked)
        ]
    baseline = alert.good.sha if alert.good and not of_budget else None
    for first, last in spans:
        if last not in checked and (first < last or baseline or of_budget):
            asked = {"baseline": baseline, "of_budget": of_budget, "metrics": metrics}
            open_investigation(scope, "recovery", first, last, alert, **asked)
            return


def _ranges_back_at_old_level(
    scope: Scope, alert: Alert, checks: RecoveryChecks, *, up_to_newest: bool
) -> Iterator[Span]:
    """Yield ranges that may hold the fix, from a commit that looks bad to a recovered one."""
    # If a forced push removed the culprit, every point on the branch is evidence.
    since = -1 if alert.bad.position is None else alert.bad.position
    looks_recovered = _recovered_by_position(scope, checks, since)
    newest = max(looks_recovered, default=-1)
    if not looks_recovered.get(newest):
        return
    if alert.bad.position is None:
        yield from [(newest, newest)] if scope.is_tip(newest) else []
        return
    still_bad = max(
        (at for at, is_recovered in looks_recovered.items() if not is_recovered), default=since
    )
    if still_bad < newest:
        yield still_bad, min(at for at in looks_recovered if at > still_bad)
    if up_to_newest or (still_bad == newest and alert.kind == Alert.Kind.BUDGET):
        yield still_bad, newest


def _gains_since(alert: Alert, suspicions: list[Suspicion]) -> list[Span]:
    """Return the ranges of the improvements since the culprit that undo half its loss or more.

    Drift and other commits move the level too, so a fix need not restore the old one.
    """
    since = alert.bad.position
    gains = [
        seen.movement
        for seen in suspicions
        if seen.movement.worsening_pct < 0
        and _undone_pct(seen.movement) >= confirmed_pct(alert, seen.history.metric.name) / 2
    ]
    if since is None:
        return []
    return sorted((max(each.good, since), each.bad) for each in gains if each.core[1] > since)


def _undone_pct(gain: Movement) -> float:
    """Return the most that a gain can undo: to halve a latency undoes a loss of 100%."""
    return 100 * abs(gain.worsening_pct) / max(100 - abs(gain.worsening_pct), 1)


def _checks_of_budget(scope: Scope) -> RecoveryChecks:
    budget_pct = scope.scenario.max_overhead_pct or 0
    return {
        (metric, Series.Role.OVERHEAD): lambda overhead_pct: overhead_pct <= budget_pct
        for metric in scope.scenario.watch
    }


def _checks_of_regression(scope: Scope, alert: Alert) -> RecoveryChecks:
    """A level looks recovered if it is nearer the good figure of the last confirming run."""

    def nearer(good: float, bad: float) -> Callable[[float], bool]:
        return lambda value: abs(value - good) < abs(value - bad)

    here = alert.investigations_in(scope.scenario.name, scope.testbed.pk)
    verdict = alert.confirming_runs.filter(investigation__in=here).latest("id").verdict
    if verdict is None:
        return {}
    typical, checks = verdict.typical, {}
    before = typical.get("base") or typical.get("head-reference", {})
    for metric, change in verdict.metrics.items():
        if change.outcome == "regressed" and metric in before and metric in typical["head"]:
            checks[metric, str(Series.Role.SUBJECT)] = nearer(
                before[metric], typical["head"][metric]
            )
    for metric, change in verdict.overhead_change.items():
        if change.outcome == "regressed" and metric in verdict.overhead_pct:
            reference = typical["base-reference"]
            offset = scope.scenario.offset_of(metric, reference)
            was = METRICS[metric].worsening_pct(reference[metric], before[metric], offset)
            checks[metric, str(Series.Role.OVERHEAD)] = nearer(
                was or 0, verdict.overhead_pct[metric]
            )
    return checks


def _recovered_by_position(scope: Scope, checks: RecoveryChecks, since: int) -> dict[int, bool]:
    """Tell of each position from `since` on whether its levels look recovered in every check."""
    looks_recovered: dict[int, bool] = {}
    for (metric, role), is_recovered in checks.items():
        series = scope.series.filter(metric=metric, role=role).first()
        history = series and scope.history_of(series)
        for at, level in history.levels.items() if history else ():
            if at >= since:
                looks_recovered[at] = looks_recovered.get(at, True) and is_recovered(level)
    return looks_recovered
