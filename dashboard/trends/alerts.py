"""The series around an alert."""

from dashboard.models import Alert, Series
from dashboard.trends.drawing import trend_png
from dashboard.trends.loading import Window

COMMITS_BEFORE = 40
COMMITS_AFTER = 20


def alert_png(alert: Alert) -> bytes | None:
    """A chart 720 pixels wide, drawn at twice that. None where history has nothing to show."""
    series, window = series_of(alert), window_of(alert)
    return trend_png(alert.project, series, window) if series and window else None


def window_of(alert: Alert) -> Window | None:
    """None once a forced push has taken its commit off the branch."""
    if alert.bad.position is None:
        return None
    good = alert.good.position if alert.good else None
    first = alert.bad.position if good is None else good
    return Window(max(0, first - COMMITS_BEFORE), alert.bad.position + COMMITS_AFTER)


def series_of(alert: Alert) -> list[Series]:
    """Subject and reference, for the first metric that got worse."""
    source = alert.run or alert.investigations.first()
    if not source:
        return []
    known = alert.project.series.filter(
        scenario=source.scenario, fingerprint=source.fingerprint, testbed=source.testbed_id
    )
    series = list(known.exclude(role=Series.Role.OVERHEAD).order_by("-role", "pk"))
    stepped = [each.metric for each in series if alert.bad.sha in each.change_points]
    for metric in (*_worse_metrics(alert), *stepped, *(each.metric for each in series)):
        if found := [each for each in series if each.metric == metric]:
            return found
    return []


def _worse_metrics(alert: Alert) -> list[str]:
    if not alert.run or not (verdict := alert.run.verdict):
        return []
    changes = [*verdict.metrics.items(), *verdict.overhead_change.items()]
    worse = {metric for metric, change in changes if change.outcome == "regressed"}
    watched = alert.run.plan.scenario.watch
    return [*(metric for metric in watched if metric in worse | set(verdict.breached)), *watched]
