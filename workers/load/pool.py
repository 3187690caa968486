"""The connections to one server."""

import math
import selectors
import time

from workers.load.connection import Connection
from workers.load.endpoint import Endpoint

# This is well under the five seconds after which uvicorn closes a connection that it has
# answered on.
_MAX_IDLE_S = 2.0
_MIN_RETRY_S = 0.01


class Pool:
    def __init__(self, endpoint: Endpoint, selector: selectors.BaseSelector) -> None:
        self.endpoint = endpoint
        self.last_token_s = 0.0
        # Whether this server has been seen to answer twice on one connection.
        self.keeps_alive = False
        self.connecting: list[Connection] = []
        self._selector = selector
        self._idle_since_s: dict[Connection, float] = {}
        self._never_answered: set[Connection] = set()
        self._reuses = True
        self._quickest_connect_s = math.inf

    def open_ahead(self) -> None:
        self._idle_since_s[self.open()] = time.monotonic()

    def open(self) -> Connection:
        connection = Connection(self.endpoint, self._selector)
        self.connecting.append(connection)
        self._never_answered.add(connection)
        return connection

    def take_idle(self) -> Connection | None:
        while self._idle_since_s:
            connection = next(iter(self._idle_since_s))
            idle_s = time.monotonic() - self._idle_since_s.pop(connection)
            is_stale = idle_s >= _MAX_IDLE_S and self.has_answered_on(connection)
            if not (is_stale or connection.ended):
                return connection
            self.discard(connection)
        return None

    def has_answered_on(self, connection: Connection) -> bool:
        return connection not in self._never_answered

    def note_answer(self, connection: Connection) -> None:
        self.keeps_alive |= self.has_answered_on(connection)
        self._never_answered.discard(connection)

    def give_back(self, connection: Connection) -> None:
        # A server with one thread turns to a waiting connection only when this one closes.
        if self._reuses and not self._never_answered:
            self._idle_since_s[connection] = time.monotonic()
        else:
            self.discard(connection)

    def discard(self, connection: Connection) -> None:
        connection.close()
        self._idle_since_s.pop(connection, None)
        self._never_answered.discard(connection)

    def stop_reusing(self) -> None:
        self._reuses = False
        for connection in list(self._idle_since_s):
            self.discard(connection)

    def retry_slow_connects(self) -> None:
        """A full listen backlog drops the attempt, and the kernel would wait a second to retry."""
        now_s = time.monotonic()
        for connection in [each for each in self.connecting if each.established]:
            self._quickest_connect_s = min(
                self._quickest_connect_s, now_s - connection.connect_began_s
            )
        self.connecting = [each for each in self.connecting if not (each.established or each.ended)]
        for connection in self.connecting:
            if now_s - connection.connect_began_s > max(_MIN_RETRY_S, 4 * self._quickest_connect_s):
                connection.connect()
