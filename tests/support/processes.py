"""Wait for what real processes do, without depending on how long they take."""

import contextlib
import os
import shutil
import time

import psutil
import pytest


def eventually(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.02)
    return result


def running_under(folder):
    """The command lines of living processes whose working folder is within this one."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd().startswith(str(folder)):
                found.append(" ".join(process.cmdline()))
    return found


AS_ANOTHER_USER = "setpriv --reuid 65534"


def unable_to_signal():
    """The words that run a command as root less the right to signal other users' processes."""
    if os.geteuid() or not shutil.which("setpriv"):
        pytest.skip("needs root and setpriv, to start a process that cannot be signalled")
    return ["setpriv", "--bounding-set", "-kill", "--inh-caps", "-kill"]
