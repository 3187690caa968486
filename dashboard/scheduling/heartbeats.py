"""Which parts of the service are alive, and since when."""

from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from dashboard.models.fleet import SILENCE, Heartbeat
from dashboard.scheduling.clock import make_all_due

# A last heartbeat that lies further ahead than this shows that the clock was set back.
_CLOCK_SKEW = timedelta(seconds=10)


def interval_s() -> float:
    return min(5, settings.LEASE_S / 12)


def beat(part: str) -> None:
    now = timezone.now()
    own = Heartbeat.objects.filter(part=part)
    if own.filter(at__range=(now - _longest_gap(), now + _CLOCK_SKEW)).update(at=now):
        return
    if own.filter(at__gt=now + _CLOCK_SKEW).exists():
        make_all_due()
    Heartbeat.objects.update_or_create(part=part, defaults={"at": now, "unbroken_since": now})


def alive() -> list[str]:
    now = timezone.now()
    recent = Heartbeat.objects.filter(at__range=(now - SILENCE, now + SILENCE))
    return list(recent.order_by("part").values_list("part", flat=True))


def has_stopped(part: str) -> bool:
    """False of a part that has never run."""
    return Heartbeat.objects.filter(part=part).exists() and part not in alive()


def has_been_up_for(part: str, seconds: float) -> bool:
    now = timezone.now()
    since = now - timedelta(seconds=seconds)
    heartbeats = Heartbeat.objects.filter(part=part, at__gte=now - _longest_gap())
    return heartbeats.filter(unbroken_since__lte=since).exists()


def _longest_gap() -> timedelta:
    """An outage that is shorter than this costs no worker its lease."""
    return timedelta(seconds=settings.LEASE_S / 3)
