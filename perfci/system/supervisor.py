"""Run one command, and end its whole process tree when it exits or its owner stops it or dies.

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
from typing import Any

PR_SET_CHILD_SUBREAPER = 36
EXIT_CANNOT_RUN = 127
STOP_COMMAND_TIMEOUT_S = 60
STRAGGLER_GRACE_S = 2
# A killed process may take this long to give back a GPU's memory.
KILL_TIMEOUT_S = 60
POLL_S = 0.005
MAX_REPORTED = 100
# In /proc/PID/stat, counted from the field after the parent's id.
THREAD_COUNT_FIELD = 15


class Tree:
    def __init__(self, root: subprocess.Popen[bytes]) -> None:
        self.root = root
        self.status: int | None = None

    def reap(self) -> bool:
        """Reap the processes that have exited, and return True once none is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.root.pid:
                    self.status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return True
        return False

    def ask_to_end(self, grace_s: float, in_sandbox: bool) -> None:
        if self.status is None:
            # Bubblewrap would die of the signal, and kill the command. Its child leads the group.
            inside = living_descendants(self.root.pid) if in_sandbox else []
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(inside[0] if inside else self.root.pid, signal.SIGTERM)
                wait_until(lambda: self.reap() or self.status is not None, grace_s)

    def end(self, grace_s: float) -> list[int]:
        """Return the processes that could not be ended."""
        if not self.reap() and self.status is not None:
            signal_descendants(signal.SIGTERM)
            wait_until(self.reap, min(grace_s, STRAGGLER_GRACE_S))
        started = time.monotonic()
        while not self.reap():
            # A process that cannot be signalled may still be exiting after the stop command.
            limit_s = KILL_TIMEOUT_S if signal_descendants(signal.SIGKILL) else grace_s
            wait_until(self.reap, 0.1)
            if time.monotonic() - started > limit_s:
                return living_descendants()
        return []


def wait_until(condition: Callable[[], bool], timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(POLL_S)


def living_descendants(ancestor: int | None = None) -> list[int]:
    """Return the descendants' ids, with parents before their children."""
    children: dict[int, list[int]] = {}
    zombies = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError):
            state, parent, *fields = stat.read_bytes().rpartition(b")")[2].split()
            children.setdefault(int(parent), []).append(int(stat.parent.name))
            # A process whose first thread has ended shows as a zombie while its others run.
            if state == b"Z" and fields[THREAD_COUNT_FIELD] == b"1":
                zombies.add(int(stat.parent.name))
    descendants = children.pop(ancestor or os.getpid(), [])
    for pid in descendants:
        descendants += children.pop(pid, [])
    return [pid for pid in descendants if pid not in zombies]


def signal_descendants(number: signal.Signals) -> bool:
    """Signal every descendant, and return whether any could be signalled."""
    signalled = False
    for pid in living_descendants():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
            signalled = True
    return signalled


def run_briefly(argv: list[str], what: str, output: int | None = None) -> None:
    """Run a stop or clean-up command. If it hangs, it is killed with the rest of the tree."""
    if not argv:
        return
    try:
        subprocess.Popen(argv, stdout=output, stderr=output).wait(STOP_COMMAND_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        # Even this write fails if the log's disk is full.
        with contextlib.suppress(OSError):
            os.write(sys.stderr.fileno(), f"{what} failed: {error}\n".encode())


def start_firewall_for_tree(firewall: list[Any]) -> None:
    """Import the firewall only for a tree that has one, since that takes a few milliseconds."""
    sys.path.append(str(Path(__file__).parents[2]))
    from perfci.system.firewall.guard import Firewall, start_firewall

    start_firewall(Firewall(*firewall))


def supervise(
    lifeline: int,
    report: int,
    grace_s: float,
    argv: list[str],
    stop_argv: list[str],
    cleanup_argv: list[str],
    cores: list[int],
    firewall: list[Any] | None,
    in_sandbox: bool,
) -> int:
    """Run the command. Write the ids of processes that could not be ended to the pipe `report`."""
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
        if firewall:
            start_firewall_for_tree(firewall)
        tree = Tree(subprocess.Popen(argv, process_group=0))
    except OSError as error:
        print(f"cannot run {argv[0]}: {error.strerror}", file=sys.stderr)
        return EXIT_CANNOT_RUN
    while tree.status is None:
        readable, _, _ = select.select([lifeline, signals], [], [])
        if lifeline in readable or set(os.read(signals, 4096)) != {signal.SIGCHLD}:
            break
        tree.reap()
    if select.select([lifeline], [], [], 0)[0]:
        # The owner may have written a new grace period before it closed the pipe.
        grace_s = float(os.read(lifeline, 64) or grace_s)
    run_briefly(stop_argv, "the stop command")
    tree.ask_to_end(grace_s, in_sandbox)
    run_briefly(cleanup_argv, "the clean-up", subprocess.DEVNULL)
    if left := tree.end(grace_s):
        with contextlib.suppress(OSError):
            os.write(report, " ".join(map(str, left[:MAX_REPORTED])).encode())
    status = tree.status or 0
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(supervise(**json.loads(sys.argv[1]), argv=sys.argv[2:]))
