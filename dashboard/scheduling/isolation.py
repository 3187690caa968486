"""A periodic job serves every project, so one project's fault must not stop it."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from dashboard.models import Project
from dashboard.scheduling.write_turns import yielding_to_writers

T = TypeVar("T")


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
