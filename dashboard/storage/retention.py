"""Remove what has no value once it is old. Results and an open alert's evidence always stay."""

import logging
import shutil
import time
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from django.contrib.sessions.backends.db import SessionStore
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from dashboard.models import Alert, AlertEvent, Investigation, Notice, Outbox, Run
from dashboard.models.runs import RUNS_PER_GROUP
from perfci.system.home import home_dir, numbered
from perfci.system.settings import whole_number

MAX_DAYS = 36_500
# Nothing is still being written to a draft this old.
DRAFT_AGE = timedelta(days=1)
# A run's folder is searched for drafts for this long after its end, and again once it is old.
DRAFT_SEARCH = timedelta(days=7)

# These are named one by one, so that a new kind of file is kept until someone decides otherwise.
_LOGS_AND_PROFILES = (".log", ".folded.gz", ".json.gz")
_DRAFTS = ("deliveries/*.draft", "mail/*.draft", "broker/*/*.draft", "mirrors/.bundle-*")
# This file marks a group of runs with nothing left to remove, so that pruning can skip it.
_PRUNED_MARK = ".pruned"
_ROWS_PER_DELETE = 500

log = logging.getLogger(__name__)


def days_from_environment() -> int:
    return whole_number("PERFCI_RETENTION_DAYS", least=0, most=MAX_DAYS) or MAX_DAYS


# This is read on import, so that a bad value stops the scheduler as it starts.
KEPT_FOR = timedelta(days=days_from_environment())


def prune() -> None:
    # Files go first, since on a full disk that makes the room that the database needs.
    cutoff = timezone.now() - KEPT_FOR
    _prune_trials(cutoff)
    for pattern in _DRAFTS:
        for path in home_dir().glob(pattern):
            _remove_if_older(path, DRAFT_AGE)
    for path in home_dir().glob("mail/*.eml"):
        _remove_if_older(path, KEPT_FOR)
    _prune_outbox(cutoff)
    SessionStore.clear_expired()


def _prune_trials(cutoff: datetime) -> None:
    removed = 0
    for number, group in numbered(home_dir("trials")).items():
        if (group / _PRUNED_MARK).exists():
            continue
        first, last = number * RUNS_PER_GROUP, (number + 1) * RUNS_PER_GROUP - 1
        runs = Run.objects.filter(pk__range=(first, last))
        old = set(runs.filter(ended_at__lt=cutoff).values_list("pk", flat=True)) - _evidence()
        searched = runs.filter(ended_at__range=(cutoff, timezone.now() - DRAFT_SEARCH))
        skipped = set(searched.values_list("pk", flat=True))
        for run, folder in numbered(group).items():
            for path in () if run in skipped else folder.glob("*/*"):
                if path.name.startswith("."):
                    _remove_if_older(path, DRAFT_AGE)
                elif run in old and path.name.endswith(_LOGS_AND_PROFILES):
                    path.unlink(missing_ok=True)
                    removed += 1
        if len(old) == runs.count() and Run.objects.filter(pk__gt=last).exists():
            (group / _PRUNED_MARK).touch()
    if removed:
        log.info("removed %d logs and profiles older than %d days", removed, KEPT_FOR.days)


def _evidence() -> set[int]:
    """Return the ids of the runs of open alerts and investigations, and of their end commits."""
    alerts = Alert.objects.filter(state__in=Alert.ACTIVE)
    pursued = Investigation.objects.filter(Q(state=Investigation.State.OPEN) | Q(alerts__in=alerts))
    ends = [rows.values(end) for rows in (alerts, pursued) for end in ("good", "bad")]
    queries = [
        alerts.values_list("run"),
        alerts.values_list("evidence"),
        pursued.values_list("runs"),
        *(Run.objects.filter(commit__in=commits).values_list("pk") for commits in ends),
    ]
    return {run for query in queries for (run,) in query}


def _prune_outbox(cutoff: datetime) -> None:
    """Delete old messages, except those whose recipients still await the mail of a recovery."""
    unresolved = Alert.objects.filter(resolved_at=None).values_list("pk", flat=True)
    with_news = AlertEvent.objects.exclude(pending_news="").values_list("alert", flat=True)
    uncleared = Notice.objects.filter(cleared_at=None).values_list("pk", flat=True)
    # With the queries in this order, an alert that resolves between them is in one of them.
    awaiting_reply = {f"alert/{pk}" for pk in (*unresolved, *with_news)}
    awaiting_reply |= {f"notice/{pk}" for pk in uncleared}
    old = Outbox.objects.filter(sent_at__lt=cutoff)
    spent = [
        pk
        for pk, key in old.values_list("pk", "key").iterator()
        if "/".join(key.split("/")[:2]) not in awaiting_reply
    ]
    # Deleting a message would take its replies with it.
    followed = Outbox.objects.exclude(sent_at__lt=cutoff).exclude(follows=None).values("follows")
    for start in range(0, len(spent), _ROWS_PER_DELETE):
        batch = old.filter(pk__in=spent[start : start + _ROWS_PER_DELETE]).exclude(pk__in=followed)
        # Lock the rows, since a report that is kept up to date may be posted again at any moment.
        with transaction.atomic():
            batch.filter(
                pk__in=list(batch.select_for_update().values_list("pk", flat=True))
            ).delete()


def _remove_if_older(path: Path, age: timedelta) -> None:
    with suppress(FileNotFoundError):
        if time.time() - path.lstat().st_mtime > age.total_seconds():
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()
