"""What the commands that run until they are stopped have in common."""

import itertools
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from perfci.system.settings import WORKER_SETTINGS

# -P keeps a `dashboard` or `workers` folder in the current directory from shadowing perfci's.
PYTHON = (sys.executable, "-P")
PERFCI = (*PYTHON, "-c", "from perfci.cli import main; main(prog_name='perfci')")


def worker_environment() -> dict[str, str]:
    """Return the environment for a worker that this process starts, without the secrets."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in WORKER_SETTINGS or not name.startswith(("PERFCI_", "DJANGO_", "PG"))
    }


@contextmanager
def first_free_slot(folder: Path) -> Iterator[int]:
    """Hold the lowest number that no living process holds, so that a restart gets its own back."""
    for number in itertools.count(1):
        try:
            held = FileLock(folder / f"{number}.lock").acquire(blocking=False)
        except Timeout:
            continue
        with held:
            yield number
        return


def stop_on_signals(stopping: threading.Event) -> None:
    """Set the event on Ctrl-C, on SIGTERM and, except under nohup, on SIGHUP."""

    def handle(*_: object) -> None:
        # Set it from another thread, since the interrupted one may hold the event's lock.
        threading.Thread(target=stopping.set).start()

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, handle)
