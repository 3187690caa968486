"""A forced push can undo a recovery and leave no new step in the series to be suspected."""

from django.db.models import F, Q

from dashboard.alerts.investigations import open_investigation
from dashboard.alerts.recovery_checks import signs_of_regression, wellness
from dashboard.alerts.scope import Ground
from dashboard.models import Alert, Investigation


def suspect_relapse(ground: Ground) -> None:
    """Once for each recovery that was undone, if no point since the culprit looks well."""
    searches = ground.investigations.filter(kind=Investigation.Kind.REGRESSION)
    if not ground.is_current or searches.filter(state=Investigation.State.OPEN).exists():
        return
    undone = ground.project.alerts.filter(
        Q(resolved_by__position=None) | Q(resolved_by__position__lt=F("bad__position")),
        resolved_by__isnull=False,
        state=Alert.State.RESOLVED,
        investigations__in=searches,
    )
    for alert in undone.distinct():
        if alert.good is None or alert.good.position is None or alert.bad.position is None:
            continue
        if searches.filter(good=alert.good, opened_at__gt=alert.resolved_at).exists():
            continue
        looks_well = wellness(ground, signs_of_regression(ground, alert), alert.bad.position)
        # Until the tip has its point, the fix may only have been amended.
        is_known = looks_well and ground.is_tip(max(looks_well))
        if is_known and not any(looks_well.values()):
            open_investigation(ground, "regression", alert.good.position, max(looks_well))
            return
