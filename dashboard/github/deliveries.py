"""Store each event once. If its payload shows that it is irrelevant, record why.

While the database is busy a webhook is spooled to a file, since GitHub neither waits nor retries.
"""

import hashlib
import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from django.db import InterfaceError, OperationalError, connection
from django.utils import timezone
from pydantic import AwareDatetime, ValidationError

from dashboard.celery import broker, nudge
from dashboard.github.commands import command_line_of
from dashboard.github.payloads import (
    EVENTS,
    CheckEvent,
    CommentEvent,
    Event,
    MergeGroupEvent,
    PullEvent,
    PushEvent,
)
from dashboard.models import Delivery, Project
from dashboard.models.fields import without_nul
from perfci.system.atomic_write import write_durably
from perfci.system.broker import SCHEDULER_QUEUE
from perfci.system.home import home_dir
from perfci.wire.base import Value

# GitHub offers to redeliver for three days.
KEPT_FOR = timedelta(days=30)

_PULL_ACTIONS = {
    *("opened", "reopened", "synchronize", "closed", "edited"),
    *("labeled", "unlabeled", "ready_for_review", "converted_to_draft"),
}
BUSY_TIMEOUT_MS = 25

log = logging.getLogger(__name__)


def store(
    name: str, event: Event, guid: str = "", received_at: datetime | None = None
) -> tuple[Delivery, bool]:
    """Return the delivery, and whether it is new. An event found by polling has no guid."""
    repository = event.repository.full_name.lower() if event.repository else ""
    reason = _reason_to_ignore(name, event, repository)
    columns = {
        "guid": guid,
        "received_at": received_at or timezone.now(),
        "event": name,
        "repository": repository,
        "title": without_nul(event.title()),
        "payload": "" if reason else event.model_dump_json(),
        "state": Delivery.State.IGNORED if reason else Delivery.State.WAITING,
        "note": reason,
    }
    identity = f"{name}/{guid or event.model_dump_json()}"
    if isinstance(event, CommentEvent) and not reason:
        # A webhook and a poll may both bring a command, which must be obeyed once.
        comment = event.comment
        identity = repr((repository, event.issue.number, comment.id, comment.user, comment.body))
    delivery, is_new = Delivery.objects.get_or_create(key=_digest(identity), defaults=columns)
    if is_new and not reason:
        nudge("deliveries")
    return delivery, is_new


def store_unreadable(name: str, guid: str, problem: str) -> Delivery:
    note = without_nul(f"Not a {name} payload: {problem}.")
    columns = {"guid": guid, "event": name, "state": Delivery.State.IGNORED, "note": note}
    return Delivery.objects.get_or_create(key=_digest(f"unreadable/{guid}"), defaults=columns)[0]


def forget_old_deliveries() -> None:
    Delivery.objects.filter(received_at__lt=timezone.now() - KEPT_FOR).delete()


def _reason_to_ignore(name: str, event: Event, repository: str) -> str:
    if name not in EVENTS:
        return f"perfci has no use for {name} events."
    if not repository:
        return "The webhook works." if name == "ping" else "It names no repository."
    if not Project.objects.filter(github=repository).exists():
        return f'No project\'s suite has github = "{repository}".'
    match event:
        case PushEvent() if not event.ref.startswith("refs/heads/"):
            return "Only branches are watched."
        case PushEvent() if not event.after.strip("0"):
            return "The branch was deleted."
        case PullEvent() if event.action not in _PULL_ACTIONS:
            return "It changes nothing that is measured."
        case MergeGroupEvent() if event.action not in ("checks_requested", "destroyed"):
            return "It neither starts nor ends a merge group."
        case CommentEvent() if event.issue.pull_request is None:
            return "It is on an issue, not on a pull request."
        case CommentEvent() if event.action != "created":
            return "Only new comments are read."
        case CommentEvent() if command_line_of(event.comment.body) is None:
            return "It does not start with /perfci."
        case CheckEvent() if event.action != "rerequested":
            return "It does not ask for another run."
    return ""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class _Spooled(Value):
    name: str
    guid: str
    payload: str
    received_at: AwareDatetime


def store_promptly(name: str, event: Event, guid: str) -> tuple[Delivery, bool] | None:
    """Store the event as `store` does, or else spool it and return None."""
    with suppress(OperationalError, InterfaceError), _short_busy_timeout():
        return store(name, event, guid)
    payload = event.model_dump_json()
    spooled = _Spooled(name=name, guid=guid, payload=payload, received_at=timezone.now())
    path = home_dir("deliveries") / f"{time.time_ns()}-{uuid.uuid4().hex}.json"
    write_durably(path, [spooled.model_dump_json().encode()])
    # `nudge` cannot be used here, since it asks the database whether a transaction is open.
    broker().send("deliveries", SCHEDULER_QUEUE)
    return None


def store_spooled() -> None:
    for path in sorted(home_dir("deliveries").glob("*.json")):
        # Another scheduler may have been first. Storing twice changes nothing.
        with suppress(FileNotFoundError):
            try:
                spooled = _Spooled.model_validate_json(path.read_bytes())
                event = EVENTS.get(spooled.name, Event).model_validate_json(spooled.payload)
            except ValidationError:
                aside = path.rename(path.with_suffix(".unreadable"))
                log.error("cannot read the delivery in %s; redeliver it from GitHub", aside)
            else:
                store(spooled.name, event, spooled.guid, spooled.received_at)
                path.unlink()


@contextmanager
def _short_busy_timeout() -> Iterator[None]:
    """Give up quickly if another writer has locked SQLite."""
    if connection.vendor != "sqlite":
        yield
        return
    with connection.cursor() as cursor:
        (usual_ms,) = cursor.execute("PRAGMA busy_timeout").fetchone()
        cursor.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_MS}")
        try:
            yield
        finally:
            cursor.execute(f"PRAGMA busy_timeout = {usual_ms}")
