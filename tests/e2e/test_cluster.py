"""A real Ray cluster of two nodes with logical GPUs, cut off from every other network."""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from perfci.system.processes import ProcessTree, descendants_of
from tests.support.hosts import two_hosts
from tests.support.plans import TOY_SUITE, speeds
from tests.support.processes import eventually, running_under

RAY_PORT = 6390
PERFCI = Path(sys.executable).with_name("perfci")
FIVE_INSTANCES = (
    TOY_SUITE.replace("gpus_per_instance = 0", "gpus_per_instance = 1\ninstances = 5")
    .replace("max_rounds = 15", "max_rounds = 1")
    .replace(
        "concurrency = 4\nrequests = 4", "concurrency = 5\nrequests = 10\nstall_timeout_s = 15"
    )
    .replace('kind = "command"', 'kind = "command"\nenv = { LISTEN_ON = "{host}" }')
)


def wait_until_started(node, log):
    eventually(lambda: node.poll() is not None or "Ray runtime started" in log.read_text(), 180)
    assert node.poll() is None, log.read_text()


@pytest.fixture
def cluster(tmp_path, toy_repository, monkeypatch):
    """Yields the command line of a versus from the first host, and a way to add a node."""
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    (tmp_path / "perfci.toml").write_text(FIVE_INSTANCES)
    with (
        two_hosts() as hosts,
        tempfile.TemporaryDirectory(dir="/tmp") as temp,
        contextlib.ExitStack() as held,
    ):
        head = f"{hosts[0].address}:{RAY_PORT}"
        first = ["--head", f"--port={RAY_PORT}", f"--temp-dir={temp}", "--include-dashboard=false"]

        def start_node(host, gpus, role):
            argv = host.argv(
                *(sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *role),
                *(f"--node-ip-address={host.address}", f"--num-gpus={len(gpus.split(','))}"),
                *("--num-cpus=0", "--object-store-memory=100000000", "--disable-usage-stats"),
            )
            env = {
                **os.environ,
                "PERFCI_HOME": str(tmp_path / "nodes" / host.address),
                "CUDA_VISIBLE_DEVICES": gpus,
                "RAY_TMPDIR": temp,
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_worker_niceness": "0",
                "PYTHONUNBUFFERED": "1",
            }
            log = tmp_path / f"{host.address}-{secrets.token_hex(2)}.log"
            node = held.enter_context(ProcessTree(argv, env=env, log_path=log, stop_grace_s=1))
            wait_until_started(node, log)
            return node

        start_node(hosts[0], "0,1,2", first)
        versus = hosts[0].argv(PERFCI, "versus", tmp_path, "--json", "--ray", head)
        yield versus, lambda: start_node(hosts[1], "3,4", [f"--address={head}"])


def test_five_instances_wait_for_a_second_node_and_go_on_after_losing_it(
    cluster, toy_repository, tmp_path
):
    """The test stands in for the autoscaler: it adds a node while the run's group is pending."""
    versus, add_node = cluster
    toy_repository.commit(files=speeds())
    log = tmp_path / "versus.log"
    with (
        log.open("w") as progress,
        subprocess.Popen(versus, stdout=subprocess.PIPE, stderr=progress) as command,
    ):
        try:
            eventually(lambda: "waiting for GPUs" in log.read_text(), 180)
            node = add_node()
            eventually(lambda: running_under(tmp_path / "nodes" / "192.0.2.2"), 300)
            for process in descendants_of([node.pid]):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
            add_node()
            (scenario,) = json.loads(command.communicate(timeout=300)[0])["scenarios"]
        finally:
            command.terminate()
    assert (scenario["failure"], scenario["rounds"]) == (None, 1), log.read_text()
    assert log.read_text().count("perfci: a Ray node was lost") == 1
    for trial in scenario["trials"]:
        placed = [(each["host"], each["env"]["CUDA_VISIBLE_DEVICES"]) for each in trial["commands"]]
        assert sorted(placed) == [
            *(("192.0.2.1", gpu) for gpu in "012"),
            *(("192.0.2.2", gpu) for gpu in "34"),
        ]
        assert (trial["completed"], trial["failed"], trial["gpus"]) == (10, 0, 5)
        assert {each["env"]["RAY_AUTH_MODE"] for each in trial["commands"]} == {"token"}
    eventually(lambda: not running_under(tmp_path / "nodes"))
