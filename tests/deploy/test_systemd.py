"""The units' own command lines and settings, on real PostgreSQL and Redis. systemd runs none."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from perfci.system.processes import free_port
from tests.support.deployment import DEPLOY, bare_environment, one_run_suite
from tests.support.processes import eventually
from tests.support.service import PATIENCE_S, PERFCI, Daemon, postgres_server, redis_server

UNITS = DEPLOY / "systemd"
INSTALLED = "/opt/perfci/bin/perfci"


def directive(unit, name):
    [value] = re.findall(rf"^{name}=(.*)", (UNITS / unit).read_text(), re.MULTILINE)
    return value


def environment_of(unit, **edited):
    text = (UNITS / Path(directive(unit, "EnvironmentFile")).name).read_text()
    given = dict(word.split("=", 1) for word in shlex.split(text, comments=True))
    assert given["PERFCI_HOME"] == f"/var/lib/{directive(unit, 'StateDirectory')}"
    assert edited.keys() - given.keys() <= set(re.findall(r"^#(\w+)=", text, re.MULTILINE))
    return bare_environment(**given | edited)


@contextlib.contextmanager
def started(unit, env, log):
    line = directive(unit, "ExecStart").replace("%i", "none").replace("%H", "box")
    program, *args = shlex.split(re.sub(r"\$\{?(\w+)\}?", lambda name: env[name[1]], line))
    assert program == INSTALLED
    daemon = Daemon(args, env, log)
    try:
        yield daemon
    finally:
        status = daemon.stop()
        print(log.read_text())
    assert status == 0


def test_systemd_accepts_the_units(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    copies = [tmp_path / unit.name for unit in UNITS.glob("*.service")]
    for copy in copies:
        copy.write_text((UNITS / copy.name).read_text().replace(INSTALLED, str(PERFCI)))

    done = subprocess.run(["systemd-analyze", "verify", *copies], capture_output=True, text=True)

    assert (len(copies), done.returncode) == (3, 0)
    # It only warns of a directive that it does not know.
    assert "perfci" not in done.stderr


@pytest.mark.slow
def test_the_units_make_a_service_that_completes_a_run(tmp_path, toy_repository, perfci):
    port = free_port()
    with contextlib.ExitStack() as stack:
        broker_url = stack.enter_context(redis_server())
        env = environment_of(
            "perfci-web.service",
            PERFCI_HOME=tmp_path / "service",
            PERFCI_DATABASE_URL=stack.enter_context(postgres_server()),
            PERFCI_BROKER_URL=broker_url,
            LISTEN_PORT=port,
        )
        url = f"http://127.0.0.1:{port}"
        http = stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60))

        def start(part, env):
            log = tmp_path / f"{part}.log"
            return stack.enter_context(started(f"perfci-{part}.service", env, log))

        def admin(*args):
            return perfci(*args, env=env, check=True).stdout.strip()

        def done_runs():
            families = text_string_to_metric_families(http.get("/metrics", headers=reader).text)
            [runs] = [each.samples for each in families if each.name == "perfci_runs"]
            return sum(each.value for each in runs if each.labels["state"] == "done")

        web = start("web", env)
        eventually(lambda: "perfci is up" in web.log.read_text(), PATIENCE_S)
        assert http.get("/healthz").json()["problem"] == "the scheduler is not running"
        start("scheduler", env)
        eventually(lambda: http.get("/healthz").is_success, PATIENCE_S)
        reader = {"Authorization": f"Bearer {admin('token', 'create', 'p', '--scope', 'read')}"}
        worker_env = environment_of(
            "perfci-worker@.service",
            PERFCI_HOME=tmp_path / "worker",
            PERFCI_SERVICE_URL=url,
            PERFCI_TOKEN=admin("token", "create", "box", "--scope", "worker"),
            PERFCI_BROKER_URL=broker_url,
            WORKER_OPTIONS="--label a100",
        )
        worker = start("worker@", worker_env)

        # The scheduler's polling finds the tip.
        admin("project", "add", one_run_suite(toy_repository))

        eventually(done_runs, PATIENCE_S)
        family = psutil.Process(web.process.pid).children(recursive=True)
        leaves = [each for each in family if not each.children()]
        assert len(leaves) == int(env["PERFCI_WEB_PROCESSES"]) > 1
        checks = json.loads(admin("doctor", "--json"))["checks"]
        assert {"database", "broker"} <= {each["name"] for each in checks if each["state"] == "ok"}

    for daemon in (web, worker):
        entries = [json.loads(line) for line in daemon.log.read_text().splitlines()]
        assert "run 1: done" in [each["message"] for each in entries if each.get("run") == 1]
