"""Real vLLM 0.6.3.post1, driven through perfci."""

import json

import pytest

from tests.support.engines import ENGINES, MODEL, SIMULATED_DEVICE
from tests.support.processes import running_under

pytestmark = pytest.mark.engines


ON_THE_CPU = f"""
[targets.vllm]
kind = "vllm"
interpreter = "{ENGINES}/cpu"
env = {{ VLLM_CPU_KVCACHE_SPACE = "1" }}

[scenarios.smollm2]
subject = "vllm"
reference = "vllm"
model = "{MODEL}"
engine_args = "--dtype float32 --max-model-len 512 --swap-space 0"
gpus_per_instance = 0
max_rounds = 1
workload = {{ concurrency = 2, requests = 4, warmup_requests = 1, output_tokens = 8 }}
"""

# The checkout is on the server's path, so a commit can slow the engine without editing it.
ON_A_SIMULATED_DEVICE = f"""
[project]
name = "planted"
repo = "repo"

[targets.vllm]
kind = "vllm"
interpreter = "{ENGINES}/stock"
protocol = "generate"
env = {{ PYTHONPATH = "{{checkout}}:{SIMULATED_DEVICE}", VLLM_HOST_IP = "127.0.0.1" }}

[scenarios.smollm2]
subject = "vllm"
model = "{MODEL}"
engine_args = "--device cuda --max-model-len 512 --swap-space 0"
simulated = "a timer stands in for the GPU"
gpus_per_instance = 0
min_effect_pct = 10
watch = ["tpot_p50_ms"]
workload = {{ concurrency = 4, requests = 8, warmup_requests = 4, output_tokens = 32 }}
"""
SLOW_SCHEDULER = f"""
import runpy, sys, time
runpy.run_path("{SIMULATED_DEVICE}/sitecustomize.py")

def audit_queues():
    time.sleep(0.006)

if "vllm.entrypoints.api_server" in sys.orig_argv:
    from vllm.core.scheduler import Scheduler
    plain = Scheduler._schedule
    Scheduler._schedule = lambda self: audit_queues() or plain(self)
"""


@pytest.fixture
def run(perfci, tmp_path, perfci_home):
    def run_suite(command, text, *args):
        (tmp_path / "perfci.toml").write_text(text)
        done = perfci(command, tmp_path / "perfci.toml", "--json", *args, timeout_s=1800)
        print(done.stderr)
        assert running_under(perfci_home) == []
        return json.loads(done.stdout)

    return run_suite


def test_the_cpu_back_end_serves_real_tokens(run):
    (scenario,) = run("versus", ON_THE_CPU)["scenarios"]
    assert len(scenario["trials"]) == 2
    for trial in scenario["trials"]:
        assert (trial["completed"], trial["failed"], trial["output_tokens"]) == (4, 0, 32)
        assert trial["packages"]["vllm"] == "0.6.3.post1+cpu"
    assert "tpot_p50_ms" in scenario["overhead_pct"]


def test_two_instances_share_the_load_and_step_at_the_devices_pace(run, repository):
    repository.commit()
    text = ON_A_SIMULATED_DEVICE + 'reference = "vllm"\ninstances = 2\nmax_rounds = 1\n'
    trial = run("versus", text)["scenarios"][0]["trials"][0]
    assert (len(trial["commands"]), trial["output_tokens"]) == (2, 8 * 32)
    assert trial["metrics"]["tpot_p50_ms"] >= 19


def test_a_context_longer_than_the_models_fails_with_vllms_own_words(run, repository):
    repository.commit()
    text = ON_A_SIMULATED_DEVICE.replace("max-model-len 512", "max-model-len 99999")
    (scenario,) = run("versus", text + 'reference = "vllm"')["scenarios"]
    assert (scenario["outcome"], scenario["failure"]["stage"]) == ("failed", "launch")
    assert "max_model_len" in scenario["failure"]["reason"]


def test_a_commit_compared_with_itself_has_not_regressed(run, repository):
    commit = repository.commit()
    comparison = run("compare", ON_A_SIMULATED_DEVICE, "--base", commit, "--head", commit)
    assert comparison["outcome"] == "unchanged"


def test_bisect_finds_a_slowdown_planted_at_one_commit_of_eight(run, repository):
    commits = [
        repository.commit(files={"sitecustomize.py": SLOW_SCHEDULER} if index == 5 else {})
        for index in range(8)
    ]
    bisection = run("bisect", ON_A_SIMULATED_DEVICE, "--good", commits[0], "--bad", commits[-1])
    (finding,) = bisection["findings"]
    assert finding["culprit"] == commits[5]
    assert finding["causes"][0]["function"] == "audit_queues"
