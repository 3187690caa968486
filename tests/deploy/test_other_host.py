"""A worker in another network namespace, which reaches the service's addresses and no others."""

import contextlib
import json
import shutil
import subprocess
import sys

import pytest

from perfci.system.processes import ProcessTree
from tests.support.deployment import bare_environment, one_run_suite
from tests.support.hosts import two_hosts
from tests.support.processes import eventually
from tests.support.service import PATIENCE_S, PERFCI

pytestmark = pytest.mark.slow
FETCH = """
import httpx, sys

headers = {"Authorization": f"Bearer {sys.argv[2]}"} if sys.argv[2] else {"Host": "localhost"}
answer = httpx.get(sys.argv[1], headers=headers, trust_env=False, timeout=60)
print(answer.text if answer.is_success else answer.status_code)
"""


def test_a_worker_with_only_its_token_and_two_urls_completes_a_run(tmp_path, toy_repository):
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    with two_hosts() as (server, box), contextlib.ExitStack() as stack:
        url, broker_url = f"http://{server.address}:8000", f"redis://:pw@{server.address}:6379/0"
        direct = {"no_proxy": server.address, "PERFCI_BROKER_URL": broker_url}
        env = bare_environment(PERFCI_HOME=tmp_path / "service", **direct)

        def start(host, log, *argv, env=env):
            stack.callback(lambda: print((tmp_path / log).read_text()))
            stack.enter_context(ProcessTree(host.argv(*argv), env=env, log_path=tmp_path / log))
            return tmp_path / log

        def run(host, *argv, env=env):
            return subprocess.check_output(host.argv(*argv), env=env, text=True).strip()

        def fetch(path, token=""):
            return json.loads(run(box, sys.executable, "-c", FETCH, url + path, token))

        redis = ["redis-server", "--bind", server.address, "--requirepass", "pw", "--save", ""]
        start(server, "redis.log", *redis)
        served = ["--export-all", f"--base-path={tmp_path}", f"--listen={server.address}"]
        start(server, "git.log", "git", "daemon", *served)
        log = start(server, "up.log", PERFCI, "up", "--no-worker", "--host", server.address)
        eventually(lambda: "perfci is up" in log.read_text(), PATIENCE_S)
        suite = one_run_suite(toy_repository, url=f"git://{server.address}/repo")
        run(server, PERFCI, "project", "add", suite)
        reader, token = (
            run(server, PERFCI, "token", "create", scope, "--scope", scope)
            for scope in ("read", "worker")
        )
        joined = bare_environment(
            PERFCI_HOME=tmp_path / "box", PERFCI_SERVICE_URL=url, PERFCI_TOKEN=token, **direct
        )

        checks = json.loads(run(box, PERFCI, "doctor", "--json", env=joined))["checks"]
        start(box, "worker.log", PERFCI, "worker", "--gpus", "none", env=joined)

        eventually(lambda: any(s in log.read_text() for s in (": done", ": failed")), PATIENCE_S)
        [only] = eventually(
            lambda: [
                r for r in fetch("/api/v1/projects/toy/runs", reader)["items"] if r["ended_at"]
            ]
        )
        assert (only["state"], only["rounds"]) == ("done", 1)
        passed = {each["name"] for each in checks if each["state"] == "ok"}
        assert {"service", "token", "version", "broker"} <= passed
        # It has no account yet, and would be open on loopback.
        assert fetch("/projects/toy/") in (302, 404)
        assert not list((tmp_path / "box").rglob("*.sqlite3"))
