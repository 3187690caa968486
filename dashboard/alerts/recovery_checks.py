"""Whether a point looks as it did before an alert. A look decides nothing: a compare run does."""

from collections.abc import Callable

from dashboard.alerts.scope import Ground
from dashboard.models import Alert, Series
from perfci.metrics import METRICS

# By metric and role: whether a point's value looks well.
Signs = dict[tuple[str, str], Callable[[float], bool]]


def signs_of_budget(ground: Ground) -> Signs:
    budget_pct = ground.scenario.max_overhead_pct or 0
    return {
        (metric, Series.Role.OVERHEAD): lambda overhead_pct: overhead_pct <= budget_pct
        for metric in ground.scenario.watch
    }


def signs_of_regression(ground: Ground, alert: Alert) -> Signs:
    """By the figures of the last run that confirmed it here."""

    def nearer(well: float, bad: float) -> Callable[[float], bool]:
        return lambda value: abs(value - well) < abs(value - bad)

    here = alert.investigations_in(ground.scenario.name, ground.testbed.pk)
    verdict = alert.confirming_runs.filter(investigation__in=here).latest("id").verdict
    if verdict is None:
        return {}
    typical, signs = verdict.typical, {}
    before = typical.get("base") or typical.get("head-reference", {})
    for metric, change in verdict.metrics.items():
        if change.outcome == "regressed" and metric in before and metric in typical["head"]:
            signs[metric, str(Series.Role.SUBJECT)] = nearer(
                before[metric], typical["head"][metric]
            )
    for metric, change in verdict.overhead_change.items():
        if change.outcome == "regressed" and metric in verdict.overhead_pct:
            was = METRICS[metric].worsening_pct(typical["base-reference"][metric], before[metric])
            signs[metric, str(Series.Role.OVERHEAD)] = nearer(
                was or 0, verdict.overhead_pct[metric]
            )
    return signs


def wellness(ground: Ground, signs: Signs, since: int) -> dict[int, bool]:
    """By position, from `since` on: whether its points look well in every sign."""
    looks_well: dict[int, bool] = {}
    for (metric, role), is_well in signs.items():
        for position, value in ground.values(metric, role, after=since - 1).items():
            looks_well[position] = looks_well.get(position, True) and is_well(value)
    return looks_well
