"""Pause between transactions, so that other writers get SQLite's one write lock.

Waiting writers do not queue: they retry ten times a second. So even short transactions would keep
them out, if each began as soon as the last had ended.
"""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from django.db import connection

T = TypeVar("T")

_TURN_S = 0.25
_PAUSE_S = 0.12


def yielding_to_writers(items: Iterable[T]) -> Iterator[T]:
    """Yield the items, pausing for other writers. Write each in a transaction of its own."""
    began = time.monotonic()
    for item in items:
        can_yield = connection.vendor == "sqlite" and not connection.in_atomic_block
        if can_yield and time.monotonic() - began > _TURN_S:
            time.sleep(_PAUSE_S)
            began = time.monotonic()
        yield item
