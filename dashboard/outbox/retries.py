"""Why a message or a delivery failed, and when to try it again."""

import logging
from datetime import datetime, timedelta

from django.db.models import Q
from django.utils import timezone

from dashboard.models.fields import without_nul
from perfci.errors import PerfciError

LONGEST_PAUSE_S = 600

log = logging.getLogger(__name__)


class Unavailable(PerfciError):
    """An outside system did not do what was asked. The message holds no secret."""

    def __init__(self, message: str, retry_after_s: float = 0, fault: str = "outage") -> None:
        """`fault` is an Outbox.Fault."""
        super().__init__(message)
        self.retry_after_s, self.fault = retry_after_s, fault


class Undeliverable(PerfciError):
    """Trying again would change nothing. The message says why, and holds no secret."""


def is_due() -> Q:
    """Filter rows that have `attempts` and `next_try_at`. A first try never waits."""
    return Q(attempts=0) | Q(next_try_at__lte=timezone.now())


def next_try_at(failures: int, error: Exception) -> datetime:
    """Pauses grow slowly, so that a message is late by about a third of the outage at most."""
    pause_s = min(LONGEST_PAUSE_S, 1.3 ** min(failures, 100))
    asked_s = error.retry_after_s if isinstance(error, Unavailable) else 0
    return timezone.now() + timedelta(seconds=max(pause_s, asked_s))


def reason_for(error: Exception) -> str:
    reason = str(error) if isinstance(error, PerfciError) else f"a fault in perfci: {error!r}"
    return without_nul(reason)[:1000]


def log_failed_try(what: str, error: Exception, last_reason: str) -> str:
    """Return the error's reason. It is logged only if it differs from that of the last try."""
    reason = reason_for(error)
    if reason != last_reason:
        is_bug = not isinstance(error, PerfciError)
        log.warning("%s will be tried again: %s", what, reason, exc_info=is_bug)
    return reason
