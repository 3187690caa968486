"""The service's Celery app. Its messages only save waiting: the database says what is due."""

from dataclasses import dataclass
from functools import cache

from django.db import transaction

from perfci.system.broker import CLAIM_WORK, SCHEDULER_QUEUE, WORKERS_QUEUE, Broker


@cache
def broker() -> Broker:
    return Broker("dashboard")


def wake_workers() -> None:
    """Once the current transaction commits, tell an idle worker to claim work."""
    _Message(CLAIM_WORK, WORKERS_QUEUE).send_on_commit()


def nudge(job: str) -> None:
    """Once the current transaction commits, have the scheduler run one of its JOBS."""
    _Message(job, SCHEDULER_QUEUE).send_on_commit()


@dataclass(frozen=True)
class _Message:
    task: str
    queue: str

    def __call__(self) -> None:
        broker().send(self.task, self.queue)

    def send_on_commit(self) -> None:
        # A transaction sends each message once, however many runs it queues.
        if all(waiting[1] != self for waiting in transaction.get_connection().run_on_commit):
            transaction.on_commit(self)
