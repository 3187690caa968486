"""A forced push can undo a recovery, and a suite edit can bring back a scenario that was removed.

Neither leaves a new step in the series to be suspected.
"""

from django.db.models import F, Q

from dashboard.alerts.investigations import open_investigation
from dashboard.alerts.recovery_checks import checks_of_regression, recovered_by_position
from dashboard.alerts.scope import Scope
from dashboard.models import Alert, Investigation


def suspect_relapse(scope: Scope) -> None:
    """Once for each recovery that was undone, if no point since the culprit looks recovered."""
    searches = scope.investigations.filter(kind=Investigation.Kind.REGRESSION)
    if not scope.is_current or searches.filter(state=Investigation.State.OPEN).exists():
        return
    # One that a suite edit closed has no fix, and so no position either.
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
        looks_recovered = recovered_by_position(
            scope, checks_of_regression(scope, alert), alert.bad.position
        )
        # Until the tip has its point, the fix may only have been amended.
        is_known = looks_recovered and scope.is_tip(max(looks_recovered))
        if is_known and not any(looks_recovered.values()):
            open_investigation(scope, "regression", alert.good.position, max(looks_recovered))
            return
