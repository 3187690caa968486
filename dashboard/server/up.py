"""Run the whole service: the scheduler in this process, the web and a worker as its children."""

import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import httpx
from django.conf import settings
from django.db import close_old_connections

from dashboard.bootstrap import read_settings, start_django
from dashboard.config.checks import log_risky_settings, refuse_unsafe_settings
from dashboard.config.environment import DEFAULT_HOST, DEFAULT_PORT, last_address_file
from perfci.errors import EXIT_BAD_INPUT, BadInput, PerfciError
from perfci.system.atomic_write import write_durably
from perfci.system.daemons import (
    PERFCI,
    PYTHON,
    first_free_slot,
    stop_on_signals,
    worker_environment,
)
from perfci.system.home import home_dir
from perfci.system.processes import ProcessTree, free_port, reap_leftovers

# These two add up to less than the 30 s within which `perfci up` exits.
WORKER_STOP_S = 18
WEB_STOP_S = 4
START_TIMEOUT_S = 120
RESTART_AFTER_S = 2

log = logging.getLogger(__name__)


class Child:
    def __init__(
        self,
        name: str,
        argv: Sequence[str],
        env: Mapping[str, str],
        stop_grace_s: float,
        is_retired: Callable[[], bool] = lambda: False,
    ) -> None:
        self._name, self._is_retired = name, is_retired
        self._has_ended_for_good = False
        self._start = partial(ProcessTree, argv, env=env, stop_grace_s=stop_grace_s)
        self.tree = self._start()

    def keep_alive(self) -> None:
        status = None if self._has_ended_for_good else self.tree.poll()
        if status == EXIT_BAD_INPUT and self._is_retired():
            self._has_ended_for_good = True
            log.warning("the %s was retired. Restart `perfci up` to have one again.", self._name)
        elif status == EXIT_BAD_INPUT:
            raise BadInput(f"the {self._name} cannot run; its reason is above.")
        elif status is not None:
            log.warning("the %s exited with status %d, and will start again", self._name, status)
            self.tree.stop()
            time.sleep(RESTART_AFTER_S)
            self.tree = self._start()

    def close(self) -> None:
        self.tree.stop()


@dataclass(frozen=True)
class Service:
    url: str
    stopping: threading.Event
    children: list[Child]

    def wait(self, seconds: float) -> bool:
        """Wait, then restart any child that has exited. Return False once asked to stop."""
        if self.stopping.wait(seconds):
            return False
        for child in self.children:
            child.keep_alive()
        return True


@contextlib.contextmanager
def running_service(
    host: str, port: int, worker_args: Sequence[str] | None, only: str | None = None
) -> Iterator[Service]:
    """`only` is "web" or "scheduler". With `worker_args` None there is no local worker.

    Models can be imported inside.
    """
    stopping = threading.Event()
    stop_on_signals(stopping)
    reap_leftovers()
    if only != "scheduler":
        _check_free(host, port)
    listen = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    os.environ.update(PERFCI_LISTEN=listen, PERFCI_HOME=str(home_dir()))
    read_settings()
    refuse_unsafe_settings()
    log_risky_settings()
    start_django()
    if only != "scheduler":
        write_durably(last_address_file(), [listen.encode()])
    reachable = {"0.0.0.0": f"127.0.0.1:{port}", "::": f"[::1]:{port}"}.get(host, listen)
    service = Service(f"http://{reachable}", stopping, [])
    # The stack stops the worker first, since it needs the web server to hand its run back.
    with contextlib.ExitStack() as stack:

        def adopt(child: Child) -> None:
            service.children.append(stack.enter_context(contextlib.closing(child)))

        if only != "scheduler":
            argv = [*PYTHON, "-m", "dashboard.server.gunicorn_app", str(settings.WEB_PROCESSES)]
            # With an arena for each thread, glibc keeps what every one of them once needed.
            env = {"MALLOC_ARENA_MAX": "1", **os.environ}
            adopt(Child("web server", argv, env, WEB_STOP_S))
        if only != "web":
            from dashboard.scheduling.scheduler import start_scheduler
            from dashboard.server.jobs import JOBS

            start_scheduler(JOBS)
        if service.children and _wait_until_serving(service) and worker_args is not None:
            number = stack.enter_context(first_free_slot(home_dir("services")))
            adopt(_local_worker(service.url, number, worker_args))
        yield service


def _check_free(host: str, port: int) -> None:
    # The web server of a service that was killed takes a moment to let go.
    deadline = time.monotonic() + WEB_STOP_S
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    while True:
        try:
            return socket.create_server((host, port), family=family).close()
        except OSError as error:
            if time.monotonic() > deadline:
                reason = str(error.strerror).partition(" (")[0]
                raise BadInput(
                    f"cannot listen on {host}:{port}: {reason}. Choose another --port or --host."
                ) from error
            time.sleep(0.2)


def _wait_until_serving(service: Service) -> bool:
    deadline = time.monotonic() + START_TIMEOUT_S
    with httpx.Client(trust_env=False) as http:
        while not service.stopping.wait(0.1):
            with contextlib.suppress(httpx.RequestError):
                # An unhealthy answer counts too: the scheduler may be elsewhere, and start later.
                if http.get(f"{service.url}/healthz").status_code in (200, 503):
                    return True
            if service.children[0].tree.poll() is not None or time.monotonic() > deadline:
                raise PerfciError("the web server did not start; its reason is above.")
    return False


def _local_worker(url: str, number: int, args: Sequence[str]) -> Child:
    from dashboard.models import Token

    which = "local" if number == 1 else f"local {number}"
    name = f"{socket.gethostname()[:60]} ({which})"
    # The token is reused, since attempts and spooled uploads belong to it. Only its secret is new.
    kept_id = home_dir("services") / f"{number}.token-id"
    own = {"name": f"the worker {name}", "scope": Token.Scope.WORKER, "revoked_at": None}
    earlier = kept_id.read_text() if kept_id.exists() else ""
    token = Token.objects.filter(**own, pk=int(earlier or 0)).first() or Token(**own)
    secret = token.rotate()
    write_durably(kept_id, [b"%d" % token.pk])
    argv = [*PERFCI, "worker", "--name", name, *args]
    env = worker_environment() | {"PERFCI_SERVICE_URL": url, "PERFCI_TOKEN": secret}

    def is_revoked() -> bool:
        # This thread may not have used its connection for days.
        close_old_connections()
        return Token.matching(secret) is None

    return Child("local worker", argv, env, WORKER_STOP_S, is_retired=is_revoked)


def default_or_free_port() -> int:
    try:
        socket.create_server((DEFAULT_HOST, DEFAULT_PORT)).close()
    except OSError:
        return free_port()
    return DEFAULT_PORT
