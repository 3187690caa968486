"""Notice that an alert seems fixed. Only a compare run may say that it is."""

from collections.abc import Iterator
from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from dashboard.alerts.findings import unrecovered_places
from dashboard.alerts.investigations import open_investigation
from dashboard.alerts.recovery_checks import (
    RecoveryChecks,
    checks_of_budget,
    checks_of_regression,
    recovered_by_position,
)
from dashboard.alerts.scope import Scope
from dashboard.alerts.suspicions import SeriesSuspicion
from dashboard.models import Alert, Investigation

# An alert that goes on looking fixed, though runs did not show it, is tried again this often.
TRY_AGAIN_AFTER = timedelta(days=1)

# The positions of a commit that is still bad, and of a later one that may have recovered.
Span = tuple[int, int]


def suspect_recoveries(scope: Scope, suspicions: list[SeriesSuspicion]) -> None:
    # Any breach must be seen to clear, or the next could not alert.
    watched = Q(state__in=[*Alert.ACTIVE, Alert.State.ACCEPTED]) | Q(kind=Alert.Kind.BUDGET)
    place = (scope.scenario.name, scope.testbed.pk)
    for alert in scope.project.alerts.filter(watched, resolved_at=None):
        if scope.is_current and place in unrecovered_places(alert):
            _suspect_recovery(scope, alert, suspicions)


def _suspect_recovery(scope: Scope, alert: Alert, suspicions: list[SeriesSuspicion]) -> None:
    here = alert.investigations_in(scope.scenario.name, scope.testbed.pk)
    confirmed = here.exclude(kind=Investigation.Kind.RECOVERY).latest("id")
    tried = here.filter(kind=Investigation.Kind.RECOVERY, id__gt=confirmed.pk)
    if tried.filter(state=Investigation.State.OPEN).exists():
        return
    of_budget = alert.kind == Alert.Kind.BUDGET
    checks = checks_of_budget(scope) if of_budget else checks_of_regression(scope, alert)
    metrics = tuple(dict.fromkeys(metric for metric, _ in checks))
    is_rested = not tried.filter(closed_at__gte=timezone.now() - TRY_AGAIN_AFTER).exists()
    # Nobody waits for the fix of an accepted regression, so only a plain return is worth a run.
    is_awaited = of_budget or alert.state in Alert.ACTIVE
    tries_again = is_awaited and is_rested and tried.exists()
    spans = list(_back_at_level(scope, alert, checks, up_to_newest=tries_again))
    if is_awaited and not of_budget:
        spans += _gains_since(alert, [seen for seen in suspicions if seen.metric in metrics])
    # A new budget is a new question, even of the same commit.
    budget_pct = scope.scenario.max_overhead_pct
    hoped = {
        each.bad.position
        for each in tried.select_related("bad")
        if each.question.template.scenario.max_overhead_pct == budget_pct
    }
    baseline = alert.good.sha if alert.good and not of_budget else None
    for first, last in spans:
        if last not in hoped and (first < last or baseline or of_budget):
            asked = {"baseline": baseline, "of_budget": of_budget, "metrics": metrics}
            open_investigation(scope, "recovery", first, last, alert, **asked)
            return


def _back_at_level(
    scope: Scope, alert: Alert, checks: RecoveryChecks, *, up_to_newest: bool
) -> Iterator[Span]:
    """Where the points that now look recovered, in every check, began."""
    # A culprit that was forced off the branch leaves any point on it to speak for the branch.
    since = -1 if alert.bad.position is None else alert.bad.position
    looks_recovered = recovered_by_position(scope, checks, since)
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


def _gains_since(alert: Alert, suspicions: list[SeriesSuspicion]) -> list[Span]:
    """Levels drift, and other commits move them too; a step for the better is a sign anyway."""
    since = alert.bad.position
    gains = [seen.suspicion for seen in suspicions if seen.suspicion.direction == "better"]
    if since is None:
        return []
    return sorted((max(each.good, since), each.bad) for each in gains if each.core[1] > since)
