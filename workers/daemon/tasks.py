"""Each run as a Celery task, which Flower and `celery events` show with its id and its state.

A worker first claims a run from the service, and then sends the task to a queue of its own. The
message only names what was claimed, so no message can start, change or stop a run.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from celery.exceptions import Ignore

from perfci.system.broker import CLAIM_WORK, WORKERS_QUEUE, Broker
from perfci.wire.claims import Claim
from perfci.wire.results import RunResult

RUN_TASK = "perfci.run"
_FLUSH_TASK = "flush"
# After this a message counts as lost, and its task runs without the broker.
DELIVERY_TIMEOUT_S = 3

# The results of the runs of one claim, by id.
Results = dict[int, RunResult]


class RunFailed(Exception):
    """Raising this sets a task's state to FAILURE."""


@dataclass(frozen=True)
class _Handover:
    work: Callable[[], Results]
    begun: threading.Event = field(default_factory=threading.Event)
    results: Future[Results] = field(default_factory=Future)


class RunTasks:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._queue: str | None = None
        self._handed: dict[str, _Handover] = {}
        self._flushed = threading.Event()
        # Set when the service says that there may be work.
        self.woken = threading.Event()

        def run(task: Any, *runs: object) -> str:
            return self._run(task.request.id)

        self._task = broker.task(RUN_TASK, run, bind=True, throws=(RunFailed,))

    def listen(self, name: str, identity: str, *, for_more_work: bool) -> None:
        self._queue = f"perfci-runs-{identity}"
        queues = [self._queue, WORKERS_QUEUE] if for_more_work else [self._queue]
        tasks = {CLAIM_WORK: self.woken.set, _FLUSH_TASK: self._flushed.set}
        self._broker.listen(queues, tasks, shown_as=name)

    def carry_out(self, claim: Claim, work: Callable[[], Results]) -> Results:
        """Do the work as a task, and wait for its end."""
        task_id, handover = f"run-{claim.run}-attempt-{claim.attempt}", _Handover(work)
        self._handed[task_id] = handover
        runs = [each.run for each in (claim, *claim.beside)]
        is_sent = self._queue and self._broker.send(RUN_TASK, self._queue, runs, task_id)
        if not (is_sent and handover.begun.wait(DELIVERY_TIMEOUT_S)):
            self._task.apply(runs, task_id=task_id)
        return handover.results.result()

    def close(self) -> None:
        """Let Celery publish the last task's end, which it does before it begins another."""
        if self._queue and self._broker.send(_FLUSH_TASK, self._queue):
            self._flushed.wait(DELIVERY_TIMEOUT_S)
            with suppress(Exception):
                self._broker.delete_queue(self._queue)

    def _run(self, task_id: str) -> str:
        handover = self._handed.pop(task_id, None)
        if handover is None:
            # The message is forged, or came after its task had begun without it.
            raise Ignore
        handover.begun.set()
        if self.woken.is_set():
            # This worker got a wake-up message after it had found work, so pass that on.
            self._broker.send(CLAIM_WORK, WORKERS_QUEUE)
        try:
            results = handover.work()
        except BaseException as error:
            handover.results.set_exception(error)
            raise RunFailed(type(error).__name__) from None
        handover.results.set_result(results)
        # Reasons are left out, since whoever reads the broker may have no right to suites and logs.
        summary = "; ".join(f"run {run}: {_outcome(each)}" for run, each in results.items())
        if all(each.state == "failed" for each in results.values()):
            raise RunFailed(summary)
        return summary


def _outcome(result: RunResult) -> str:
    if result.failure:
        return f"failed ({result.failure.cause})"
    return "handed back or cancelled" if result.state == "cancelled" else result.state
