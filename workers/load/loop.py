"""The event loop of one process. Each poll reads every ready socket before it parses any."""

import math
import resource
import selectors
import time
from array import array
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import islice

from perfci.errors import Cancelled
from workers.load.connection import tls_context
from workers.load.in_flight import InFlight
from workers.load.records import Recording, Shard
from workers.load.stream_cap import CapWatch

_LONGEST_WAIT_S = 0.05
_SHORT_WAIT_S = 0.002
# The selector rounds its timeout up to a whole millisecond.
_SELECTOR_GRAIN_S = 0.001
_MAX_OPENING_S = 0.3
_ACCEPT_S = 0.0005
_SPARE_FILES = 1024
_MAX_OPEN_LOOP_STREAMS = 20_000
_HOLD_OPENING_PER_STREAM_S = 0.002


def record(
    shard: Shard,
    should_stop: Callable[[], bool],
    await_start: Callable[[], float] = time.monotonic,
) -> Recording:
    """Connect, call await_start for the moment at which the load begins, and send it."""
    streams = shard.concurrency or _MAX_OPEN_LOOP_STREAMS
    allow_streams(streams * len(shard.endpoints))
    if any(endpoint.tls for endpoint in shard.endpoints):
        tls_context()
    with selectors.DefaultSelector() as selector, closing(InFlight(shard, selector)) as in_flight:
        loop = _Loop(shard, selector, in_flight, should_stop)
        loop.connect_ahead()
        return loop.run(await_start())


def hold_streams(shard: Shard, should_stop: Callable[[], bool]) -> int | None:
    """Send all the shard's requests at once, and return how many the server streams together.

    None means that it kept beginning streams, yet never ran them all together, so that more
    requests would show no cap either. Either way, all streams are dropped at the end.
    """
    with selectors.DefaultSelector() as selector, closing(InFlight(shard, selector)) as in_flight:
        loop = _Loop(shard, selector, in_flight, should_stop)
        # A server that is busy streaming accepts connections so slowly that it would seem capped.
        loop.connect_ahead(_HOLD_OPENING_PER_STREAM_S * len(shard.requests))
        return loop.hold()


def allow_streams(wanted: int) -> int:
    """Raise the limit on open files, and return how many of these streams it lets be open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        raised = max(soft, min(wanted + _SPARE_FILES, hard))
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(wanted, max(allowed - _SPARE_FILES, allowed // 2))


class _Loop:
    def __init__(
        self,
        shard: Shard,
        selector: selectors.BaseSelector,
        in_flight: InFlight,
        should_stop: Callable[[], bool],
    ) -> None:
        self._shard, self._selector, self._in_flight = shard, selector, in_flight
        self._should_stop = should_stop
        self._unsent = deque(each for each in shard.requests if not each.turn)
        self._lags_s = array("f")

    def connect_ahead(self, longest_s: float = _MAX_OPENING_S) -> None:
        """Open the first wave's connections, and let the server accept them before the load."""
        first_wave = list(islice(self._unsent, self._shard.concurrency or 1))
        began_s = time.monotonic()
        for request in first_wave:
            self._in_flight.pool_of(request).open_ahead()
        accepted_s = began_s + _SHORT_WAIT_S + _ACCEPT_S * len(first_wave)
        while (now_s := time.monotonic()) < began_s + longest_s:
            self._poll(_SHORT_WAIT_S)
            if not self._in_flight.check_timers() and now_s > accepted_s:
                break
        del self._lags_s[:]

    def run(self, start_s: float) -> Recording:
        in_flight, failure_limit = self._in_flight, self._in_flight.failure_limit
        cpu_at_start_s, stall_check_s, soon = time.thread_time(), start_s, False
        self._poll(0)
        while self._has_work() and not failure_limit.reached:
            wait_s = self._launch_due(start_s)
            if soon:
                wait_s = min(wait_s, _SHORT_WAIT_S)
            elif pause_s := min(wait_s, in_flight.harmless_pause_s()):
                time.sleep(pause_s)
                wait_s -= pause_s
            self._poll(wait_s)
            soon = in_flight.check_timers()
            if (now_s := time.monotonic()) >= stall_check_s:
                in_flight.end_stalled()
                stall_check_s = now_s + 2 * _LONGEST_WAIT_S
        gave_up = f"given up: {failure_limit.reached}" if self._has_work() else None
        if gave_up:
            in_flight.abandon(gave_up)
        busy_share = (time.thread_time() - cpu_at_start_s) / (time.monotonic() - start_s)
        return Recording(
            tuple(in_flight.replies), self._lags_s, busy_share, in_flight.resent, gave_up
        )

    def hold(self) -> int | None:
        in_flight, watch = self._in_flight, CapWatch(len(self._unsent))
        started_s = time.monotonic()
        while self._unsent:
            in_flight.launch(self._unsent.popleft(), None)
        while True:
            now_s = time.monotonic()
            match watch.next_step(now_s - started_s, in_flight.chunks_so_far(), in_flight.replies):
                case "found":
                    return watch.peak
                case "no cap":
                    return None
                case "drop a stream":
                    in_flight.drop_a_stream()
            while time.monotonic() < now_s + _LONGEST_WAIT_S:
                self._poll(_SHORT_WAIT_S)
                in_flight.check_timers()
            in_flight.end_stalled()

    def _has_work(self) -> bool:
        return bool(self._unsent or self._in_flight or self._in_flight.conversations.pausing)

    def _launch_due(self, start_s: float) -> float:
        """Return how long the loop may wait for bytes."""
        in_flight, conversations = self._in_flight, self._in_flight.conversations
        now_s = time.monotonic()
        while self._has_work() and not in_flight.failure_limit.reached:
            opening_s, later_s = self._next_opening_s(start_s), conversations.next_due_s
            due_s = min(opening_s, later_s)
            if due_s - now_s > 2 * _SELECTOR_GRAIN_S:
                return min(_LONGEST_WAIT_S, due_s - now_s - 2 * _SELECTOR_GRAIN_S)
            if due_s > now_s:
                time.sleep(max(0, min(due_s - time.monotonic(), _SELECTOR_GRAIN_S / 4)))
                return 0
            request = conversations.take_next() if later_s <= opening_s else self._unsent.popleft()
            in_flight.launch(request, None if self._shard.concurrency else due_s)
        return 0

    def _next_opening_s(self, start_s: float) -> float:
        """Return when the next conversation may start. A paused one keeps its slot, as users do."""
        if not self._unsent:
            return math.inf
        if not self._shard.concurrency:
            return start_s + self._unsent[0].due_s
        taken = len(self._in_flight) + self._in_flight.conversations.pausing
        return 0 if taken < self._shard.concurrency else math.inf

    def _poll(self, wait_s: float) -> None:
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
            self._in_flight.receive(connection, data, arrival_s)
            if arrival_s < oldest_s:
                oldest_s = arrival_s
        self._lags_s.append(time.monotonic() - oldest_s)


def _wall_offset_s() -> float:
    """Return the wall clock less the monotonic one, from two readings with no pause between."""
    while True:
        before_s, wall_s, after_s = time.monotonic(), time.time(), time.monotonic()
        if after_s - before_s < 1e-4:
            return wall_s - before_s
