"""Send what is due. Each channel is a job of its own, so that one that hangs delays no other."""

import logging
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
from dashboard.notify import alerts, slack
from dashboard.notify.notices import send_notice
from dashboard.outbox.retries import next_try_at, reason_for
from perfci.errors import PerfciError
from perfci.system.periodic import every

SENDERS: dict[str, Callable[[Outbox], None]] = {
    "alert": alerts.send_alert,
    "recovery": alerts.send_recovery,
    "relapse": alerts.send_relapse,
    "notice": send_notice,
    "slack": slack.send,
    "check": reports.send_check,
    "comment": reports.send_comment,
    "reaction": reports.send_reaction,
}

log = logging.getLogger(__name__)


def send_mail() -> None:
    send_due(Outbox.Channel.MAIL)


def send_github() -> None:
    send_due(Outbox.Channel.GITHUB)


def send_slack() -> None:
    send_due(Outbox.Channel.SLACK)


def send_due(channel: str) -> None:
    now = timezone.now()
    due = Outbox.objects.filter(
        channel=channel, sent_at=None, next_try_at__lte=now, held_until__lte=now
    )
    in_turn = due.filter(Q(follows=None) | Q(follows__sent_at__isnull=False))
    for pk in list(in_turn.order_by("id").values_list("pk", flat=True)):
        # Conditional, so that of two schedulers only one sends it.
        if _hold(due.filter(pk=pk)) and (message := Outbox.objects.filter(pk=pk).first()):
            _send(message)


def _hold(row: QuerySet[Outbox]) -> int:
    """If its sender dies, a message waits for one lease."""
    return row.update(held_until=timezone.now() + timedelta(seconds=settings.LEASE_S))


def _hold_longer(row: QuerySet[Outbox]) -> None:
    with closing(connection), suppress(Error):
        _hold(row)


def _send(message: Outbox) -> None:
    row = Outbox.objects.filter(pk=message.pk)
    try:
        with every(settings.LEASE_S / 3, partial(_hold_longer, row)):
            SENDERS[message.kind](message)
    except Exception as error:
        reason, failures = reason_for(error), message.attempts + 1
        if reason != message.last_error:
            is_bug = not isinstance(error, PerfciError)
            log.warning("%s will be tried again: %s", message.key, reason, exc_info=is_bug)
        row.update(attempts=failures, last_error=reason, next_try_at=next_try_at(failures, error))
    else:
        unchanged = row.filter(revision=message.revision)
        unchanged.update(sent_at=timezone.now(), attempts=0, last_error="")
    row.update(held_until=timezone.now())
