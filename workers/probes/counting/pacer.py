"""End the simulated device's steps whenever the whole host has gone idle.

A step that lasts a fixed time collects more requests on a slow host than on a fast one, and each
batch then costs something else. A step that lasts until the server and the load client have nothing
left to do collects the same requests on any host, and nobody waits for a clock.
"""

import os
import selectors
import socket
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Self

from perfci.system.processes import descendants_of

SHORTEST_POLL_S, LONGEST_POLL_S = 0.0005, 0.02
PROCESS_LIST_MAX_AGE_S = 1
# A thread that computes for this long without a break is polling, and would never be idle.
SPINNING_CPU_S = 5
CALM_SCANS = 3
MAX_DEVICES = 1024
TURN_TIMEOUT_S = 30
# A server that takes more steps than this with no request in flight would never stop.
MAX_TRAILING_STEPS = 64

# The pacer of the launch whose load client runs in this thread.
_own_pacer: "ContextVar[Pacer | None]" = ContextVar("pacer", default=None)


def wait_for_turn() -> None:
    """Hold a request back until the server is idle, so that it never races the server's own work.

    A pool of connections in a router did 3% more or less work by who won that race.
    """
    if pacer := _own_pacer.get():
        with pacer.turn:
            pacer.wait_until_idle(TURN_TIMEOUT_S)


class Pacer:
    def __init__(self, path: Path, root_pids: Callable[[], Collection[int]]) -> None:
        """Devices connect to `path`. They send a byte to wait for a step, and get one back.

        The load client is taken to run in the thread that makes the pacer.
        """
        self._client_id = threading.get_native_id()
        self._root_pids = root_pids
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        path.chmod(0o666)
        self._devices = selectors.DefaultSelector()
        self._devices.register(self._listener, selectors.EVENT_READ)
        self._stopped, self._step_ended = threading.Event(), threading.Event()
        # No step ends while this is held. A client that waits to send holds it, as it seems idle.
        self.turn = threading.Lock()
        self._thread = threading.Thread(target=self._end_steps, daemon=True)
        self._last_busy: dict[str, float] = {}
        self._pids: list[int] = []
        self._listed_at_s = -float("inf")
        # The folders in /proc of the threads that are no longer waited for.
        self._spinning: set[str] = set()

    def __enter__(self) -> Self:
        _own_pacer.set(self)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        _own_pacer.set(None)
        self._stopped.set()
        self._thread.join()
        for key in self._devices.get_map().values():
            key.fileobj.close()  # type: ignore[union-attr]
        self._devices.close()

    def wait_until_settled(self, timeout_s: float) -> None:
        """Wait until the server is idle and has no step left to end.

        A server that waits for a step is idle too, but has work to come, such as dropped streams
        to free. That work would fall on either side of a window's edge by chance.
        """
        deadline_s = time.monotonic() + timeout_s
        for _ in range(MAX_TRAILING_STEPS):
            with self.turn:
                self.wait_until_idle(deadline_s - time.monotonic())
                if not self._devices.select(0):
                    return
                self._step_ended.clear()
            if not self._step_ended.wait(deadline_s - time.monotonic()):
                return

    def wait_until_idle(self, timeout_s: float = float("inf")) -> None:
        """Idle means that no thread was runnable, and none ran while the others were looked at.

        Ray has hundreds of threads, of which some timer wakes one during every scan. So a few
        scans in a row that find none runnable will do too.
        """
        deadline_s, calm_scans = time.monotonic() + timeout_s, 0
        while not self._stopped.is_set() and time.monotonic() < deadline_s:
            threads = self._threads()
            self._spinning = set(filter(_is_runnable, self._spinning))
            before = []
            for thread in threads:
                before.append(_read(f"{thread}/schedstat"))
                if _is_runnable(thread):
                    self._wait_for(thread, deadline_s)
                    # It is the likeliest to be busy next time too, which ends that scan early.
                    self._last_busy[thread] = time.monotonic()
                    calm_scans = 0
                    break
            else:
                calm_scans += 1
                if calm_scans == CALM_SCANS or all(
                    ran == _read(f"{thread}/schedstat")
                    for thread, ran in zip(threads, before, strict=True)
                ):
                    return

    def _end_steps(self) -> None:
        while not self._stopped.is_set():
            if not self._devices.select(0.1):
                continue
            self.wait_until_idle()
            if not self.turn.acquire(blocking=False):
                # The holder is about to give the server work, so the host must go idle again.
                with self.turn:
                    continue
            try:
                # Steps that are due together end together, as on the ranks of one engine.
                for key, _ in self._devices.select(0):
                    self._answer(key.fileobj)  # type: ignore[arg-type]
                self._step_ended.set()
            finally:
                self.turn.release()

    def _answer(self, device: socket.socket) -> None:
        with suppress(OSError):
            if device is self._listener:
                device = device.accept()[0]
                device.setblocking(False)
                self._devices.register(device, selectors.EVENT_READ)
                if len(self._devices.get_map()) <= MAX_DEVICES:
                    return
            elif device.recv(1):
                device.send(b".")
                return
        if device is not self._listener:
            self._devices.unregister(device)
            device.close()

    def _threads(self) -> list[str]:
        """List the server's threads and the load client's, the most recently busy first."""
        if time.monotonic() - self._listed_at_s > PROCESS_LIST_MAX_AGE_S:
            # A root is a supervisor, for whose answer a server waits when it opens a socket.
            roots = self._root_pids()
            self._pids = [*roots, *(each.pid for each in descendants_of(roots))]
            self._listed_at_s = time.monotonic()
        is_client = threading.get_native_id() == self._client_id
        threads = [] if is_client else [f"/proc/self/task/{self._client_id}"]
        for pid in self._pids:
            with suppress(OSError):
                names = os.listdir(f"/proc/{pid}/task")  # noqa: PTH208 (this runs in every step)
                threads += [f"/proc/{pid}/task/{name}" for name in names]
        awaited = (thread for thread in threads if thread not in self._spinning)
        return sorted(awaited, key=lambda thread: -self._last_busy.get(thread, 0))

    def _wait_for(self, thread: str, deadline_s: float) -> None:
        began_s, poll_s = _cpu_s(thread), SHORTEST_POLL_S
        while _is_runnable(thread) and time.monotonic() < deadline_s:
            if _cpu_s(thread) - began_s > SPINNING_CPU_S:
                self._spinning = {*self._spinning, thread}
                return
            if self._stopped.wait(poll_s):
                return
            poll_s = min(1.5 * poll_s, LONGEST_POLL_S)


def _is_runnable(thread: str) -> bool:
    """A thread that waits for the disk counts as runnable, since it goes on by itself."""
    return _read(f"{thread}/stat").rpartition(b") ")[2][:1] in (b"R", b"D")


def _cpu_s(thread: str) -> float:
    return int(_read(f"{thread}/schedstat").partition(b" ")[0] or 0) / 1e9


def _read(path: str) -> bytes:
    """Read a thread's file in /proc, which is empty once the thread has ended."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 128)
        finally:
            os.close(descriptor)
    except OSError:
        return b""
