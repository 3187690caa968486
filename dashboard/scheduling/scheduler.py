"""What the scheduler does, and how often. Each job has a thread, so a slow one delays no other."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial

from django.db import close_old_connections, connection
from django.utils.module_loading import import_string

from dashboard.celery import broker
from dashboard.scheduling import heartbeats
from perfci.system.broker import SCHEDULER_QUEUE

PAUSE_AFTER_FAULT_S = 5
# This is longer than the database takes to restart.
FAILING_AFTER_S = 60
# This is long enough to prune a day's files.
STUCK_AFTER_S = 600

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A job processes whatever is due, in its own thread. Two schedulers may run it at once."""

    # The dotted path of a function.
    function: str
    every_s: float
    # For work that waits on a project's remote: the path of a function that lists what is due.
    # `function` then takes one item, and each has a thread, so that none waits for another.
    for_each: str | None = None


# dashboard.celery.nudge(NAME) runs a job at once.
JOBS: dict[str, Job] = {
    "leases": Job("dashboard.scheduling.leases.expire_leases", every_s=2),
    "polling": Job(
        "dashboard.scheduling.pushes.poll_project",
        every_s=1,
        for_each="dashboard.scheduling.pushes.projects_due",
    ),
    "follow-up": Job("dashboard.pipeline.run_ended.follow_up_leftovers", every_s=10),
    "retries": Job("dashboard.alerts.investigations.retry_unresolved", every_s=10),
    "daily": Job("dashboard.scheduling.daily.queue_daily_runs", every_s=300),
    "deliveries": Job(
        "dashboard.github.handling.handle_deliveries",
        every_s=2,
        for_each="dashboard.github.handling.repositories_with_deliveries",
    ),
    "old-deliveries": Job("dashboard.github.deliveries.forget_old_deliveries", every_s=3600),
    "github-polling": Job(
        "dashboard.github.polling.poll_project",
        every_s=2,
        for_each="dashboard.github.polling.projects_to_poll",
    ),
    "send-github": Job("dashboard.notify.delivery.send_github", every_s=2),
    "send-mail": Job("dashboard.notify.delivery.send_mail", every_s=2),
    "send-slack": Job("dashboard.notify.delivery.send_slack", every_s=2),
    "notices": Job("dashboard.notify.notices.review_health", every_s=15),
    "old-cluster-jobs": Job("dashboard.scheduling.dispatch.forget_old_jobs", every_s=3600),
    "retention": Job("dashboard.storage.retention.prune", every_s=6 * 3600),
    "imports": Job("dashboard.imports.revising.withdraw_unfinished_imports", every_s=60),
}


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
    """A job that starts a thread for each item that is due, unless that item has one running."""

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


def _function_of(job: Job) -> Callable[[], object]:
    function: Callable[..., object] = import_string(job.function)
    return ThreadForEach(import_string(job.for_each), function) if job.for_each else function


def start_scheduler() -> None:
    """The threads end with the process, which is safe since each job commits whole steps."""
    jobs = [RepeatingJob(name, _function_of(job), job.every_s) for name, job in JOBS.items()]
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
