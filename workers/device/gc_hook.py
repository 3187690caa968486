"""Logs the pauses of Python's garbage collector, which no sampler outside the process can see.

In profile runs alone, a copy of this file is the server's `sitecustomize`. It runs on Python 3.9
and imports nothing of perfci's.
"""

from __future__ import annotations

import gc
import os
import sys
import time
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

FOLDER = Path(__file__).parent
LOG = FOLDER / "pauses.log"
# Young collections may come thousands of times a second, so short pauses are summed.
WRITE_PERIOD_S = 0.1
LONG_PAUSE_S = 0.002


class PauseLog:
    """A line holds: the time, the process, seconds paused, the last pause, and its function."""

    def __init__(self) -> None:
        self._began_s = self._paused_s = self._written_at = 0.0

    def __call__(self, phase: str, _: object) -> None:
        # CPU time, so that a busy host does not lengthen a pause.
        if phase == "start":
            self._began_s = time.thread_time()
            return
        pause_s, now = time.thread_time() - self._began_s, time.time()
        self._paused_s += pause_s
        if pause_s < LONG_PAUSE_S and now - self._written_at < WRITE_PERIOD_S:
            return
        caller = sys._getframe().f_back
        self.write(now, pause_s, caller.f_code.co_name if caller else "-")

    def write(self, now: float, pause_s: float, function: str) -> None:
        line = f"{now:.3f} {os.getpid()} {self._paused_s:.6f} {pause_s:.6f} {function}\n"
        self._paused_s, self._written_at = 0.0, now
        try:
            descriptor = os.open(LOG, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(descriptor, line.encode())
            finally:
                os.close(descriptor)
        except OSError:
            # A full disk costs the evidence, and must not disturb the server.
            return


def _run_the_shadowed_sitecustomize() -> None:
    sys.path[:] = [folder for folder in sys.path if Path(folder) != FOLDER]
    spec = PathFinder.find_spec("sitecustomize", sys.path)
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    log = PauseLog()
    # So that a process which never collects is known to have had no pauses.
    log.write(time.time(), 0, "-")
    gc.callbacks.append(log)
    _run_the_shadowed_sitecustomize()
