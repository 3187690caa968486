"""Whether a point looks as it did before an alert. A look decides nothing: a compare run does."""

from collections.abc import Callable

from dashboard.alerts.scope import Scope
from dashboard.models import Alert, Series
from perfci.metrics import METRICS

# By metric and role: whether a point's value looks recovered.
RecoveryChecks = dict[tuple[str, str], Callable[[float], bool]]


def checks_of_budget(scope: Scope) -> RecoveryChecks:
    budget_pct = scope.scenario.max_overhead_pct or 0
    return {
        (metric, Series.Role.OVERHEAD): lambda overhead_pct: overhead_pct <= budget_pct
        for metric in scope.scenario.watch
    }


def checks_of_regression(scope: Scope, alert: Alert) -> RecoveryChecks:
    """By the figures of the last run that confirmed it here."""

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
            was = METRICS[metric].worsening_pct(
                typical["base-reference"][metric], before[metric], scope.scenario.offset_of(metric)
            )
            checks[metric, str(Series.Role.OVERHEAD)] = nearer(
                was or 0, verdict.overhead_pct[metric]
            )
    return checks


def recovered_by_position(scope: Scope, checks: RecoveryChecks, since: int) -> dict[int, bool]:
    """By position, from `since` on: whether its points look recovered in every check."""
    looks_recovered: dict[int, bool] = {}
    for (metric, role), is_recovered in checks.items():
        for position, value in scope.values(metric, role, after=since - 1).items():
            looks_recovered[position] = looks_recovered.get(position, True) and is_recovered(value)
    return looks_recovered
