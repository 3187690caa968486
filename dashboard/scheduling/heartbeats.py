"""Which parts of the service are alive, and since when."""

from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from dashboard.models.fleet import SILENCE, Heartbeat


def interval_s() -> float:
    return min(5, settings.LEASE_S / 12)


def beat(part: str) -> None:
    now = timezone.now()
    if not Heartbeat.objects.filter(part=part, at__gte=now - _longest_gap()).update(at=now):
        Heartbeat.objects.update_or_create(part=part, defaults={"at": now, "unbroken_since": now})


def is_alive(part: str) -> bool:
    return Heartbeat.objects.filter(part=part, at__gte=timezone.now() - SILENCE).exists()


def has_been_up_for(part: str, seconds: float) -> bool:
    now = timezone.now()
    since = now - timedelta(seconds=seconds)
    heartbeats = Heartbeat.objects.filter(part=part, at__gte=now - _longest_gap())
    return heartbeats.filter(unbroken_since__lte=since).exists()


def _longest_gap() -> timedelta:
    """An outage that is shorter than this costs no worker its lease."""
    return timedelta(seconds=settings.LEASE_S / 3)
