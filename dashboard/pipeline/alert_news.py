"""Announce the pending events of alerts."""

from django.db import transaction

from dashboard.alerts.budgets import suppress_if_already_mailed, sync_breach_acceptance
from dashboard.alerts.findings import acceptance_of
from dashboard.models import Alert, AlertEvent, Project
from dashboard.notify.alerts import announce_alert, announce_recovery, announce_relapse


@transaction.atomic
def announce_pending(project: Project) -> None:
    """Put the pending events of the project's alerts in the outbox, oldest first."""
    project.lock()
    pending = AlertEvent.objects.exclude(pending_news="").filter(alert__project=project)
    for event in list(pending):
        match event.pending_news:
            case AlertEvent.News.OPENED:
                _announce_unless_known(event.alert)
                # Its pull request may have accepted it, or that acceptance may have been withdrawn.
                sync_breach_acceptance(event.alert)
            case AlertEvent.News.RESOLVED:
                announce_recovery(event.alert)
            case AlertEvent.News.RELAPSED:
                announce_relapse(event.alert)
        AlertEvent.objects.filter(pk=event.pk).update(pending_news="")


def _announce_unless_known(alert: Alert) -> None:
    """Skip an alert that its pull request accepted, or that another alert's mail reported."""
    if alert.resolved_at:
        announce_alert(alert)
    elif acceptance := acceptance_of(alert):
        alert.accept(note=acceptance)
    elif not suppress_if_already_mailed(alert):
        announce_alert(alert)
