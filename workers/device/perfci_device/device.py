"""A device that runs one step at a time, each of the same length, and logs when it ran."""

from __future__ import annotations

import os
import sys
import time
from collections import deque

DEFAULT_STEP_MS = 20


class Device:
    """Like a GPU it works while the host goes on: `launch` a step, and `wait` for it later."""

    def __init__(self) -> None:
        step_ms = float(os.environ.get("PERFCI_STEP_MS", DEFAULT_STEP_MS))
        self._step_s = step_ms / 1000
        self._free_at_s = 0.0
        self._starts_s: deque[float] = deque()
        self._log = _open_step_log()
        print(f"The device is simulated: each step takes {step_ms:g} ms.", file=sys.stderr)

    def launch(self) -> None:
        """Queue a step. It starts at once, or when the one before it ends."""
        start_s = max(time.monotonic(), self._free_at_s)
        self._free_at_s = start_s + self._step_s
        self._starts_s.append(start_s)

    def wait(self) -> None:
        """Block until the oldest step that has not been waited for ends."""
        start_s = self._starts_s.popleft()
        end_s = seen_s = start_s + self._step_s
        left_s = end_s - time.monotonic()
        if left_s > 0:
            time.sleep(left_s)
            seen_s = time.monotonic()
        if self._log is not None:
            os.write(self._log, b"%.6f %.6f %.6f\n" % (start_s, end_s, seen_s))


def _open_step_log() -> int | None:
    folder = os.environ.get("PERFCI_STEP_LOGS")
    if not folder:
        return None
    os.makedirs(folder, exist_ok=True)  # noqa: PTH103 (pathlib would slow every process's start)
    path = f"{folder}/{os.getpid()}-{time.monotonic_ns()}.steps"
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
