"""A non-blocking socket whose bytes are timed by the kernel, as they arrive."""

import errno
import os
import selectors
import socket
import ssl
import struct
import sys
import time
from contextlib import suppress
from functools import cache

from workers.load.endpoint import Endpoint

_IS_LINUX = sys.platform == "linux"
_SO_TIMESTAMPNS = 35
_TIMESPEC = struct.Struct("ll")
_STAMP_BYTES = socket.CMSG_SPACE(_TIMESPEC.size)
_READ_BYTES = 2**16

tls_context = cache(ssl.create_default_context)


class Connection:
    """No method raises. The first fault is kept in `error`, and ends the connection."""

    def __init__(self, endpoint: Endpoint, selector: selectors.BaseSelector) -> None:
        self.endpoint = endpoint
        self.established = False
        self.ended = False
        self.is_stamped = False
        self.error: OSError | None = None
        self.connect_began_s = 0.0
        self._selector = selector
        self._socket: socket.socket | None = None
        self._unsent = bytearray()
        self._tls = _Tls(endpoint.host) if endpoint.tls else None
        self.connect()

    def connect(self) -> None:
        """Start connecting, or start again; what is waiting to be sent still will be."""
        self.close()
        self.ended = False
        self.connect_began_s = time.monotonic()
        try:
            self._socket = sock = socket.socket(self.endpoint.family)
            self._selector.register(sock, selectors.EVENT_READ | selectors.EVENT_WRITE, self)
            sock.setblocking(False)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if _IS_LINUX:
                with suppress(OSError):
                    sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
            _raise_for(sock.connect_ex(self.endpoint.address))
        except OSError as error:
            self._fail(error)

    def send(self, data: bytes) -> None:
        self._unsent += self._tls.encrypt(data) if self._tls else data
        if self.established and not self.ended:
            self.write()

    def write(self) -> None:
        assert self._socket
        try:
            if not self.established:
                _raise_for(self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
                self.established = True
                self._unsent += self._tls.encrypt(b"") if self._tls else b""
            if self._unsent:
                del self._unsent[: self._socket.send(self._unsent)]
                if _IS_LINUX:
                    # A delayed ACK would hold the first token of a server with Nagle on for 40 ms.
                    self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        except BlockingIOError:
            pass
        except OSError as error:
            if not self.established:
                return self._fail(error)
            # The server may have sent an error before it hung up, so go on reading to the end.
            self.error = error
            self._unsent.clear()
        wanted = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0)
        self._selector.modify(self._socket, wanted, self)
        return None

    def read(self, wall_offset_s: float) -> tuple[bytes, float]:
        """Return the bytes that are waiting, and when the last of them arrived."""
        assert self._socket
        try:
            data, stamps, _, _ = self._socket.recvmsg(_READ_BYTES, _STAMP_BYTES)
        except BlockingIOError:
            return b"", time.monotonic()
        except OSError as error:
            self._fail(error)
            return b"", time.monotonic()
        arrival_s = time.monotonic()
        if stamps:
            self.is_stamped = True
            seconds, nanoseconds = _TIMESPEC.unpack(stamps[0][2])
            arrival_s = min(arrival_s, seconds - wall_offset_s + nanoseconds * 1e-9)
        if not data:
            self.ended = True
        return data, arrival_s

    def decrypt(self, data: bytes) -> bytes:
        if not self._tls:
            return data
        try:
            data = self._tls.decrypt(data)
        except OSError as error:
            self._fail(error)
            return b""
        self.send(b"")
        self.ended |= self._tls.closed
        return data

    def was_reset(self) -> bool:
        """Whether the server's kernel threw away bytes that the server had not read."""
        if self._socket and not self.error:
            try:
                _raise_for(self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
            except OSError as error:
                self.error = error
        return isinstance(self.error, ConnectionResetError | BrokenPipeError)

    def stop_watching(self) -> None:
        if self._socket:
            with suppress(KeyError):
                self._selector.unregister(self._socket)

    def close(self) -> None:
        self.ended = True
        self.stop_watching()
        if self._socket:
            self._socket.close()
            self._socket = None

    def _fail(self, error: OSError) -> None:
        self.error, self.ended = self.error or error, True


def _raise_for(code: int) -> None:
    if code not in (0, errno.EINPROGRESS):
        raise OSError(code, os.strerror(code))


class _Tls:
    """TLS in memory, so that the socket stays plain and keeps its timestamps."""

    def __init__(self, host: str) -> None:
        self.closed = False
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = tls_context().wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._handshake_done = False
        self._waiting = b""
        with suppress(ssl.SSLWantReadError):
            self._session.do_handshake()

    def encrypt(self, data: bytes) -> bytes:
        """Return the bytes to send now. Data is held back until the handshake is done."""
        self._waiting += data
        if self._handshake_done and self._waiting and not self.closed:
            self._session.write(self._waiting)
            self._waiting = b""
        return self._outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        self._incoming.write(data)
        plain = b""
        with suppress(ssl.SSLWantReadError):
            if not self._handshake_done:
                self._session.do_handshake()
                self._handshake_done = True
            while part := self._session.read(_READ_BYTES):
                plain += part
            self.closed = True
        return plain
