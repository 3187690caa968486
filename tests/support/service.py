"""A real `perfci up`, and real PostgreSQL and Redis, on free loopback ports."""

import contextlib
import functools
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import pytest

from perfci.system.home import SQLITE_NAME
from perfci.system.processes import ProcessTree, free_port
from tests.support.processes import eventually

PERFCI = Path(sys.executable).with_name("perfci")
PATIENCE_S = 180


class Daemon:
    """A perfci command that runs until it is stopped. Its output goes to `log`."""

    def __init__(self, args, env, log):
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [PERFCI, *map(str, args)], env=env, stdout=output, stderr=output
            )

    def stop(self, how=signal.SIGTERM):
        """Return its exit status. `perfci up` promises one within 30 s."""
        self.process.send_signal(how)
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()


class Service:
    """Use it as a context manager. Keyword arguments are further environment variables."""

    def __init__(self, home, **env):
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {**_no_settings(), "PERFCI_HOME": str(home), **env}
        self.daemons = []
        if "PERFCI_DATABASE_URL" not in env and not (self.home / SQLITE_NAME).exists():
            (self.home / SQLITE_NAME).write_bytes(_empty_database())
        self.token = self.perfci("token", "create", "tests").strip()
        # gunicorn closes an idle connection after 2 s, perhaps just as it is used again.
        headers = {"Authorization": f"Bearer {self.token}", "Connection": "close"}
        self.http = httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for daemon in reversed(self.daemons):
            daemon.stop()
            # pytest shows it if the test failed.
            print(daemon.log.read_text(), end="", file=sys.stderr)
        self.http.close()

    def perfci(self, *args):
        """Run a command on the service's host, and return its standard output."""
        done = subprocess.run(
            [PERFCI, *map(str, args)], env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def up(self, *options):
        """Start `perfci up`, and return once it is healthy."""
        daemon = self._start(["up", "--port", self.port, *options], self.env)

        def is_healthy():
            assert daemon.process.poll() is None, daemon.log.read_text()
            with contextlib.suppress(httpx.TransportError):
                return self.http.get("/healthz").is_success

        eventually(is_healthy, PATIENCE_S)
        return daemon

    def elsewhere(self, home):
        """The environment of another host, which knows only the addresses and a token."""
        broker = {name: url for name, url in self.env.items() if name == "PERFCI_BROKER_URL"}
        joined = {"PERFCI_SERVICE_URL": self.url, "PERFCI_TOKEN": self.token}
        return {**_no_settings(), "PERFCI_HOME": str(home), **broker, **joined}

    def worker(self, home):
        return self._start(["worker", "--gpus", "none"], self.elsewhere(home))

    def items(self, path):
        """A list of the API, such as "projects/toy/runs", oldest first."""
        return self.http.get(f"/api/v1/{path}?limit=1000").raise_for_status().json()["items"][::-1]

    def settled_runs(self, project, at_least=1):
        """Wait until no run is queued or running, and return those that the test asked for.

        One slow launch is enough for the service to suspect a commit and add runs of its own.
        """

        def settled():
            runs = self.items(f"projects/{project}/runs")
            asked = [run for run in runs if run["trigger"] not in ("investigation", "more_rounds")]
            return len(asked) >= at_least and all(run["ended_at"] for run in runs) and asked

        return self.eventually(settled)

    def eventually(self, condition):
        """Like `eventually`, but slow enough to leave the service some CPU."""
        return eventually(lambda: condition() or time.sleep(0.25), PATIENCE_S)

    def query(self, expression):
        """The value, through JSON, of an expression over the service's models."""
        script = (
            "import json; from dashboard.bootstrap import start_django; start_django(); "
            f"from dashboard.models import *; print(json.dumps({expression}))"
        )
        return json.loads(subprocess.check_output([sys.executable, "-c", script], env=self.env))

    def _start(self, args, env):
        self.daemons.append(Daemon(args, env, self.home / f"{args[0]}-{len(self.daemons)}.log"))
        return self.daemons[-1]


@functools.cache
def _empty_database():
    """Migrating one takes seconds, so a test process does it once."""
    with tempfile.TemporaryDirectory() as home:
        env = _no_settings() | {"PERFCI_HOME": home}
        subprocess.run([PERFCI, "project", "list"], env=env, capture_output=True, check=True)
        with contextlib.closing(sqlite3.connect(Path(home, SQLITE_NAME))) as database:
            return database.serialize()


def redis_argv(port):
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    return ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]


@contextlib.contextmanager
def redis_server():
    """Yields its URL."""
    port = free_port()
    with ProcessTree(redis_argv(port), log_path=Path(os.devnull)):
        eventually(lambda: _succeeds(["redis-cli", "-p", str(port), "ping"]))
        yield f"redis://127.0.0.1:{port}/0"


def postgres_tools():
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = debians[-1] if debians else shutil.which("initdb")
    if not initdb:
        pytest.skip("needs PostgreSQL's server")
    return Path(initdb).resolve().parent


@contextlib.contextmanager
def postgres_cluster(port):
    """Yields the command that serves an empty database, from the folder "/"."""
    tools = postgres_tools()
    # PostgreSQL refuses to run as root, and no other user can enter pytest's folders.
    is_root = os.geteuid() == 0
    as_user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if is_root else []
    with tempfile.TemporaryDirectory(prefix="perfci-postgres-") as folder:
        if is_root:
            os.chown(folder, 65534, 65534)
        options = ["-D", folder, "-U", "perfci", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        initdb = [*as_user, tools / "initdb", *options]
        subprocess.run(initdb, cwd="/", check=True, capture_output=True)
        listen = ["-h", "127.0.0.1", "-p", str(port), "-k", ""]
        yield [*as_user, tools / "postgres", "-D", folder, *listen]


@contextlib.contextmanager
def postgres_server(fsync=False):
    """Yields the URL of an empty database."""
    port = free_port()
    with postgres_cluster(port) as argv:
        argv += [] if fsync else ["-F"]
        with ProcessTree(argv, cwd=Path("/"), log_path=Path(os.devnull), stop_grace_s=1):
            is_ready = [postgres_tools() / "pg_isready", "-h", "127.0.0.1", "-p", str(port)]
            eventually(lambda: _succeeds(is_ready))
            yield f"postgresql://perfci@127.0.0.1:{port}/postgres"


def _succeeds(argv):
    return subprocess.run(argv, capture_output=True).returncode == 0


def _no_settings():
    """Workers confine all code as by default, but still start on a host that cannot."""
    others = {k: v for k, v in os.environ.items() if not k.startswith(("PERFCI_", "DJANGO_"))}
    return others | {"PERFCI_SANDBOX": "auto", "PERFCI_PORTS": "auto"}
