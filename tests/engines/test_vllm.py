"""Real vLLM, 0.6.3.post1 and current, driven through perfci."""

import json

import pytest

from perfci.wire.results import Trial, whole_rounds
from tests.support.engines import ENGINES, MODEL, OLDEST_VLLM, SGLANGS
from tests.support.processes import running_under

pytestmark = pytest.mark.engines

BOTH_VERSIONS = pytest.mark.parametrize("engine", ["stock", "current"])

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
PROJECT = """
[project]
name = "planted"
repo = "repo"
"""
SLOW_SCHEDULER = """
import sys, time

def audit_queues():
    time.sleep(0.001)

if "vllm.entrypoints.api_server" in sys.orig_argv:
    from vllm.core.scheduler import Scheduler
    plain = Scheduler._schedule
    Scheduler._schedule = lambda self: audit_queues() or plain(self)
"""
CUSTOM_SCHEDULER = """
from vllm.v1.core.sched.scheduler import Scheduler

class LayerScheduler(Scheduler):
    pass
"""


def vllm_target(name, engine, *more):
    return "\n".join(
        [f"[targets.{name}]", 'kind = "vllm"', f'interpreter = "{ENGINES}/{engine}"', *more, ""]
    )


def simulated_scenario(*more):
    return "\n".join(
        [
            "[scenarios.chat]",
            'device = "simulated"',
            f'model = "{MODEL}"',
            'watch = ["step_gap_ms", "tpot_p50_ms"]',
            "min_effect_pct = { default = 20, step_gap_ms = 1.5 }",
            *more,
            "[scenarios.chat.workload]",
            "concurrency = 24",
            "requests = 48",
            "warmup_requests = 24",
            "prompt_tokens = 128",
            "output_tokens = 64",
        ]
    )


# The checkout is on the server's path, so a commit can slow the engine without editing it.
OLD_VLLM_OVER_A_CHECKOUT = (
    PROJECT
    + vllm_target("vllm", "stock", 'protocol = "generate"', 'env = { PYTHONPATH = "{checkout}" }')
    + simulated_scenario('subject = "vllm"', "max_rounds = 8")
)


@pytest.fixture
def run(perfci, tmp_path, perfci_home):
    def run_suite(command, text, *args):
        (tmp_path / "perfci.toml").write_text(text)
        done = perfci(command, tmp_path / "perfci.toml", "--json", *args, timeout_s=1800)
        print(done.stderr)
        assert running_under(perfci_home) == []
        return json.loads(done.stdout)

    return run_suite


def only_round(scenario):
    """A busy host voids a round, which is then repeated."""
    (by_arm,) = whole_rounds([Trial.model_validate(trial) for trial in scenario["trials"]])
    return by_arm.values()


def test_the_cpu_back_end_serves_real_tokens(run):
    (scenario,) = run("versus", ON_THE_CPU)["scenarios"]
    assert len(only_round(scenario)) == 2
    for trial in scenario["trials"]:
        assert (trial["completed"], trial["failed"], trial["output_tokens"]) == (4, 0, 32)
        assert trial["packages"]["vllm"] == "0.6.3.post1+cpu"
    assert "tpot_p50_ms" in scenario["overhead_pct"]


def test_a_router_before_two_instances_serves_at_the_devices_pace(run):
    """Current vLLM alone: this router adds fields that 0.6.3 refuses."""
    router = f"""
    [targets.router]
    kind = "command"
    fronts = "vllm"
    interpreter = "{ENGINES}/current"
    command = "{{python}} -m vllm_router.launch_router --host {{host}} --port {{port}} --worker-urls {{upstreams}} --policy round_robin"
    """  # noqa: E501
    scenario = simulated_scenario('subject = "router"', "instances = 2", "max_rounds = 1")

    (scenario,) = run("versus", router + vllm_target("vllm", "current") + scenario)["scenarios"]

    assert "timer" in scenario["simulated"]
    assert sorted(len(trial.commands) for trial in only_round(scenario)) == [2, 3]
    for trial in scenario["trials"]:
        assert (trial["failed"], trial["output_tokens"]) == (0, 48 * 64)
        assert trial["metrics"]["tpot_p50_ms"] >= 19
        assert 0 < trial["metrics"]["gpu_util_mean_pct"] <= 100


@BOTH_VERSIONS
def test_a_context_longer_than_the_models_fails_with_vllms_own_words(run, engine):
    too_long = 'engine_args = "--max-model-len 99999"'
    scenario = simulated_scenario('subject = "vllm"', 'reference = "vllm"', too_long)

    (scenario,) = run("versus", vllm_target("vllm", engine) + scenario)["scenarios"]

    assert (scenario["outcome"], scenario["failure"]["stage"]) == ("failed", "launch")
    assert "max_model_len" in scenario["failure"]["reason"]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--no-async-scheduling", "async"),
        ("--scheduler-cls layer.LayerScheduler", "LayerScheduler"),
    ],
)
def test_current_vllm_without_asynchronous_scheduling_is_caught(run, tmp_path, flags, named):
    (tmp_path / "layer.py").write_text(CUSTOM_SCHEDULER)
    on_the_path = f'env = {{ PYTHONPATH = "{tmp_path}" }}'
    suite = (
        vllm_target("stock", "current", on_the_path)
        + vllm_target("changed", "current", on_the_path, f'args = "{flags}"')
        + simulated_scenario('subject = "changed"', 'reference = "stock"', "max_rounds = 8")
    )

    (scenario,) = run("versus", suite)["scenarios"]

    assert scenario["outcome"] == "regressed"
    assert scenario["causes"][0]["kind"] == "synchronous-output-processing"
    assert named in json.dumps(scenario["causes"][0])


@pytest.mark.parametrize(
    ("release", "overlapped", "flag"),
    [
        (OLDEST_VLLM, "--async-scheduling", "--no-async-scheduling"),
        ("vllm-0.23.0", "", "--no-async-scheduling"),
        (SGLANGS[-1], "", "--disable-overlap-schedule"),
    ],
)
def test_other_engines_that_lose_their_overlap_are_caught(run, release, overlapped, flag):
    targets = vllm_target("stock", release, f'args = "{overlapped}"')
    targets += vllm_target("changed", release, f'args = "{flag}"')
    suite = targets.replace('"vllm"', f'"{release.partition("-")[0]}"')
    suite += simulated_scenario('subject = "changed"', 'reference = "stock"', "max_rounds = 8")

    (scenario,) = run("versus", suite)["scenarios"]

    first = scenario["causes"][0]
    assert (scenario["outcome"], first["kind"]) == ("regressed", "synchronous-output-processing")
    assert first["setting"] in ("async_scheduling", "disable_overlap_schedule")


def test_a_commit_compared_with_itself_has_not_regressed(run, repository):
    commit = repository.commit()
    comparison = run("compare", OLD_VLLM_OVER_A_CHECKOUT, "--base", commit, "--head", commit)
    assert comparison["outcome"] in ("unchanged", "inconclusive")


def test_bisect_finds_a_sleep_of_a_millisecond_in_the_scheduler(run, repository):
    commits = [
        repository.commit(files={"sitecustomize.py": SLOW_SCHEDULER} if index == 2 else {})
        for index in range(4)
    ]
    ends = ("--good", commits[0], "--bad", commits[-1])

    (finding,) = run("bisect", OLD_VLLM_OVER_A_CHECKOUT, *ends)["findings"]

    assert finding["culprit"] == commits[2]
    assert finding["causes"][0]["function"] == "audit_queues"
