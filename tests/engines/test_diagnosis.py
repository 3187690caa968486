"""Real vLLM 0.6.3.post1 over a simulated device, profiled and diagnosed as a user would."""

import json

import pytest

from tests.support.engines import ENGINES, MODEL, SIMULATED_DEVICE

pytestmark = pytest.mark.engines


SUITE = f"""
[targets.vllm]
kind = "vllm"
interpreter = "{ENGINES}/stock"
protocol = "generate"
env = {{ PYTHONPATH = "{SIMULATED_DEVICE}", VLLM_HOST_IP = "127.0.0.1" }}

[targets.synchronous]
extends = "vllm"
args = "--disable-async-output-proc"

[scenarios.smollm2]
subject = "synchronous"
reference = "vllm"
model = "{MODEL}"
engine_args = "--device cuda --max-model-len 512 --swap-space 0"
simulated = "a timer stands in for the GPU"
gpus_per_instance = 0
max_rounds = 1
workload = {{ concurrency = 8, requests = 24, warmup_requests = 4, output_tokens = 64 }}
"""


def test_it_names_synchronous_output_processing_and_its_function(perfci, tmp_path):
    (tmp_path / "perfci.toml").write_text(SUITE)
    done = perfci("versus", tmp_path / "perfci.toml", "--profile", "--json", timeout_s=1800)
    print(done.stderr)
    cause = json.loads(done.stdout)["scenarios"][0]["causes"][0]
    assert cause["kind"] == "synchronous-output-processing"
    assert cause["function"] == "_process_model_outputs"
    assert cause["setting"] == "use_async_output_proc"
