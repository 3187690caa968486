"""What a maintainer may do with the outbox."""

from django.utils import timezone

from dashboard.celery import nudge
from dashboard.models import Outbox


def retry_all() -> None:
    Outbox.objects.filter(sent_at=None).update(next_try_at=timezone.now())
    for channel in Outbox.Channel:
        nudge(f"send-{channel}")


def discard(pk: int, by: str) -> bool:
    """Drop a waiting message, or return False if it has left the outbox already."""
    waiting = Outbox.objects.filter(pk=pk, sent_at=None)
    return bool(waiting.update(sent_at=timezone.now(), dropped_because=f"Discarded by {by}."))


def send_again(pk: int) -> bool:
    """Queue a dropped message again, or return False. Its recipient is checked as it leaves."""
    dropped = Outbox.objects.filter(pk=pk).exclude(dropped_because="")
    return bool(
        dropped.update(sent_at=None, dropped_because="", attempts=0, last_error="", fault="")
    )
