"""With no service to repeat a run later, a command waits a little for what is out of reach."""

import sys
import time
from collections.abc import Callable
from typing import TypeVar

from perfci.errors import PerfciError
from perfci.system.git import RemoteUnreachable
from perfci.wire.results import Plan
from perfci.wording.findings import failure_sentence
from workers.failures import StageFailed

T = TypeVar("T")

RETRY_FOR_S = 60
FIRST_PAUSE_S = 2
LONGEST_PAUSE_S = 10


class OutageRetries:
    """The minute counts from the first failure, since a long build may have come before it."""

    def __init__(self) -> None:
        self._deadline: float | None = None
        self._pause_s = FIRST_PAUSE_S

    def wait_to_retry(self, reason: str) -> bool:
        """Pause before the next try, or return False once the time is up."""
        if self._deadline is None:
            self._deadline = time.monotonic() + RETRY_FOR_S
            said = f"{reason.rstrip('.')}. Trying again for up to {RETRY_FOR_S} s."
            print(f"perfci: {said}", file=sys.stderr, flush=True)
        left_s = self._deadline - time.monotonic()
        if left_s <= 0:
            return False
        time.sleep(min(self._pause_s, left_s))
        self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)
        return True


def retrying_remote(call: Callable[[], T]) -> T:
    """Retry while a git remote is out of reach. Giving up is not reported as bad input."""
    outage = OutageRetries()
    while True:
        try:
            return call()
        except RemoteUnreachable as error:
            if not outage.wait_to_retry(str(error)):
                said = f"the git remote was out of reach for {RETRY_FOR_S} s: {error}"
                raise PerfciError(said) from error


def retrying_outages(plan: Plan, call: Callable[[], T]) -> T:
    """Retry while an index or a hub is out of reach. Any other failure ends the command."""
    outage = OutageRetries()
    while True:
        try:
            return call()
        except StageFailed as error:
            failure = error.failure
            if not (failure.policy.outage_of and outage.wait_to_retry(failure.reason)):
                said = failure_sentence(plan, failure)
                raise PerfciError(f"{said}\n{failure.log_tail}".strip()) from error
