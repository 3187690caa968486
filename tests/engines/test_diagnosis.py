"""Real vLLM over the simulated device, profiled and diagnosed as a user would."""

import json

import pytest

from tests.support.engines import ENGINES, MODEL

pytestmark = pytest.mark.engines

SUITE = """
[targets.vllm]
kind = "vllm"
interpreter = "{interpreter}"
env = {{ PYTHONPATH = "{folder}" }}

[targets.synchronous]
extends = "vllm"
args = "{flags}"

[scenarios.smollm2]
subject = "synchronous"
reference = "vllm"
model = "{model}"
device = "simulated"
engine_args = "--max-model-len 512"
max_rounds = 1
workload = {{ concurrency = 8, requests = 24, warmup_requests = 4, output_tokens = 64 }}
"""
SCHEDULER = """
from vllm.v1.core.sched.scheduler import Scheduler
class FairScheduler(Scheduler): pass
"""


@pytest.mark.parametrize(
    ("engine", "flags", "setting", "advised"),
    [
        ("stock", "--disable-async-output-proc", "use_async_output_proc", "output callback"),
        ("current", "--scheduler-cls fair.FairScheduler", "scheduler_cls", "fair.FairScheduler"),
    ],
)
def test_it_names_synchronous_output_processing(perfci, tmp_path, engine, flags, setting, advised):
    (tmp_path / "fair.py").write_text(SCHEDULER)
    suite = SUITE.format(interpreter=ENGINES / engine, folder=tmp_path, flags=flags, model=MODEL)
    (tmp_path / "perfci.toml").write_text(suite)
    done = perfci("versus", tmp_path / "perfci.toml", "--profile", "--json", timeout_s=1800)
    print(done.stderr)
    cause = json.loads(done.stdout)["scenarios"][0]["causes"][0]
    assert (cause["kind"], cause["setting"]) == ("synchronous-output-processing", setting)
    assert advised in cause["advice"]
