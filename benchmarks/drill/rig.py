"""A deployment in small: PostgreSQL, Redis, SMTP, web, scheduler, two workers, and remotes."""

import os
import shutil
import signal
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import psycopg
from psycopg.rows import namedtuple_row

from benchmarks.drill.disks import Disk
from benchmarks.drill.outside import Outside
from benchmarks.drill.parts import Part, kill
from benchmarks.drill.relay import Relay
from perfci.system.processes import free_port
from tests.support import webhooks
from tests.support.processes import eventually
from tests.support.service import PATIENCE_S, PERFCI, Service, postgres_cluster, redis_argv
from tests.support.smtp import Inbox

LEASE_S = 6
SERVICE_REMOTE_TIMEOUT_S = 5
# Root can give up its right to signal other users' processes, as if these had come through sudo.
CAN_DROP_SIGNALS = os.geteuid() == 0 and shutil.which("setpriv") is not None
_UNABLE_TO_SIGNAL = ["setpriv", "--bounding-set", "-kill", "--inh-caps", "-kill"]
# What each part logs once it works.
POSTGRES_UP, REDIS_UP = "ready to accept connections", "Ready to accept connections"
SERVICE_UP, WORKER_UP = "perfci is up", "working for"


@dataclass(frozen=True)
class Box:
    """A worker's host."""

    worker: Part
    disk: Disk
    relay: Relay

    def engines(self):
        """Servers and their supervisors: all that runs in a checkout on this host."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if Path(process.cwd()).is_relative_to(self.disk.path / "environments"):
                    found.append(process)
        return found

    def spooled(self):
        return list(self.disk.path.glob("workers/*/*/spool/[0-9]*"))


class Rig:
    def __init__(self, folder, logs, held):
        self.folder, self.logs, self._held = folder, logs, held
        database_port, self.redis_port = free_port(), free_port()
        self.database_url = f"postgresql://perfci@127.0.0.1:{database_port}/postgres"
        cluster = held.enter_context(postgres_cluster(database_port))
        self.postgres = self._own(Part("postgres", [*cluster, "-F"], None, logs, signal.SIGQUIT))
        self.redis = self._own(Part("redis", redis_argv(self.redis_port), None, logs))
        self.inbox = held.enter_context(Inbox())
        self.disk = self._own(Disk(folder / "service"))
        self.outside = Outside(folder, logs, held)
        eventually(lambda: self.postgres.says(POSTGRES_UP), PATIENCE_S)
        self.service = held.enter_context(
            Service(
                self.disk.path,
                PERFCI_DATABASE_URL=self.database_url,
                PERFCI_BROKER_URL=f"redis://127.0.0.1:{self.redis_port}/0",
                PERFCI_EMAIL_URL=self.inbox.url,
                PERFCI_GITHUB_WEBHOOK_SECRET=webhooks.SECRET,
                PERFCI_LEASE_S=str(LEASE_S),
                PERFCI_REMOTE_TIMEOUT_S=str(SERVICE_REMOTE_TIMEOUT_S),
                **self.outside.service_env(),
            )
        )
        self.web = self._own(self.part_of_the_service("web", "web"))
        self.scheduler = self._own(self.part_of_the_service("scheduler", "scheduler"))
        self.boxes = [self._box(f"worker{number}") for number in (1, 2)]
        eventually(lambda: self.web.says(SERVICE_UP), PATIENCE_S)

    def part_of_the_service(self, name, only):
        argv = [PERFCI, "up", "--only", only, "--port", str(self.service.port)]
        return Part(name, argv, self.service.env, self.logs)

    def database(self):
        """Read with SQL, so that no code of the service's stands between it and the checks."""
        return psycopg.connect(self.database_url, row_factory=namedtuple_row, connect_timeout=2)

    def execute(self, statement, *values):
        """Its rows, once the database takes it."""

        def once():
            with suppress(psycopg.OperationalError), self.database() as database:
                cursor = database.execute(statement, values or None)
                return [cursor.fetchall() if cursor.description else []]

        return patiently(once)[0]

    def post(self, path, body):
        """The API's answer, once it gives one. The call must be safe to repeat."""

        def once():
            with suppress(httpx.HTTPError):
                return self.service.http.post(f"/api/v1/{path}", json=body).raise_for_status()

        return patiently(once).json()

    def _box(self, name):
        disk, relay = self._own(Disk(self.folder / name)), self._own(Relay(self.service.port))
        env = self.service.elsewhere(disk.path)
        env |= {"PERFCI_SERVICE_URL": f"http://{relay.address}", "PERFCI_LOG_LEVEL": "debug"}
        argv = [PERFCI, "worker", "--gpus", "none", "--name", name]
        if CAN_DROP_SIGNALS:
            argv = [*_UNABLE_TO_SIGNAL, *argv]
        self._held.callback(lambda: kill(box.engines()))
        box = Box(self._own(Part(name, argv, env, self.logs)), disk, relay)
        return box

    def _own(self, thing):
        return self._held.enter_context(closing(thing))


def patiently(condition):
    """Like `eventually`, but slow enough to leave the parts some CPU."""
    return eventually(lambda: condition() or time.sleep(0.3), PATIENCE_S)


@contextmanager
def running_rig(folder, logs):
    with ExitStack() as held:
        yield Rig(folder, logs, held)
