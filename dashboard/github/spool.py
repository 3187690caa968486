"""Spool a webhook to a file while the database is busy. GitHub neither waits nor retries."""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import InterfaceError, OperationalError, connection
from django.utils import timezone
from pydantic import AwareDatetime, ValidationError

from dashboard.celery import broker
from dashboard.github.deliveries import store
from dashboard.github.payloads import EVENTS, Event
from dashboard.models import Delivery
from perfci.system.atomic_write import write_durably
from perfci.system.broker import SCHEDULER_QUEUE
from perfci.system.home import home_dir
from perfci.wire.base import Value

BUSY_TIMEOUT_MS = 25

log = logging.getLogger(__name__)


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
