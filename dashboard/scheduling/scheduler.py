"""Repeat the scheduler's jobs. Each has a thread, so a slow one delays no other."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial

from django.db import close_old_connections, connection

from dashboard.celery import broker
from dashboard.scheduling import heartbeats
from perfci.system.broker import SCHEDULER_QUEUE

PAUSE_AFTER_FAULT_S = 5
# This is longer than the database takes to restart.
FAILING_AFTER_S = 60
# This is long enough to prune a day's files.
STUCK_AFTER_S = 600

log = logging.getLogger(__name__)


class RepeatingJob:
    def __init__(self, name: str, job: Callable[[], object], every_s: float) -> None:
        self.name, self._job, self._every_s = name, job, every_s
        self._nudged = threading.Event()
        self._busy_since: float | None = None
        self._failing_since: float | None = None

    def start(self) -> None:
        threading.Thread(target=self._repeat, name=self.name, daemon=True).start()

    def nudge(self) -> None:
        """Bring the next turn forward."""
        self._nudged.set()

    def take_turn(self) -> bool:
        began = self._busy_since = time.monotonic()
        try:
            close_old_connections()
            self._job()
        except Exception:
            log.exception('the job "%s" failed, and will be tried again', self.name)
            self._failing_since = self._failing_since or began
        else:
            self._failing_since = None
        self._busy_since = None
        return self._failing_since is None

    def problem(self, now_s: float) -> str | None:
        """Return a key of dashboard.summaries.problems.JOB_PROBLEMS."""
        if now_s - (self._busy_since or now_s) > STUCK_AFTER_S:
            return "stuck"
        return "failing" if now_s - (self._failing_since or now_s) > FAILING_AFTER_S else None

    def _repeat(self) -> None:
        while True:
            self._nudged.clear()
            if self.take_turn():
                self._nudged.wait(self._every_s)
            else:
                time.sleep(PAUSE_AFTER_FAULT_S)


class ThreadForEach:
    """A job that gives each due item a thread, so that one remote that hangs delays no other."""

    def __init__(
        self, list_due: Callable[[], Iterable[Hashable]], work: Callable[..., object]
    ) -> None:
        self._list_due, self._work = list_due, work
        self._threads: dict[Hashable, threading.Thread] = {}
        self._faults: dict[Hashable, Exception] = {}

    def __call__(self) -> None:
        """Raise the last error of any item that is still due, so that the job counts as failing."""
        self._threads = {item: each for item, each in self._threads.items() if each.is_alive()}
        due = set(self._list_due())
        for item in due - self._threads.keys():
            self._threads[item] = threading.Thread(target=self._work_on, args=[item], daemon=True)
            self._threads[item].start()
        for item, fault in list(self._faults.items()):
            if item in due:
                raise RuntimeError(f"the work on {item} failed") from fault
            self._faults.pop(item, None)

    def _work_on(self, item: Hashable) -> None:
        try:
            self._work(item)
            self._faults.pop(item, None)
        except Exception as error:
            self._faults[item] = error
        finally:
            connection.close()


def start_scheduler(table: Mapping[str, tuple[Callable[[], object], float]]) -> None:
    """The threads end with the process, which is safe since each job commits whole steps."""
    jobs = [RepeatingJob(name, work, every_s) for name, (work, every_s) in table.items()]
    for job in jobs:
        job.start()
    broker().listen([SCHEDULER_QUEUE], {job.name: job.nudge for job in jobs})
    RepeatingJob(
        "heartbeat", lambda: report_on(jobs, time.monotonic()), heartbeats.interval_s()
    ).start()


def report_on(jobs: Iterable[RepeatingJob], now_s: float) -> None:
    """Report through the database, since the web may be another process."""
    heartbeats.beat("scheduler")
    for job in jobs:
        if problem := job.problem(now_s):
            heartbeats.beat(f"{problem} {job.name}")


def start_heartbeat(part: str) -> None:
    RepeatingJob("heartbeat", partial(heartbeats.beat, part), heartbeats.interval_s()).start()
