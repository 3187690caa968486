"""Which parts of the service are alive, and since when.

Heartbeats also show that the clock was set back, which is handled here and nowhere else.
"""

import logging
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from dashboard.models import (
    ClusterJob,
    Delivery,
    GitHubPoll,
    Heartbeat,
    Investigation,
    Notice,
    Outbox,
    Project,
    Run,
    Worker,
)
from dashboard.models.fleet import SILENCE

# A last heartbeat that lies further ahead than this shows that the clock was set back.
_CLOCK_SKEW = timedelta(seconds=10)

log = logging.getLogger(__name__)


def interval_s() -> float:
    return min(5, settings.LEASE_S / 12)


def beat(part: str) -> None:
    now = timezone.now()
    own = Heartbeat.objects.filter(part=part)
    if own.filter(at__range=(now - _longest_gap(), now + _CLOCK_SKEW)).update(at=now):
        return
    if own.filter(at__gt=now + _CLOCK_SKEW).exists():
        _make_all_due()
    Heartbeat.objects.update_or_create(part=part, defaults={"at": now, "unbroken_since": now})


def alive() -> list[str]:
    now = timezone.now()
    recent = Heartbeat.objects.filter(at__range=(now - SILENCE, now + SILENCE))
    return list(recent.order_by("part").values_list("part", flat=True))


def has_stopped(part: str) -> bool:
    """Tell whether a part was once alive, and is not now."""
    return Heartbeat.objects.filter(part=part).exists() and part not in alive()


def has_been_up_for(part: str, seconds: float) -> bool:
    now = timezone.now()
    since = now - timedelta(seconds=seconds)
    heartbeats = Heartbeat.objects.filter(part=part, at__gte=now - _longest_gap())
    return heartbeats.filter(unbroken_since__lte=since).exists()


def _longest_gap() -> timedelta:
    """An outage that is shorter than this costs no worker its lease."""
    return timedelta(seconds=settings.LEASE_S / 3)


def _make_all_due() -> None:
    """After the clock jumps back, stored times lie in the future. Make every deadline due now."""
    now = timezone.now()
    log.warning("the clock has been set back, so every deadline is due now")
    lease_end = now + timedelta(seconds=settings.LEASE_S)
    latest_times = [
        (Run.objects.filter(state=Run.State.RUNNING), "lease_ends_at", lease_end),
        (Run.objects.filter(state=Run.State.RUNNING), "started_at", now),
        (Run.objects.filter(state=Run.State.QUEUED), "not_before", now),
        (Run.objects.exclude(waiting_since=None), "waiting_since", now),
        (Worker.objects.all(), "seen_at", now),
        (Worker.objects.all(), "avoided_until", now),
        (ClusterJob.holding(), "retry_at", now),
        (Investigation.objects.all(), "retry_at", now),
        (Outbox.objects.filter(sent_at=None), "next_try_at", now),
        (Outbox.objects.filter(sent_at=None), "held_until", lease_end),
        (Delivery.objects.filter(state=Delivery.State.WAITING), "next_try_at", now),
        (Notice.objects.filter(cleared_at=None), "seen_at", now),
    ]
    for rows, column, latest in latest_times:
        rows.filter(**{f"{column}__gt": latest}).update(**{column: latest})
    # These columns hold when a poll last ran, and null makes the next one due.
    Project.objects.filter(polled_at__gt=now).update(polled_at=None)
    GitHubPoll.objects.filter(tried_at__gt=now).update(tried_at=None)
