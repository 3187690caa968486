"""Wait for a command that may hang, or be cancelled."""

import math
import threading
import time
from collections.abc import Callable
from pathlib import Path

from perfci.errors import Cancelled
from perfci.system.processes import ProcessTree

POLL_S = 0.1
# The idle timeout is split into this many checks.
IDLE_CHECKS = 10
# A command that uses this much CPU time between two checks is not merely waiting.
BUSY_CPU_S = 0.1


class TimedOut(Exception):
    """The message completes a sentence that starts with the command's name: "took over 5 min"."""


def run_to_end(
    tree: ProcessTree,
    log: Path,
    cancelled: threading.Event | None,
    *,
    timeout_s: float = math.inf,
    idle_timeout_s: float = math.inf,
    while_waiting: Callable[[], None] = lambda: None,
) -> int:
    """Return the command's exit status. Its tree is stopped however this ends.

    A command is idle while it neither writes to its log nor uses the CPU.
    """
    started = checked = time.monotonic()
    idle_checks, log_bytes, cpu_s = 0, 0, 0.0
    with tree:
        while (status := tree.wait(POLL_S)) is None:
            stop_if_set(cancelled)
            while_waiting()
            now = time.monotonic()
            if now - started > timeout_s:
                raise TimedOut(f"took over {_duration(timeout_s)}")
            if now - checked < idle_timeout_s / IDLE_CHECKS:
                continue
            earlier_bytes, earlier_cpu_s = log_bytes, cpu_s
            checked, log_bytes, cpu_s = now, log.stat().st_size, tree.cpu_s()
            is_idle = log_bytes == earlier_bytes and cpu_s - earlier_cpu_s < BUSY_CPU_S
            idle_checks = idle_checks + 1 if is_idle else 0
            if idle_checks == IDLE_CHECKS:
                raise TimedOut(f"made no progress for {_duration(idle_timeout_s)}")
    return status


def stop_if_set(cancelled: threading.Event | None) -> None:
    if cancelled is not None and cancelled.is_set():
        raise Cancelled("the run was cancelled")


def _duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.3g} h"
    return f"{seconds / 60:.3g} min" if seconds >= 120 else f"{seconds:g} s"
