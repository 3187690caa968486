"""A delivery is handled in two steps.

The first asks git and GitHub, which may be slow or repeated, and returns an Effect. The second
calls the Effect, which writes to the database exactly once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dashboard.models import Run


@dataclass(frozen=True)
class Handled:
    note: str
    queued: Sequence[Run] = ()
    ignored: bool = False


# Called under the project's lock, in the transaction that marks the delivery as handled.
Effect = Callable[[], Handled]


def ignore(reason: str) -> Effect:
    return lambda: Handled(reason, ignored=True)
