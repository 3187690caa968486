"""The requests in flight: each is sent, fed its bytes, and ended exactly once."""

import heapq
import math
import selectors
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, replace

from workers.load.connection import Connection
from workers.load.exchange import Exchange
from workers.load.pool import Pool
from workers.load.protocols import STREAMS
from workers.load.records import Reply, Request, Shard, Turn

# How long to wait for the end of a body after [DONE], or for a reset after a hang-up.
_GRACE_S, _COUNTED_GRACE_S = 0.05, 2
_OPEN_LOOP_WAVE = 8
_MIN_STREAMS_TO_PAUSE = 16
_LONGEST_PAUSE_S = 0.002
_MIN_FAILURES_IN_A_ROW = 32
_MAX_WAVES_OF_HANGS = 5


class FailureLimit:
    """The rule for giving up on a server, instead of waiting for every request to fail."""

    def __init__(self, wave: int) -> None:
        """A wave is the number of requests that are expected in flight at once."""
        self.reached: str | None = None
        self._wave = wave
        self._has_succeeded = False
        self._failures_in_a_row = self._hangs_in_a_row = self._hangs = 0

    def note_success(self) -> None:
        self._has_succeeded = True
        self._failures_in_a_row = self._hangs_in_a_row = 0

    def note_failure(self, hung: bool) -> None:
        """A request hung if it stalled or never ended; each wave of those costs a timeout."""
        self._failures_in_a_row += 1
        self._hangs_in_a_row += hung
        self._hangs += hung
        # A server that has worked gets one more request to show that it still does.
        if (
            self._hangs_in_a_row >= self._wave + self._has_succeeded
            or self._hangs > _MAX_WAVES_OF_HANGS * self._wave
        ):
            self.reached = "too many requests stalled or never ended"
        elif self._failures_in_a_row >= max(_MIN_FAILURES_IN_A_ROW, 2 * self._wave):
            self.reached = "too many requests failed in a row"


class Conversations:
    """The later turns of conversations. Each waits for the previous answer, then for its pause."""

    def __init__(self, requests: Iterable[Request]) -> None:
        self._later: defaultdict[int, deque[Request]] = defaultdict(deque)
        for request in requests:
            if request.turn:
                self._later[request.conversation].append(request)
        # A heap, by the time at which each is due.
        self._pausing: list[tuple[float, int, Request]] = []

    @property
    def pausing(self) -> int:
        return len(self._pausing)

    @property
    def next_due_s(self) -> float:
        return self._pausing[0][0] if self._pausing else math.inf

    def take_next(self) -> Request:
        return heapq.heappop(self._pausing)[2]

    def continues(self, request: Request) -> bool:
        return bool(self._later.get(request.conversation))

    def note_answer(self, request: Request, answer: str | None, ended_s: float) -> None:
        """A turn that failed has no answer, and the conversation goes on without it."""
        history = request.history
        if answer is not None:
            history = (*history, Turn(request.prompt, request.messages, answer))
        following = replace(self._later[request.conversation].popleft(), history=history)
        heapq.heappush(self._pausing, (ended_s + following.pause_s, following.number, following))


@dataclass(slots=True)
class _Sent:
    exchange: Exchange
    pool: Pool
    # The server may have been closing such a connection just as the request left.
    on_idle_connection: bool


