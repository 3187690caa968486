"""A suspected regression that runs could not settle is tried again."""

from django.utils import timezone

from dashboard.alerts.investigations import advance, question_of
from dashboard.alerts.scope import Scope
from dashboard.models import Alert, Investigation
from dashboard.scheduling.isolation import for_each_isolated


def retry_unresolved() -> None:
    due = Investigation.objects.filter(retry_at__lte=timezone.now(), project__paused_at=None)

    def retry_if_still_due(investigation: Investigation) -> None:
        with investigation.project.locked():
            if due.filter(pk=investigation.pk).exists():
                _retry(investigation)

    for_each_isolated(list(due.select_related("project").order_by("retry_at")), retry_if_still_due)


def _retry(investigation: Investigation) -> None:
    scope = Scope.of_investigation(investigation)
    searches = scope.investigations.filter(kind=Investigation.Kind.REGRESSION)
    if searches.filter(state=Investigation.State.OPEN).exists():
        # The open search may answer this one too.
        return
    if investigation.scenario not in scope.project.suite.scenarios:
        investigation.shelve()
    elif any(end and end.position is None for end in (investigation.good, investigation.bad)):
        investigation.give_up("Its commits were forced off the branch.")
    elif alert := _alert_within(investigation):
        investigation.give_up(f"Alert {alert.pk} has since been raised within its range.")
    else:
        # Use the current thresholds, since the search's note may have advised raising them.
        suspected_pct = investigation.question.suspected_pct
        question = question_of(
            scope,
            "regression",
            investigation.shas,
            investigation.tries,
            suspected_pct=suspected_pct,
        )
        investigation.reopen(question)
        advance(investigation)


def _alert_within(investigation: Investigation) -> Alert | None:
    return investigation.project.alerts.filter(
        kind=Alert.Kind.REGRESSION,
        bad__sha__in=investigation.shas[1:],
        opened_at__gt=investigation.opened_at,
        investigations__scenario=investigation.scenario,
        investigations__testbed=investigation.testbed_id,
    ).first()
