"""The event loop of one process. Each turn reads every ready socket before it parses any."""

import resource
import selectors
import time
from array import array
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress

from perfci.errors import Cancelled
from workers.load.connection import tls_context
from workers.load.in_flight import Flights
from workers.load.records import Assignment, Recording

_LONGEST_WAIT_S = 0.05
_SHORT_WAIT_S = 0.002
# The selector rounds its timeout up to a whole millisecond.
_SELECTOR_GRAIN_S = 0.001
_MAX_OPENING_S = 0.3
_ACCEPT_S = 0.0005
_SPARE_FILES = 1024
_MAX_OPEN_LOOP_STREAMS = 20_000


def record(
    assignment: Assignment,
    should_stop: Callable[[], bool],
    await_start: Callable[[], float] = time.monotonic,
) -> Recording:
    """Connect, call await_start for the moment at which the load begins, and send it."""
    streams = assignment.concurrency or _MAX_OPEN_LOOP_STREAMS
    _allow_open_files(streams * len(assignment.endpoints) + _SPARE_FILES)
    if any(endpoint.tls for endpoint in assignment.endpoints):
        tls_context()
    with selectors.DefaultSelector() as selector, closing(Flights(assignment, selector)) as flights:
        loop = _Loop(assignment, selector, flights, should_stop)
        loop.connect_ahead()
        return loop.run(await_start())


def _allow_open_files(wanted: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


class _Loop:
    def __init__(
        self,
        assignment: Assignment,
        selector: selectors.BaseSelector,
        flights: Flights,
        should_stop: Callable[[], bool],
    ) -> None:
        self._assignment, self._selector, self._flights = assignment, selector, flights
        self._should_stop = should_stop
        self._unsent = deque(assignment.requests)
        self._lags_s = array("f")

    def connect_ahead(self) -> None:
        """Open the first wave's connections, and let the server accept them off the clock."""
        first_wave = self._assignment.requests[: self._assignment.concurrency or 1]
        began_s = time.monotonic()
        for request in first_wave:
            self._flights.pool_of(request).open_ahead()
        accepted_s = began_s + _SHORT_WAIT_S + _ACCEPT_S * len(first_wave)
        while (now_s := time.monotonic()) < began_s + _MAX_OPENING_S:
            self._turn(_SHORT_WAIT_S)
            if not self._flights.attend() and now_s > accepted_s:
                break
        del self._lags_s[:]

    def run(self, start_s: float) -> Recording:
        flights, patience = self._flights, self._flights.patience
        cpu_at_start_s, stall_check_s, soon = time.thread_time(), start_s, False
        self._turn(0)
        while (self._unsent or flights) and not patience.exhausted:
            wait_s = self._launch_the_due(start_s)
            if soon:
                wait_s = min(wait_s, _SHORT_WAIT_S)
            elif pause_s := min(wait_s, flights.harmless_pause_s()):
                time.sleep(pause_s)
                wait_s -= pause_s
            self._turn(wait_s)
            soon = flights.attend()
            if (now_s := time.monotonic()) >= stall_check_s:
                flights.end_the_stalled()
                stall_check_s = now_s + 2 * _LONGEST_WAIT_S
        gave_up = f"given up: {patience.exhausted}" if self._unsent or flights else None
        if gave_up:
            flights.abandon(gave_up)
        busy_share = (time.thread_time() - cpu_at_start_s) / (time.monotonic() - start_s)
        return Recording(tuple(flights.replies), self._lags_s, busy_share, flights.resent, gave_up)

    def _launch_the_due(self, start_s: float) -> float:
        """Return how long the loop may wait for bytes."""
        flights, unsent, slots = self._flights, self._unsent, self._assignment.concurrency
        now_s = time.monotonic()
        while unsent and not flights.patience.exhausted:
            if slots:
                if len(flights) >= slots:
                    break
                flights.launch(unsent.popleft(), None)
                continue
            due_s = start_s + unsent[0].due_s
            if due_s - now_s > 2 * _SELECTOR_GRAIN_S:
                return min(_LONGEST_WAIT_S, due_s - now_s - 2 * _SELECTOR_GRAIN_S)
            if due_s > now_s:
                time.sleep(max(0, min(due_s - time.monotonic(), _SELECTOR_GRAIN_S / 4)))
                return 0
            flights.launch(unsent.popleft(), due_s)
        return _LONGEST_WAIT_S if flights else 0

    def _turn(self, wait_s: float) -> None:
        if self._should_stop():
            raise Cancelled("the load was cancelled")
        ready = self._selector.select(wait_s)
        if not ready:
            return
        oldest_s = time.monotonic()
        wall_offset_s = _wall_offset_s()
        reads = []
        for key, events in ready:
            connection = key.data
            if events & selectors.EVENT_WRITE:
                connection.write()
            if events & selectors.EVENT_READ:
                reads.append((connection, *connection.read(wall_offset_s)))
        for connection, data, arrival_s in reads:
            self._flights.receive(connection, data, arrival_s)
            if arrival_s < oldest_s:
                oldest_s = arrival_s
        self._lags_s.append(time.monotonic() - oldest_s)


def _wall_offset_s() -> float:
    """The wall clock less the monotonic one, read again if a pause came between the two."""
    while True:
        before_s, wall_s, after_s = time.monotonic(), time.time(), time.monotonic()
        if after_s - before_s < 1e-4:
            return wall_s - before_s
