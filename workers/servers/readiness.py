"""Signs that a process is ready. Each is checked on the process's own host."""

import http.client
import socket
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

PROBE_TIMEOUT_S = 5


@dataclass(frozen=True)
class HttpAnswer:
    address: str
    port: int
    path: str
    # Statuses that count beside 2xx.
    also: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"good answer to GET http://{self.address}:{self.port}{self.path}"

    def is_there(self) -> bool:
        connection = http.client.HTTPConnection(self.address, self.port, timeout=PROBE_TIMEOUT_S)
        with suppress(OSError, http.client.HTTPException), closing(connection):
            connection.request("GET", self.path)
            response = connection.getresponse()
            if response.status // 100 != 2:
                return response.status in self.also
            # Llumnix says "false" with a 200.
            return response.length != 5 or response.read() != b"false"
        return False


@dataclass(frozen=True)
class OpenPort:
    address: str
    port: int

    def __str__(self) -> str:
        return f"listener on {self.address}:{self.port}"

    def is_there(self) -> bool:
        try:
            with socket.create_connection((self.address, self.port), PROBE_TIMEOUT_S):
                return True
        except OSError:
            return False


@dataclass(frozen=True)
class WrittenFile:
    path: Path

    def __str__(self) -> str:
        return f"file {self.path}"

    def is_there(self) -> bool:
        return self.path.exists()


Readiness = HttpAnswer | OpenPort | WrittenFile
