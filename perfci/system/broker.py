"""Celery as both sides use it. No task acts on a message's content, so none can be forged."""

import contextlib
import json
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from queue import Empty
from typing import Any

from celery import Celery
from kombu.transport import virtual

from perfci.errors import BadInput
from perfci.system.home import home_dir

WORKERS_QUEUE = "perfci-workers"
SCHEDULER_QUEUE = "perfci-scheduler"
CLAIM_WORK = "claim-work"

# More messages would say nothing new, and would pile up while nobody listens.
MAX_WAITING_MESSAGES = 32
RETRY_AFTER_S = 10

log = logging.getLogger(__name__)


class Broker:
    """This uses Redis if PERFCI_BROKER_URL names it, and otherwise files under PERFCI_HOME."""

    def __init__(self, name: str) -> None:
        self.is_shared = bool(os.environ.get("PERFCI_BROKER_URL"))
        self._app = Celery(name, set_as_current=False, fixups=[])
        self._app.conf.update(
            **transport_settings(),
            accept_content=["json"],
            task_ignore_result=True,
            broker_connection_timeout=2,
            broker_connection_max_retries=None,
            worker_prefetch_multiplier=1,
            # Otherwise anyone who reaches the broker could stop workers and revoke their runs.
            worker_enable_remote_control=False,
        )
        self._down_until = 0.0
        # It is kept open, since connecting takes longer than sending, and every claim sends.
        self._connection = self._app.connection_for_write()
        self._sending = threading.Lock()

    def task(self, name: str, function: Callable[..., object], **options: object) -> Any:
        return self._app.task(name=name, shared=False, lazy=False, **options)(function)

    def send(
        self, task: str, queue: str, args: Sequence[object] = (), task_id: str | None = None
    ) -> bool:
        """Return whether it was sent. It never raises, since all work goes on without a broker."""
        with self._sending:
            if time.monotonic() < self._down_until:
                return False
            connection = self._connection
            try:
                connection.ensure_connection(max_retries=0)
                waiting = connection.default_channel.queue_declare(queue).message_count
                if waiting >= MAX_WAITING_MESSAGES:
                    return False
                options = {"queue": queue, "connection": connection, "retry": False}
                self._app.send_task(task, args, task_id=task_id, **options)
                return True
            except Exception as error:
                self._down_until = time.monotonic() + RETRY_AFTER_S
                self._connection = self._app.connection_for_write()
                with contextlib.suppress(Exception):
                    connection.release()
                log.warning("cannot reach the broker, so work will start a little later: %s", error)
                return False

    def delete_queue(self, queue: str) -> None:
        with self._sending:
            bound = self._app.amqp.queues[queue](self._connection.default_channel)
            bound.declare()
            bound.delete()

    def listen(
        self,
        queues: Sequence[str],
        signals: Mapping[str, Callable[[], object]],
        shown_as: str | None = None,
    ) -> None:
        """Run a Celery worker, one task at a time, in a thread that ends with the process.

        `signals` are tasks that only wake something, and that Celery's tools do not show. With
        `shown_as`, those tools show this worker and its other tasks, if the broker is Redis.
        """
        for name, function in signals.items():
            self.task(name, _without_arguments(function), send_events=False)
        is_shown = self.is_shared and shown_as is not None

        def work() -> None:
            # Celery looks tasks up in the thread's current app.
            self._app.set_current()
            while True:
                try:
                    self._app.WorkController(
                        queues=list(queues),
                        hostname=f"perfci@{shown_as}" if shown_as else None,
                        task_events=is_shown,
                        pool_cls="solo",
                        concurrency=1,
                        use_eventloop=False,
                        without_heartbeat=not is_shown,
                        without_mingle=True,
                        without_gossip=True,
                    ).start()
                except Exception:
                    log.exception("the Celery worker stopped, and will start again")
                time.sleep(RETRY_AFTER_S)

        threading.Thread(target=work, name=queues[0], daemon=True).start()


def _without_arguments(function: Callable[[], object]) -> Callable[[], None]:
    def task() -> None:
        function()

    return task


def transport_settings() -> dict[str, Any]:
    url = os.environ.get("PERFCI_BROKER_URL")
    if not url:
        transport = f"{__name__}:FileTransport"
        return {"broker_url": "filesystem://localhost", "broker_transport": transport}
    if not url.startswith(("redis://", "rediss://", "redis+socket://")):
        raise BadInput("PERFCI_BROKER_URL: write it as redis://host:6379/0, or leave it unset.")
    timeouts = {"socket_timeout": 10, "socket_connect_timeout": 2}
    return {"broker_url": url, "broker_transport_options": timeouts}


class FileChannel(virtual.Channel):
    """Each queue is a folder. Kombu's file transport stops for good at a half-written message."""

    def _put(self, queue: str, message: object, **_: object) -> None:
        draft = home_dir("broker", queue) / f"{time.time_ns()}-{uuid.uuid4().hex}.draft"
        try:
            draft.write_text(json.dumps(message))
            draft.rename(draft.with_suffix(".json"))
        finally:
            draft.unlink(missing_ok=True)

    def _get(self, queue: str, timeout: float | None = None) -> object:
        for path in _messages(queue):
            with contextlib.suppress(FileNotFoundError, ValueError):
                data = path.read_bytes()
                # If several readers race for a message, only one succeeds in removing it.
                path.unlink()
                return json.loads(data)
        raise Empty

    def _size(self, queue: str) -> int:
        return len(_messages(queue))


class FileTransport(virtual.Transport):
    Channel = FileChannel
    driver_type = driver_name = "filesystem"
    polling_interval = 0.25


def _messages(queue: str) -> list[Path]:
    return sorted(home_dir("broker", queue).glob("*.json"))
