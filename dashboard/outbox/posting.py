"""Put a message in the outbox. Call these in the transaction of what the message reports."""

from typing import Any

from django.db.models import F
from django.utils import timezone

from dashboard.celery import nudge
from dashboard.models import Outbox


def post(key: str, channel: str, kind: str, **columns: Any) -> Outbox:
    """Add the message, unless one with this key is there already."""
    defaults = {"channel": channel, "kind": kind, **columns}
    message, is_new = Outbox.objects.get_or_create(key=key, defaults=defaults)
    if is_new:
        nudge(f"send-{channel}")
    return message


def post_again(key: str, channel: str, kind: str, **columns: Any) -> None:
    """Queue a report again. Its text is written as it is sent, so it is never stale."""
    now = timezone.now()
    message = Outbox.objects.filter(key=key)
    if not message.update(revision=F("revision") + 1):
        post(key, channel, kind, **columns)
        return
    left = message.exclude(sent_at=None)
    if left.update(sent_at=None, dropped_because="", created_at=now, next_try_at=now):
        nudge(f"send-{channel}")
