"""Real vLLM and Ray in the sandbox and behind the firewall, as a branch's code and a fork's."""

import pytest

from tests.support.engines import ENGINES, MODEL
from tests.support.plans import TOY_SUITE, plan_for, speeds
from workers.placement.local import LocalPlacement
from workers.runner.round_loop import Order
from workers.runner.rounds import run_rounds

pytestmark = pytest.mark.engines

OWN_AND_FORK = pytest.mark.parametrize("trusted", [True, False], ids=["branch", "fork"])

# As for Llumnix, the cluster and its driver are two processes, with a sandbox each.
ON_RAY = f"""
interpreter = "{ENGINES}/stock"
ready_timeout_s = 900
env = {{ RAY_ADDRESS = "127.0.0.1:{{ray.port}}" }}
[[targets.mine.processes]]
name = "ray"
env = {{ RAY_ADDRESS = "" }}
command = '''{{python}} -m ray.scripts.scripts start --block --head --port={{port}} --num-cpus=1
    --temp-dir={{temp}} --include-dashboard=false --object-store-memory=100000000
    --node-ip-address=127.0.0.1 --disable-usage-stats'''
"""
DRIVER = """
import os, ray, time

@ray.remote
class Instance:
    def answer(self):
        return bytes(2**20)

while not ray.is_initialized():
    try:
        ray.init(os.environ["RAY_ADDRESS"], _node_ip_address="127.0.0.1")
    except ConnectionError:
        time.sleep(1)
instance = Instance.remote()
through_shared_memory = ray.get(instance.answer.remote())
print("an actor sent", len(through_shared_memory), "bytes; confined:", os.getpid() < 10, flush=True)
"""
SIMULATED = f"""
[project]
name = "toy"
repo = "repo"
[targets.vllm]
kind = "vllm"
interpreter = "{ENGINES}/ENGINE"
[scenarios.chat]
subject = "vllm"
device = "simulated"
model = "{MODEL}"
rounds = 1
workload = {{ concurrency = 2, requests = 4, warmup_requests = 1, output_tokens = 8 }}
"""


@pytest.fixture
def run(toy_repository, monkeypatch):
    monkeypatch.setenv("PERFCI_SANDBOX", "all")
    server = (toy_repository.path / "server.py").read_text()

    def run_plan(text, first="", **fields):
        head = toy_repository.commit(files={**speeds(), "server.py": first + server})
        plan, logs = plan_for(toy_repository, head, text, **fields), []
        order = Order(plan, lambda _, paths: logs.append(paths["server.log"].read_text()))
        (result,) = run_rounds([order], LocalPlacement(()))
        assert result.state == "done", result.failure
        return result, "".join(logs)

    return run_plan


@OWN_AND_FORK
def test_a_driver_uses_a_ray_cluster_in_another_sandbox(run, trusted):
    text = TOY_SUITE.replace('ready = "/health"', ON_RAY).replace('reference = "plain"\n', "")

    _, log = run(text.replace("rounds = 2", "rounds = 1"), DRIVER, trusted=trusted)

    assert "an actor sent 1048576 bytes; confined: True" in log


@pytest.mark.parametrize("engine", ["stock", "current"])
def test_vllm_serves_for_a_fork(run, engine):
    """The other tests of this folder run it as a branch's code."""
    result, _ = run(SIMULATED.replace("ENGINE", engine), trusted=False)

    (trial,) = result.trials
    assert (trial.completed, trial.failed, trial.output_tokens) == (4, 0, 32)
