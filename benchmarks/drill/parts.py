"""Processes that start again when they end, as they would under systemd."""

import itertools
import signal
import subprocess
import threading
from contextlib import suppress

import psutil

RESTART_AFTER_S = 0.5


class Part:
    """Each life has a log of its own, outside the disks that fill up."""

    def __init__(self, name, argv, env, logs, stop_with=signal.SIGTERM):
        self.name, self._argv, self._env, self._logs = name, argv, env, logs
        self._stop_with = stop_with
        # Each life's log and process, oldest first.
        self.lives = []
        self._closed, self._changing = threading.Event(), threading.Lock()
        self._start()
        threading.Thread(target=self._keep_alive, daemon=True).start()

    @property
    def process(self):
        return self.lives[-1][1]

    def says(self, words):
        """Whether it is alive, and has said so in this life."""
        log, process = self.lives[-1]
        return process.poll() is None and words in log.read_text(errors="replace")

    def family(self):
        """Itself first. Empty once it has ended, since its id may then be another's."""
        process = self.process
        with suppress(psutil.Error):
            itself = psutil.Process(process.pid)
            if process.poll() is None:
                return [itself, *itself.children(recursive=True)]
        return []

    def close(self, how=None):
        with self._changing:
            self._closed.set()
        family = self.family()
        self.process.send_signal(how or self._stop_with)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        kill(family)

    def _start(self):
        names = (self._logs / f"{self.name}-{life:03d}.log" for life in itertools.count(1))
        log = next(name for name in names if not name.exists())
        with log.open("wb") as output:
            process = subprocess.Popen(
                self._argv,
                env=self._env,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.lives.append((log, process))

    def _keep_alive(self):
        while True:
            self.process.wait()
            self._closed.wait(RESTART_AFTER_S)
            with self._changing:
                if self._closed.is_set():
                    return
                self._start()


def kill(processes):
    """All at one moment, so that none can tidy up after another."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(number)


def command_line(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""
