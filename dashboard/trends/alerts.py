"""The series around an alert."""

from dashboard.models import Alert, Series
from dashboard.trends.charts import chart_of
from dashboard.trends.drawing import trend_png
from dashboard.trends.loading import CommitWindow
from perfci.wording.headlines import headline_metric

COMMITS_BEFORE = 40
COMMITS_AFTER = 20


def alert_png(alert: Alert) -> bytes | None:
    """Return a chart to show 720 pixels wide, drawn at twice that, or None with no history."""
    series, window = series_of(alert), window_of(alert)
    if not (series and window):
        return None
    return trend_png(alert.project, chart_of(alert.project, series), window)


def window_of(alert: Alert) -> CommitWindow | None:
    """Return the commits around it, or None once a forced push has dropped its commit."""
    if alert.bad.position is None:
        return None
    good = alert.good.position if alert.good else None
    first = alert.bad.position if good is None else good
    fixed = alert.resolved_by.position if alert.resolved_by else None
    return CommitWindow(
        max(0, first - COMMITS_BEFORE), (fixed or alert.bad.position) + COMMITS_AFTER
    )


def series_of(alert: Alert) -> list[Series]:
    """Return the subject's and the reference's series of the metric that its headline names."""
    source = alert.run or alert.investigations.first()
    if not source:
        return []
    series = list(Series.beside(source).exclude(role=Series.Role.OVERHEAD).order_by("-role", "pk"))
    stepped = [each.metric for each in series if alert.bad.sha in each.change_points]
    for metric in (*_judged_metrics(alert), *stepped, *(each.metric for each in series)):
        if found := [each for each in series if each.metric == metric]:
            return found
    return []


def _judged_metrics(alert: Alert) -> list[str]:
    if not (alert.run and alert.run.verdict):
        return []
    named = headline_metric(alert.run.verdict)
    return [*([named] if named else []), *alert.run.plan.scenario.watch]
