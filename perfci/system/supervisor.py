"""Runs one command, and ends its whole process tree when it exits or its owner lets go.

This file runs as a script and imports only the standard library, so that it starts in
milliseconds. The owner holds the other end of a pipe, which closes however the owner dies.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
EXIT_CANNOT_RUN = 127
STOP_COMMAND_TIMEOUT_S = 60
STRAGGLER_GRACE_S = 2
POLL_S = 0.005


class Tree:
    def __init__(self, root: subprocess.Popen[bytes]) -> None:
        self.root = root
        self.status: int | None = None

    def reap(self) -> bool:
        """Collect the dead. True once no process is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.root.pid:
                    self.status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return True
        return False

    def end(self, grace_s: float) -> None:
        if self.status is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.root.pid, signal.SIGTERM)
            wait_until(lambda: self.reap() or self.status is not None, grace_s)
        if not self.reap() and self.status is not None:
            signal_descendants(signal.SIGTERM)
            wait_until(self.reap, min(grace_s, STRAGGLER_GRACE_S))
        while not self.reap():
            signal_descendants(signal.SIGKILL)
            wait_until(self.reap, 0.1)


def wait_until(condition: Callable[[], bool], timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(POLL_S)


def signal_descendants(number: signal.Signals) -> None:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    pending = children.pop(os.getpid(), [])
    for pid in pending:
        pending += children.pop(pid, [])
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def run_stop_command(argv: list[str]) -> None:
    try:
        subprocess.run(argv, timeout=STOP_COMMAND_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        print(f"the stop command failed: {error}", file=sys.stderr)


def supervise(
    lifeline: int,
    grace_s: float,
    argv: list[str],
    stop_argv: list[str],
    cores: list[int] | None = None,
) -> int:
    if cores:
        os.sched_setaffinity(0, cores)
    if sys.platform == "linux":
        # Daemons that leave their parent are then adopted here, not by init.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        tree = Tree(subprocess.Popen(argv, process_group=0))
    except OSError as error:
        print(f"cannot run {argv[0]}: {error.strerror}", file=sys.stderr)
        return EXIT_CANNOT_RUN
    while tree.status is None:
        readable, _, _ = select.select([lifeline, signals], [], [])
        if lifeline in readable or set(os.read(signals, 4096)) != {signal.SIGCHLD}:
            break
        tree.reap()
    try:
        if stop_argv:
            run_stop_command(stop_argv)
    finally:
        # Even complaining fails where the log's disk is full.
        tree.end(grace_s)
    status = tree.status or 0
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(supervise(**json.loads(sys.argv[1]), argv=sys.argv[2:]))
