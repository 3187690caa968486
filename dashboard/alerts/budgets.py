"""Compare the newest level of an overhead with `max_overhead_pct`, and mail each breach once."""

from datetime import timedelta

from django.db.models import Max
from django.utils import timezone

from dashboard.alerts.investigations import open_investigation
from dashboard.alerts.overheads import reports_breach
from dashboard.alerts.scope import Scope
from dashboard.alerts.suspicions import is_due_for_recheck
from dashboard.models import Alert, AlertEvent, Investigation, Run, Series
from perfci.analysis.history import SeriesHistory

# A check whose runs failed is made again after this long.
RETRY_FAILED_AFTER = timedelta(days=1)

_HELD_BACK, _ANNOUNCED = "held back", "announced"


def suspect_breach(scope: Scope) -> None:
    budget_pct = scope.scenario.max_overhead_pct
    if budget_pct is None or not scope.is_current:
        return
    # Single rounds scatter across a budget that is barely kept, so "auto" needs a margin.
    least_errors = 1 if scope.scenario.rounds == "auto" else 0
    over = {
        series.metric: history
        for series, history in scope.histories(Series.Role.OVERHEAD).items()
        if series.metric in scope.scenario.watch and history.errors_over(budget_pct) > least_errors
    }
    if not over:
        return
    # A launch's workloads share their budget, so an investigation of one covers them all. Those
    # from before a suite edit count too, so that the edit does not repeat an alert.
    of_launch = scope.investigations_of_launch()
    checks = of_launch.filter(kind=Investigation.Kind.BUDGET)
    uncleared = Alert.objects.filter(investigations__in=checks, resolved_at=None).distinct()
    for alert in uncleared:
        _announce_if_no_longer_covered(alert)
    # Wait for an open check, or for a regression's search, which can name the culprit.
    pending = of_launch.filter(state=Investigation.State.OPEN)
    if uncleared or pending.exclude(kind=Investigation.Kind.RECOVERY).exists():
        return
    newest = max(history.commits[-1] for history in over.values())
    checked = _last_checked(scope, newest)
    if any(_needs_a_check(history, checked, budget_pct) for history in over.values()):
        open_investigation(scope, "budget", newest, newest, metrics=tuple(over))


def _needs_a_check(history: SeriesHistory, checked: int | None, budget_pct: float) -> bool:
    """A level is checked once, and again only if it has long stayed clearly over its budget."""
    since = max((each.core[1] for each in history.movements()), default=history.commits[0])
    if checked is None or checked < since:
        return True
    return history.errors_over(budget_pct) > 3 and is_due_for_recheck(history, since, checked)


def _last_checked(scope: Scope, newest: int) -> int | None:
    """Return the position of the newest commit that was checked against the current budget."""
    checks = scope.investigations.filter(
        kind=Investigation.Kind.BUDGET,
        question_json__template__scenario__max_overhead_pct=scope.scenario.max_overhead_pct,
    )
    failed = checks.filter(
        state=Investigation.State.UNRESOLVED,
        closed_at__lt=timezone.now() - RETRY_FAILED_AFTER,
        runs__outcome="failed",
    )
    checks = checks.exclude(pk__in=failed)
    if scope.is_tip(newest):
        # A suite edit or a forced push closed these alerts, so their checks no longer count.
        undone = scope.project.alerts.filter(resolved_at__isnull=False, resolved_by__position=None)
        checks = checks.exclude(alerts__in=undone)
    position: int | None = checks.aggregate(at=Max("bad__position"))["at"]
    return position


def suppress_if_already_mailed(alert: Alert) -> bool:
    """Return True for a breach that a regression's mail reported, so one fault gets one mail."""
    regression = _cause_of(alert) if alert.kind == Alert.Kind.BUDGET else None
    if regression and regression.state == Alert.State.ACCEPTED:
        alert.accept_with(regression)
    elif regression:
        note = f"Not mailed, since the mail for alert {regression.pk} reports this breach."
        alert.history.create(event=_HELD_BACK, note=note)
    return regression is not None


def sync_breach_acceptance(regression: Alert) -> None:
    """Accept the breaches that a regression caused, or undo that, after its state has changed."""
    if regression.kind != Alert.Kind.REGRESSION:
        return
    for breach in regression.project.alerts.filter(kind=Alert.Kind.BUDGET, resolved_at=None):
        if not any(regression in _regressions_reporting(run) for run in breach.confirming_runs):
            continue
        cause = _cause_of(breach)
        is_excused = cause is not None and cause.state == Alert.State.ACCEPTED
        if cause and is_excused and breach.state in Alert.ACTIVE:
            breach.accept_with(cause)
        elif breach.is_accepted_with_cause and not is_excused:
            breach.undo_acceptance_with(cause or regression)


def _announce_if_no_longer_covered(breach: Alert) -> None:
    """Mail a breach that was held back or accepted with a regression, if it has outlasted that."""
    latest = breach.history.filter(event__in=[_HELD_BACK, _ANNOUNCED]).last()
    is_held_back = breach.state in Alert.ACTIVE and latest and latest.event == _HELD_BACK
    if not (is_held_back or breach.is_accepted_with_cause):
        return
    cause = _cause_of(breach)
    if cause is None:
        if breach.is_accepted_with_cause:
            breach.reopen()
        note = "No open or accepted regression accounts for this breach any longer."
        breach.record_event_to_announce(AlertEvent.News.OPENED, _ANNOUNCED, note=note)
    elif is_held_back and cause.state == Alert.State.ACCEPTED:
        breach.accept_with(cause)


def _cause_of(breach: Alert) -> Alert | None:
    """Return the regression whose mail reported the breach, or None if any scenario lacks one.

    Where scenarios have different causes, one that is not accepted is returned.
    """
    causes = []
    for run in breach.confirming_runs:
        real = [it for it in _regressions_reporting(run) if it.state != Alert.State.FALSE_ALARM]
        if not real:
            return None
        causes.append(real[0])
    return min(causes, key=lambda each: each.state == Alert.State.ACCEPTED, default=None)


def _regressions_reporting(breaching: Run) -> list[Alert]:
    """List the unresolved regressions whose mail reports this run's breach, the newest first."""
    alerts = breaching.project.alerts.filter(run__scenario=breaching.scenario)
    # A regression from before the last breach cleared cannot have caused this one.
    since = alerts.filter(kind=Alert.Kind.BUDGET).aggregate(at=Max("resolved_by__position"))["at"]
    regressions = alerts.filter(
        kind=Alert.Kind.REGRESSION,
        resolved_at=None,
        bad__position__gt=since or 0,
        run__fingerprint=breaching.fingerprint,
        run__testbed=breaching.testbed_id,
    )
    budget_pct = breaching.plan.scenario.max_overhead_pct
    return [
        each
        for each in regressions.order_by("-bad__position")
        if each.run
        and each.run.plan.scenario.max_overhead_pct == budget_pct
        and reports_breach(each.run)
    ]
