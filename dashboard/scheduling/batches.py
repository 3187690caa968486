"""Work through many items without holding up other writers, or failing all for one."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from django.db import connection

from dashboard.models import Project

T = TypeVar("T")

_TURN_S = 0.25
_PAUSE_S = 0.12


def yielding_to_writers(items: Iterable[T]) -> Iterator[T]:
    """Yield the items, pausing for SQLite's other writers. Write each in its own transaction.

    Waiting writers do not queue: they retry ten times a second. So even short transactions would
    keep them out, if each began as soon as the last had ended.
    """
    began = time.monotonic()
    for item in items:
        can_yield = connection.vendor == "sqlite" and not connection.in_atomic_block
        if can_yield and time.monotonic() - began > _TURN_S:
            time.sleep(_PAUSE_S)
            began = time.monotonic()
        yield item


def for_each_isolated(items: Iterable[T], work: Callable[[T], object]) -> None:
    """Do the work on every item, and only then raise what failed, so that /healthz shows it."""
    faults: list[Exception] = []
    for item in yielding_to_writers(items):
        try:
            work(item)
        except Project.DoesNotExist:
            # The project was removed after the items were listed.
            continue
        except Exception as error:
            faults.append(error)
    if faults:
        raise ExceptionGroup(f"the work failed for {len(faults)} of its items", faults)


def in_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch
