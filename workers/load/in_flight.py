"""The requests in flight: each is sent, fed its bytes, and ended exactly once."""

import selectors
import time
from dataclasses import dataclass

from workers.load.connection import Connection
from workers.load.exchange import Exchange
from workers.load.failure_limit import Patience
from workers.load.pool import Pool
from workers.load.protocols import STREAMS
from workers.load.records import Assignment, Reply, Request

# How long to wait for the end of a body after [DONE], or for a reset after a hang-up.
_GRACE_S = 0.05
_OPEN_LOOP_WAVE = 8
_MIN_STREAMS_TO_PAUSE = 16
_LONGEST_PAUSE_S = 0.002


@dataclass(slots=True)
class _Flight:
    exchange: Exchange
    pool: Pool
    # The server may have been closing such a connection just as the request left.
    on_idle_connection: bool


class Flights:
    def __init__(self, assignment: Assignment, selector: selectors.BaseSelector) -> None:
        self.pools = {endpoint: Pool(endpoint, selector) for endpoint in assignment.endpoints}
        self.replies: list[Reply] = []
        self.resent = 0
        wave = assignment.concurrency or _OPEN_LOOP_WAVE
        self.patience = Patience(min(wave, len(assignment.requests)))
        self._assignment = assignment
        self._flights: dict[Connection, _Flight] = {}
        self._grace_ends_s: dict[Connection, float] = {}

    def __len__(self) -> int:
        return len(self._flights)

    def pool_of(self, request: Request) -> Pool:
        endpoints = self._assignment.endpoints
        return self.pools[endpoints[request.number % len(endpoints)]]

    def launch(self, request: Request, due_s: float | None) -> None:
        pool = self.pool_of(request)
        exchange = Exchange(STREAMS[self._assignment.protocol](request), pool.endpoint)
        idle = pool.take_idle()
        # Waiting to be accepted is part of the latency, as it is for the server's users.
        exchange.sent_s = exchange.last_byte_s = time.monotonic()
        exchange.began_s = exchange.sent_s if due_s is None else due_s
        self._send(idle or pool.open(), _Flight(exchange, pool, idle is not None))

    def _send(self, connection: Connection, flight: _Flight) -> None:
        self._flights[connection] = flight
        connection.send(flight.exchange.message)
        if connection.ended:
            self.receive(connection, b"", time.monotonic())

    def receive(self, connection: Connection, data: bytes, arrival_s: float) -> None:
        if data and connection.endpoint.tls:
            data = connection.unseal(data)
        flight = self._flights.get(connection)
        if flight is None:
            if data or connection.ended:
                self.pools[connection.endpoint].discard(connection)
            return
        exchange = flight.exchange
        if data:
            if not exchange.answered:
                flight.pool.note_answer(connection)
            exchange.feed(data, arrival_s)
        if exchange.complete or exchange.error:
            self._end(connection, exchange.last_byte_s)
        elif connection.ended and flight.on_idle_connection and not exchange.answered:
            connection.stop_watching()
            exchange.last_byte_s = arrival_s
            self._grace_ends_s[connection] = arrival_s + _GRACE_S
        elif connection.ended:
            exchange.hang_up(connection.error, connection.established)
            self._end(connection, max(arrival_s, exchange.last_byte_s))
        elif exchange.stream.over:
            self._grace_ends_s.setdefault(connection, arrival_s + _GRACE_S)

    def harmless_pause_s(self) -> float:
        """How long bytes may be left to gather: waking for every chunk costs more than reading it.

        A pause moves no timestamp, as long as it is far shorter than the gap between chunks. It
        delays a slot's next request by at most a thousandth of a request's time.
        """
        if len(self._flights) < _MIN_STREAMS_TO_PAUSE:
            return 0
        connection, oldest = next(iter(self._flights.items()))
        arrivals_s = oldest.exchange.stream.arrivals_s
        if len(arrivals_s) < 2 or not connection.is_stamped:
            return 0
        streamed_s = arrivals_s[-1] - arrivals_s[0]
        return min(_LONGEST_PAUSE_S, streamed_s / 1000, streamed_s / len(arrivals_s) / 10)

    def attend(self) -> bool:
        """See to what no socket will announce. True if something needs another look soon."""
        soon = False
        for pool in self.pools.values():
            if pool.dialling:
                pool.redial_the_overdue()
                soon = True
        for connection, ends_s in list(self._grace_ends_s.items()):
            flight, soon = self._flights[connection], True
            expired = time.monotonic() >= ends_s
            if not flight.exchange.answered and self._went_unread(connection, expired):
                self._resend(connection)
            elif expired:
                flight.exchange.hang_up(connection.error, connection.established)
                self._end(connection, flight.exchange.last_byte_s)
        return soon

    def _went_unread(self, connection: Connection, expired: bool) -> bool:
        """A request that the server read and then dropped is a failure, and is never sent again."""
        pool = self._flights[connection].pool
        serves_one_each = pool.has_answered_on(connection) and not pool.keeps_alive
        return connection.was_reset() or (expired and serves_one_each)

    def _resend(self, connection: Connection) -> None:
        flight = self._flights.pop(connection)
        del self._grace_ends_s[connection]
        flight.pool.discard(connection)
        flight.pool.stop_reusing()
        self.resent += 1
        exchange = flight.exchange
        exchange.sent_s = exchange.last_byte_s = time.monotonic()
        if self._assignment.concurrency:
            exchange.began_s = exchange.sent_s
        self._send(flight.pool.open(), _Flight(exchange, flight.pool, False))

    def end_the_stalled(self) -> None:
        now_s, timeout_s = time.monotonic(), self._assignment.stall_timeout_s
        for flight in self._flights.values():
            _note_progress(flight)
        for connection, flight in list(self._flights.items()):
            exchange, arrivals_s = flight.exchange, flight.exchange.stream.arrivals_s
            # A request with no token yet is only queueing while its server works for others.
            heard_s = arrivals_s[-1] if arrivals_s else flight.pool.last_token_s
            if now_s - max(heard_s, exchange.sent_s) > timeout_s:
                lacking = "token" if connection.established else "connection"
                exchange.error = f"stalled: no {lacking} for {timeout_s:g} s"
                self._end(connection, now_s, stalled=True)

    def abandon(self, why: str) -> None:
        for connection, flight in list(self._flights.items()):
            flight.exchange.error = why
            self._end(connection, time.monotonic())

    def close(self) -> None:
        for pool in self.pools.values():
            pool.stop_reusing()
        for connection in self._flights:
            connection.close()

    def _end(self, connection: Connection, ended_s: float, stalled: bool = False) -> None:
        flight = self._flights.pop(connection)
        self._grace_ends_s.pop(connection, None)
        _note_progress(flight)
        reply = flight.exchange.reply(ended_s, stalled)
        self.replies.append(reply)
        if reply.error:
            self.patience.note_failure(hung=stalled or flight.exchange.endless)
        else:
            self.patience.note_success()
        if flight.exchange.reusable and not (connection.ended or reply.error):
            flight.pool.give_back(connection)
        else:
            flight.pool.discard(connection)


def _note_progress(flight: _Flight) -> None:
    if arrivals_s := flight.exchange.stream.arrivals_s:
        flight.pool.last_token_s = max(flight.pool.last_token_s, arrivals_s[-1])
