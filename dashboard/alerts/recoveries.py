"""Notice that an alert seems mended. Only a compare run may say that it is."""

from collections.abc import Iterator
from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from dashboard.alerts.findings import open_fronts
from dashboard.alerts.investigations import open_investigation
from dashboard.alerts.recovery_checks import Signs, signs_of_budget, signs_of_regression, wellness
from dashboard.alerts.scope import Ground
from dashboard.alerts.suspicions import Lead
from dashboard.models import Alert, Investigation

# An alert that goes on looking mended, though runs did not show it, is tried again this often.
TRY_AGAIN_AFTER = timedelta(days=1)

# The positions of a commit that is still bad, and of a later one that may be well.
Span = tuple[int, int]


def suspect_recoveries(ground: Ground, leads: list[Lead]) -> None:
    # A breach that was accepted must still be seen to clear, or the next could not alert.
    watched = Q(state__in=Alert.ACTIVE) | Q(kind=Alert.Kind.BUDGET)
    front = (ground.scenario.name, ground.testbed.pk)
    for alert in ground.project.alerts.filter(watched, resolved_at=None):
        if ground.is_current and front in open_fronts(alert):
            _suspect_recovery(ground, alert, leads)


def _suspect_recovery(ground: Ground, alert: Alert, leads: list[Lead]) -> None:
    here = alert.investigations_in(ground.scenario.name, ground.testbed.pk)
    confirmed = here.exclude(kind=Investigation.Kind.RECOVERY).latest("id")
    tried = here.filter(kind=Investigation.Kind.RECOVERY, id__gt=confirmed.pk)
    if tried.filter(state=Investigation.State.OPEN).exists():
        return
    of_budget = alert.kind == Alert.Kind.BUDGET
    signs = signs_of_budget(ground) if of_budget else signs_of_regression(ground, alert)
    metrics = tuple(dict.fromkeys(metric for metric, _ in signs))
    is_rested = not tried.filter(closed_at__gte=timezone.now() - TRY_AGAIN_AFTER).exists()
    spans = list(_back_at_level(ground, alert, signs, up_to_newest=is_rested and tried.exists()))
    if not of_budget:
        spans += _gains_since(alert, [lead for lead in leads if lead.metric in metrics])
    # A new budget is a new question, even of the same commit.
    budget_pct = ground.scenario.max_overhead_pct
    hoped = {
        each.bad.position
        for each in tried.select_related("bad")
        if each.question.template.scenario.max_overhead_pct == budget_pct
    }
    baseline = alert.good.sha if alert.good and not of_budget else None
    for first, last in spans:
        if last not in hoped and (first < last or baseline or of_budget):
            asked = {"baseline": baseline, "of_budget": of_budget, "metrics": metrics}
            open_investigation(ground, "recovery", first, last, alert, **asked)
            return


def _back_at_level(
    ground: Ground, alert: Alert, signs: Signs, *, up_to_newest: bool
) -> Iterator[Span]:
    """Where the points that now look well, in every sign, began."""
    # A culprit that was forced off the branch leaves any point on it to speak for the branch.
    since = -1 if alert.bad.position is None else alert.bad.position
    looks_well = wellness(ground, signs, since)
    newest = max(looks_well, default=-1)
    if not looks_well.get(newest):
        return
    if alert.bad.position is None:
        yield from [(newest, newest)] if ground.is_tip(newest) else []
        return
    still_bad = max((at for at, is_well in looks_well.items() if not is_well), default=since)
    if still_bad < newest:
        yield still_bad, min(at for at in looks_well if at > still_bad)
    if up_to_newest or (still_bad == newest and alert.kind == Alert.Kind.BUDGET):
        yield still_bad, newest


def _gains_since(alert: Alert, leads: list[Lead]) -> list[Span]:
    """Levels drift, and other commits move them too; a step for the better is a sign anyway."""
    since = alert.bad.position
    gains = [lead.suspicion for lead in leads if lead.suspicion.direction == "better"]
    if since is None:
        return []
    return sorted((max(each.good, since), each.bad) for each in gains if each.core[1] > since)
