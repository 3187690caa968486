"""Send what is due. Each channel is a job of its own, so that one that hangs delays no other."""

import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import timedelta
from functools import partial

from django.conf import settings
from django.db import Error, connection
from django.db.models import Q, QuerySet
from django.utils import timezone

from dashboard.github import reports
from dashboard.models import Outbox
from dashboard.notify import alerts, passwords, slack
from dashboard.notify.notices import send_notice
from dashboard.outbox.retries import (
    Unavailable,
    Undeliverable,
    is_due,
    log_failed_try,
    next_try_at,
    reason_for,
)
from perfci.system.periodic import every

SENDERS: dict[str, Callable[[Outbox], None]] = {
    "alert": alerts.send_alert,
    "recovery": alerts.send_recovery,
    "relapse": alerts.send_relapse,
    "assignment": alerts.send_assignment,
    "password-reset": passwords.send_password_reset,
    "notice": send_notice,
    "slack": slack.send,
    "slack-alert": alerts.send_to_slack,
    "check": reports.send_check,
    "comment": reports.send_comment,
    "reaction": reports.send_reaction,
}

# A failure that took this long was a timeout, which its project's other messages would repeat.
SLOW_FAILURE_S = 5

log = logging.getLogger(__name__)


def send_due(channel: str) -> None:
    due = Outbox.objects.filter(is_due(), channel=channel, sent_at=None)
    ready = due.filter(_is_unleased(), Q(follows=None) | Q(follows__sent_at__isnull=False))
    timed_out: set[int | None] = set()
    # Messages that have failed before go last, so that they delay no new one.
    for pk, project in list(ready.order_by("attempts", "id").values_list("pk", "project")):
        # The update is conditional, so that only one of two schedulers sends the message.
        if project in timed_out or not _lease(due.filter(_is_unleased(), pk=pk)):
            continue
        message, began_s = Outbox.objects.filter(pk=pk).first(), time.monotonic()
        if message and not _send(message) and time.monotonic() - began_s > SLOW_FAILURE_S:
            timed_out.add(project)


def _is_unleased() -> Q:
    return Q(held_until__lte=timezone.now())


def _lease(row: QuerySet[Outbox]) -> int:
    """Reserve the message for one lease, after which another scheduler may send it."""
    return row.update(held_until=timezone.now() + timedelta(seconds=settings.LEASE_S))


def _renew_lease(row: QuerySet[Outbox]) -> None:
    with closing(connection), suppress(Error):
        _lease(row)


def _send(message: Outbox) -> bool:
    """Send the message or drop it, or return False if it is to be tried again."""
    row = Outbox.objects.filter(pk=message.pk)
    # A report that changed while it was being sent stays in the outbox.
    unchanged = row.filter(revision=message.revision)
    try:
        with every(settings.LEASE_S / 3, partial(_renew_lease, row)):
            SENDERS[message.kind](message)
    except Undeliverable as error:
        log.warning("%s is not sent: %s", message.key, error)
        unchanged.update(sent_at=timezone.now(), attempts=0, dropped_because=reason_for(error))
    except Exception as error:
        failures = message.attempts + 1
        row.update(
            attempts=failures,
            last_error=log_failed_try(message.key, error, message.last_error),
            fault=error.fault if isinstance(error, Unavailable) else Outbox.Fault.OUTAGE,
            next_try_at=next_try_at(failures, error),
        )
        return False
    else:
        cleared = {"attempts": 0, "last_error": "", "dropped_because": ""}
        unchanged.update(sent_at=timezone.now(), subject=message.subject, **cleared)
    finally:
        row.update(held_until=timezone.now())
    return True
