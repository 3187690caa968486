"""Stored times all come from the service's clock. When that is set back, they lie in the future."""

import logging
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from dashboard.models import (
    ClusterJob,
    Delivery,
    GitHubPoll,
    Investigation,
    Notice,
    Outbox,
    Run,
    Worker,
)

log = logging.getLogger(__name__)


def make_all_due() -> None:
    """Nobody knows how much of each wait is left, so none is."""
    now = timezone.now()
    log.warning("the clock has been set back, so all that was waiting is due now")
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
        (GitHubPoll.objects.all(), "tried_at", now),
        (Notice.objects.filter(cleared_at=None), "seen_at", now),
    ]
    for rows, column, latest in latest_times:
        rows.filter(**{f"{column}__gt": latest}).update(**{column: latest})