class InFlight:
    def __init__(self, shard: Shard, selector: selectors.BaseSelector) -> None:
        self.pools = {endpoint: Pool(endpoint, selector) for endpoint in shard.endpoints}
        self.replies: list[Reply] = []
        self.resent = 0
        self.conversations = Conversations(shard.requests)
        wave = shard.concurrency or _OPEN_LOOP_WAVE
        self.failure_limit = FailureLimit(min(wave, sum(not each.turn for each in shard.requests)))
        self._shard = shard
        self._grace_s = _COUNTED_GRACE_S if shard.is_counted else _GRACE_S
        self._sent: dict[Connection, _Sent] = {}
        self._grace_ends_s: dict[Connection, float] = {}

    def __len__(self) -> int:
        return len(self._sent)

    def chunks_so_far(self) -> list[int]:
        return [len(sent.exchange.stream.arrivals_s) for sent in self._sent.values()]

    def pool_of(self, request: Request) -> Pool:
        endpoints = self._shard.endpoints
        return self.pools[endpoints[request.conversation % len(endpoints)]]

    def launch(self, request: Request, due_s: float | None) -> None:
        if self._shard.before_request:
            self._shard.before_request()
        pool = self.pool_of(request)
        exchange = Exchange(
            STREAMS[self._shard.protocol](request, self._shard.workload), pool.endpoint
        )
        idle = pool.take_idle()
        # Waiting to be accepted is part of the latency, as it is for the server's users.
        exchange.sent_s = exchange.last_byte_s = time.monotonic()
        exchange.began_s = exchange.sent_s if due_s is None else due_s
        self._send(idle or pool.open(), _Sent(exchange, pool, idle is not None))

    def _send(self, connection: Connection, sent: _Sent) -> None:
        self._sent[connection] = sent
        connection.send(sent.exchange.message)
        if connection.ended:
            self.receive(connection, b"", time.monotonic())

    def receive(self, connection: Connection, data: bytes, arrival_s: float) -> None:
        if data and connection.endpoint.tls:
            data = connection.decrypt(data)
        sent = self._sent.get(connection)
        if sent is None:
            if data or connection.ended:
                self.pools[connection.endpoint].discard(connection)
            return
        exchange = sent.exchange
        if data:
            if not exchange.answered:
                sent.pool.note_answer(connection)
            exchange.feed(data, arrival_s)
        if exchange.complete or exchange.error:
            self._end(connection, exchange.last_byte_s)
        elif self._shard.workload.cancel_after_tokens and exchange.stream.is_due_to_drop():
            exchange.stream.drop()
            self._end(connection, exchange.last_byte_s)
        elif connection.ended and sent.on_idle_connection and not exchange.answered:
            connection.stop_watching()
            exchange.last_byte_s = arrival_s
            self._grace_ends_s[connection] = arrival_s + self._grace_s
        elif connection.ended:
            exchange.hang_up(connection.error, connection.established)
            self._end(connection, max(arrival_s, exchange.last_byte_s))
        elif exchange.stream.over:
            self._grace_ends_s.setdefault(connection, arrival_s + self._grace_s)

    def harmless_pause_s(self) -> float:
        """Return how long to let bytes gather, since waking for a chunk costs more than reading it.

        A pause moves no timestamp, as long as it is far shorter than the gap between chunks. It
        delays a slot's next request by at most a thousandth of a request's time.
        """
        if len(self._sent) < _MIN_STREAMS_TO_PAUSE or self._shard.is_counted:
            return 0
        connection, oldest = next(iter(self._sent.items()))
        arrivals_s = oldest.exchange.stream.arrivals_s
        if len(arrivals_s) < 2 or not connection.is_stamped:
            return 0
        streamed_s = arrivals_s[-1] - arrivals_s[0]
        return min(_LONGEST_PAUSE_S, streamed_s / 1000, streamed_s / len(arrivals_s) / 10)

    def check_timers(self) -> bool:
        """Handle expired timers, and return True if any is still running."""
        soon = False
        for pool in self.pools.values():
            if pool.connecting and not self._shard.is_counted:
                pool.retry_slow_connects()
                soon = True
        for connection, ends_s in list(self._grace_ends_s.items()):
            sent, soon = self._sent[connection], True
            expired = time.monotonic() >= ends_s
            if not sent.exchange.answered and self._went_unread(connection, expired):
                self._resend(connection)
            elif expired:
                sent.exchange.hang_up(connection.error, connection.established)
                self._end(connection, sent.exchange.last_byte_s)
        return soon

    def _went_unread(self, connection: Connection, expired: bool) -> bool:
        """Whether the server never read the request. One that it read and dropped is not resent."""
        pool = self._sent[connection].pool
        serves_one_each = pool.has_answered_on(connection) and not pool.keeps_alive
        return connection.was_reset() or (expired and serves_one_each)

    def _resend(self, connection: Connection) -> None:
        sent = self._sent.pop(connection)
        del self._grace_ends_s[connection]
        sent.pool.discard(connection)
        sent.pool.stop_reusing()
        self.resent += 1
        exchange = sent.exchange
        exchange.sent_s = exchange.last_byte_s = time.monotonic()
        if self._shard.concurrency:
            exchange.began_s = exchange.sent_s
        self._send(sent.pool.open(), _Sent(exchange, sent.pool, False))

    def end_stalled(self) -> None:
        now_s, timeout_s = time.monotonic(), self._shard.workload.stall_timeout_s
        for sent in self._sent.values():
            _note_progress(sent)
        for connection, sent in list(self._sent.items()):
            exchange, arrivals_s = sent.exchange, sent.exchange.stream.arrivals_s
            # A request with no token yet is only queueing while its server works for others.
            heard_s = arrivals_s[-1] if arrivals_s else sent.pool.last_token_s
            if now_s - max(heard_s, exchange.sent_s) > timeout_s:
                lacking = "token" if connection.established else "connection"
                exchange.error = f"stalled: no {lacking} for {timeout_s:g} s"
                self._end(connection, now_s, stalled=True)

    def drop_a_stream(self) -> None:
        """Hang up on the oldest request that has had a token."""
        connection = next(c for c, sent in self._sent.items() if sent.exchange.stream.arrivals_s)
        self._sent[connection].exchange.error = "dropped"
        self._end(connection, time.monotonic())

    def abandon(self, why: str) -> None:
        for connection, sent in list(self._sent.items()):
            sent.exchange.error = why
            self._end(connection, time.monotonic())

    def close(self) -> None:
        for pool in self.pools.values():
            pool.stop_reusing()
        for connection in self._sent:
            connection.close()

    def _end(self, connection: Connection, ended_s: float, stalled: bool = False) -> None:
        sent = self._sent.pop(connection)
        self._grace_ends_s.pop(connection, None)
        _note_progress(sent)
        reply = sent.exchange.reply(ended_s, stalled, self._shard.keeps_text)
        self.replies.append(reply)
        stream = sent.exchange.stream
        if self.conversations.continues(stream.request):
            answer = None if reply.error else stream.answer()
            self.conversations.note_answer(stream.request, answer, ended_s)
        if reply.error:
            self.failure_limit.note_failure(hung=stalled or sent.exchange.endless)
        else:
            self.failure_limit.note_success()
        if sent.exchange.reusable and not (connection.ended or reply.error):
            sent.pool.give_back(connection)
        else:
            sent.pool.discard(connection)


def _note_progress(sent: _Sent) -> None:
    if arrivals_s := sent.exchange.stream.arrivals_s:
        sent.pool.last_token_s = max(sent.pool.last_token_s, arrivals_s[-1])
