"""`max_overhead_pct` needs no history: the newest point alone can raise a suspicion."""

from datetime import timedelta

from django.utils import timezone

from dashboard.alerts.ground import Ground
from dashboard.alerts.investigations import open_investigation
from dashboard.models import Alert, Investigation, Point, Series
from perfci.verdicts import seems_over_budget

# An overhead that sits on its budget would otherwise cost two full compare runs at every commit.
REST_AFTER_UNRESOLVED = timedelta(days=1)


def suspect_breach(ground: Ground) -> None:
    overheads = ground.series.filter(role=Series.Role.OVERHEAD, metric__in=ground.scenario.watch)
    budget_pct = ground.scenario.max_overhead_pct
    if budget_pct is None or not ground.is_current or _is_known(ground):
        return
    points = Point.objects.filter(series__in=overheads, commit__position__isnull=False)
    newest = points.order_by("commit__position").last()
    verdict = newest.run.verdict if newest and newest.run else None
    if not (newest and verdict and (over := seems_over_budget(ground.scenario, verdict))):
        return
    is_far_over = any(
        verdict.overhead_pct[metric] > budget_pct + ground.scenario.min_effect_pct_of(metric)
        for metric in over
    )
    earlier = ground.investigations.filter(
        kind=Investigation.Kind.BUDGET,
        question_json__template__scenario__max_overhead_pct=budget_pct,
    )
    is_resting = earlier.filter(
        state=Investigation.State.UNRESOLVED, closed_at__gte=timezone.now() - REST_AFTER_UNRESOLVED
    ).exists()
    if not earlier.filter(bad=newest.commit).exists() and (is_far_over or not is_resting):
        position = newest.commit.position or 0
        open_investigation(ground, "budget", position, position)


def _is_known(ground: Ground) -> bool:
    """Under way, or told and not yet cleared; a suite edit does not make it news again."""
    breaches = ground.project.investigations.filter(
        kind=Investigation.Kind.BUDGET, scenario=ground.scenario.name, testbed=ground.testbed
    )
    uncleared = Alert.objects.filter(investigations__in=breaches, resolved_at=None)
    return breaches.filter(state=Investigation.State.OPEN).exists() or uncleared.exists()
