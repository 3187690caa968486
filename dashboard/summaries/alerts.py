"""An alert in words, and how well a project's alerts have done."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from django.db.models import Count, Prefetch, Q, QuerySet, prefetch_related_objects

from dashboard.models import Alert, Investigation, Project, Run
from perfci.wire.diagnosis import Cause, Diagnosis
from perfci.wording.findings import what_happened, with_commit

ALERTS_TIMED = 100


@dataclass(frozen=True)
class Record:
    alerts: int
    # These were triaged or resolved. An open alert may yet prove real or false.
    settled: int
    false_alarms: int
    false_alarm_pct: float | None
    # The time from a commit to its alert, over the latest confirmed regressions.
    median_detection_s: float | None


def record_of(project: Project) -> Record:
    counts = project.alerts.aggregate(
        alerts=Count("pk"),
        settled=Count("pk", filter=~Q(state=Alert.State.OPEN)),
        false_alarms=Count("pk", filter=Q(state=Alert.State.FALSE_ALARM)),
    )
    real = project.alerts.filter(kind=Alert.Kind.REGRESSION).exclude(state=Alert.State.FALSE_ALARM)
    times = real.order_by("-id").values_list("bad__committed_at", "opened_at")[:ALERTS_TIMED]
    delays_s = [max(0, (opened - committed).total_seconds()) for committed, opened in times]
    settled = counts["settled"]
    return Record(
        **counts,
        false_alarm_pct=100 * counts["false_alarms"] / settled if settled else None,
        median_detection_s=median(delays_s) if delays_s else None,
    )


def prefetch_plans(alerts: Sequence[Alert]) -> None:
    """Load their runs' plans at once, so that `Alert.simulated` makes no query for each."""
    prefetch_related_objects(alerts, Prefetch("run", Run.objects.only("plan_json")))


def confirming_runs(alert: Alert) -> list[Run]:
    """Return the compare runs that confirmed it. The one behind its headline comes first."""
    runs = alert.confirming_runs.select_related("project", "commit", "base", "testbed")
    first = [alert.run] if alert.run else []
    return [run for run in dict.fromkeys([*first, *runs.order_by("id")]) if run.verdict_json]


def first_cause_label(alert: Alert) -> str:
    """Return a label such as "Cause". The alert must have a cause."""
    return Diagnosis(causes=(Cause.model_validate(alert.causes_json[0]),)).label_of(0)


def place_of(alert: Alert) -> str:
    """Return a phrase such as "Regressed at 2a4822a"."""
    return with_place_of(alert, what_happened(alert.kind))


def with_place_of(alert: Alert, what: str, preposition: str = "at") -> str:
    """Name the commits on the alert's row, since its finding may predate a correction."""
    return with_commit(
        what,
        alert.good.sha if alert.good else None,
        alert.bad.sha,
        is_culprit=bool(alert.culprit_id),
        first_measurable=alert.first_measurable,
        preposition=preposition,
    )


def light_investigations(rows: QuerySet[Investigation]) -> QuerySet[Investigation]:
    """Order investigations newest first, and load only what a list shows."""
    light = rows.defer("question_json", "shas", "findings_json")
    return light.select_related("good", "bad").order_by("-id")
