import threading

import pytest

from perfci.wire.results import whole_rounds
from tests.support.plans import TOY_SUITE, plan_for, speeds
from tests.support.processes import running_under
from workers.placement.local import LocalPlacement
from workers.runner.round_loop import Order
from workers.runner.rounds import run_rounds

ONE_ROUND = TOY_SUITE.replace("rounds = 2", "rounds = 1")


@pytest.fixture(autouse=True)
def calm_host(monkeypatch):
    """Otherwise the load of other tests could void a round, and add trials."""
    monkeypatch.setattr("workers.runner.round_loop.uneven_load", lambda *_: None)


@pytest.fixture
def run(toy_repository, perfci_home):
    """Run a plan for a new commit with these files. Each run is checked for leftovers."""
    logs = []

    def run_plan(files, text=TOY_SUITE, on_progress=print, cancelled=None, **fields):
        plan = plan_for(toy_repository, toy_repository.commit(files=files), text, **fields)

        def on_trial(trial, paths):
            assert paths["samples.npz"].stat().st_size
            logs.append(paths["server.log"].read_text())

        order = Order(plan, on_trial, cancelled or threading.Event())
        (result,) = run_rounds([order], LocalPlacement(()), on_progress=on_progress)
        assert running_under(perfci_home) == []
        return result

    run_plan.logs = logs
    return run_plan


@pytest.mark.slow
def test_a_track_run_alternates_fresh_launches_and_records_how(run):
    progress = []
    result = run(speeds(tpot_ms=30), on_progress=progress.append)
    assert [trial.arm for trial in result.trials] == ["head", *["head-reference"] * 2, "head"]
    assert [log.count("toy server starting") for log in run.logs] == [1] * 4
    assert result.verdict.overhead_pct["tpot_p50_ms"] > 50
    first = result.trials[0]
    assert (first.completed, first.failed, first.output_tokens) == (4, 0, 48)
    assert first.commands[0].argv[1] == "server.py"
    assert {"python", "click"} <= first.packages.keys()
    assert "gpu_util_mean_pct" not in first.metrics
    assert (progress[-1].trials_done, progress[-1].trials_planned) == (3, 4)
    assert progress[-1].remaining_s > 0


@pytest.mark.slow
def test_each_arm_has_its_own_compile_cache_and_the_cold_launch_is_not_counted(run, toy_repository):
    compiling = """
import os, pathlib
cache = pathlib.Path(os.environ["VLLM_CACHE_ROOT"])
print("warm" if cache.exists() else "cold")
cache.mkdir(exist_ok=True)
"""
    server = compiling + (toy_repository.path / "server.py").read_text()
    result = run({**speeds(), "server.py": server})
    assert [log.split()[0] for log in run.logs] == ["warm"] * 4
    assert len({trial.commands[0].env["VLLM_CACHE_ROOT"] for trial in result.trials}) == 2


def test_an_engine_on_fallback_kernels_says_so_in_its_trial(run, toy_repository):
    warning = 'print("FlashInfer kernels are disabled: no nvcc", flush=True)\n'
    server = warning + (toy_repository.path / "server.py").read_text()
    trial = run({**speeds(), "server.py": server}, ONE_ROUND).trials[0]
    assert trial.missing_kernels == ("FlashInfer",)
    assert any("fallback kernels" in note for note in trial.notes)


def test_a_server_that_exits_once_as_it_starts_is_not_blamed(run, toy_repository, tmp_path):
    flaky = f"import os\nif not os.path.exists({str(tmp_path / 'tried')!r}):\n"
    flaky += f"    os.mkdir({str(tmp_path / 'tried')!r})\n    raise SystemExit(7)\n"
    server = flaky + (toy_repository.path / "server.py").read_text()
    first, second = run({**speeds(), "server.py": server}, ONE_ROUND).trials
    assert any("second try" in note and "status 7" in note for note in first.notes)
    assert not any("second try" in note for note in second.notes)


@pytest.mark.slow
def test_several_instances_each_get_a_port(run):
    result = run(speeds(), TOY_SUITE.replace("rounds = 2", "rounds = 1\ninstances = 3"))
    assert len({command.argv[2] for command in result.trials[0].commands}) == 3


GATEWAY = """
[targets.mine]
kind = "command"
command = "{python} server.py {port} speed.json {engine.address}"
stop = "touch STOPPED-{port}"

[[targets.mine.processes]]
name = "store"
command = "{python} server.py {port}"

[[targets.mine.processes]]
name = "engine"
per_instance = true
command = "{python} server.py {port} speed.json {store.port}"
ready = "/health"

[[targets.mine.processes]]
name = "discovery"
per_instance = true
command = "sleep 600"
env = { ENGINE = "{engine.address}" }
"""


@pytest.mark.slow
def test_a_targets_processes_start_in_order_and_learn_each_others_addresses(run, tmp_path):
    text = GATEWAY.replace("STOPPED", str(tmp_path / "stopped")) + TOY_SUITE[
        TOY_SUITE.index("[targets.plain]") :
    ].replace("rounds = 2", "rounds = 1\ninstances = 2")
    store, *engines, first, second, gateway = run(speeds(), text).trials[0].commands
    addresses = [f"127.0.0.1:{engine.argv[2]}" for engine in engines]
    assert [engine.argv[4] for engine in engines] == [store.argv[2]] * 2
    assert [first.env["ENGINE"], second.env["ENGINE"]] == addresses
    assert gateway.argv[4] == ",".join(addresses)
    assert (tmp_path / f"stopped-{gateway.argv[2]}").exists()


def test_a_server_sees_the_pass_through_and_nothing_else(run, toy_repository, monkeypatch):
    for name in ("PERFCI_TOKEN", "AWS_SECRET_ACCESS_KEY", "RAY_ADDRESS", "NCCL_DEBUG"):
        monkeypatch.setenv(name, f"value-of-{name}")
    server = "import os; print(os.environ)\n" + (toy_repository.path / "server.py").read_text()
    run({**speeds(), "server.py": server}, ONE_ROUND)
    assert run.logs[0].count("value-of-") == 1
    assert "value-of-NCCL_DEBUG" in run.logs[0]


@pytest.mark.parametrize(
    ("settings", "stage", "reason"),
    [
        ({"exit_with": "torch.OutOfMemoryError: CUDA out of memory."}, "launch", "may not fit"),
        pytest.param({"never_ready": True}, "launch", "never got ready", marks=pytest.mark.slow),
        pytest.param({"stall_at": 3}, "measure", "stalled", marks=pytest.mark.slow),
        ({"fail_every": 1}, "measure", "every request failed"),
    ],
)
def test_a_server_that_cannot_be_measured_fails_the_run(run, settings, stage, reason):
    text = TOY_SUITE + "stall_timeout_s = 2\n"
    if "never_ready" in settings:
        text = text.replace('ready = "/health"', 'ready = "/health"\nready_timeout_s = 3')
    result = run(speeds(**settings), text)
    assert (result.state, result.verdict, result.trials) == ("failed", None, ())
    assert (result.failure.stage, result.failure.arm) == (stage, "head")
    assert reason in result.failure.reason
    assert result.failure.log_tail


def test_a_refusal_names_the_model_and_not_its_folder(run):
    refusal = "/launch/hub/models--Qwen--Qwen3-0.6B/snapshots/c1899de2 takes no images"
    reason = run(speeds(fail_every=1, fail_with=refusal)).failure.reason
    assert "Qwen/Qwen3-0.6B takes no images" in reason
    assert "snapshots" not in reason


@pytest.mark.slow
def test_a_trial_with_some_failed_requests_says_how_many(run):
    trial = run(speeds(fail_every=4), ONE_ROUND).trials[0]
    assert (trial.completed, trial.failed, trial.metrics["error_rate_pct"]) == (3, 1, 25)


@pytest.mark.slow
def test_rounds_whose_arms_made_different_numbers_of_tokens_never_count(run, toy_repository):
    source = (toy_repository.path / "server.py").read_text()
    longer = source.replace('request["max_tokens"]', 'request["max_tokens"] + len(sys.argv) - 2')
    result = run({**speeds(), "server.py": longer})
    assert "different numbers of tokens" in result.failure.reason
    assert (len(result.trials), whole_rounds(result.trials)) == (6, [])


def test_where_the_server_chooses_the_length_different_numbers_of_tokens_count(run, toy_repository):
    source = (toy_repository.path / "server.py").read_text()
    shorter = source.replace('request["max_tokens"]', 'request["max_tokens"] - len(sys.argv) + 2')
    result = run({**speeds(), "server.py": shorter}, ONE_ROUND + 'omit = ["ignore_eos"]\n')
    assert [(each.output_tokens, each.void) for each in result.trials] == [(48, None), (44, None)]


def test_a_comparison_keeps_each_arms_answers_and_does_not_measure_them(run, toy_repository):
    base = toy_repository.commit(files=speeds(tpot_ms=1))
    text = ONE_ROUND.replace("max_rounds = 15", "max_rounds = 1")
    options = {"kind": "compare", "base": base, "run_shared_reference": False}
    result = run(
        speeds(tpot_ms=1, word=" wrong"), text.replace('reference = "plain"', ""), **options
    )
    trials = {trial.arm: trial for trial in result.trials}
    assert set("".join(trials["base"].answers).split()) == {"word"}
    assert set("".join(trials["head"].answers).split()) == {"wrong"}
    assert (trials["head"].completed, trials["head"].output_tokens) == (4, 48)


def test_where_nothing_is_compiled_the_first_launch_counts(run, toy_repository, tmp_path):
    counting = f"open({str(tmp_path / 'launches')!r}, 'a').write('x')\n"
    server = counting + (toy_repository.path / "server.py").read_text()
    assert len(run({**speeds(), "server.py": server}, ONE_ROUND).trials) == 2
    assert (tmp_path / "launches").read_text() == "xx"


@pytest.mark.slow
def test_an_interrupted_run_goes_on_after_its_whole_rounds(toy_repository):
    plan = plan_for(toy_repository, toy_repository.commit(files=speeds()))
    earlier = run_rounds([Order(plan, print)], LocalPlacement(()))[0].trials[:3]
    new, kept = [], []
    order = Order(plan, lambda trial, _: new.append(trial), earlier=earlier, on_resume=kept.extend)
    (result,) = run_rounds([order], LocalPlacement(()))
    assert kept == list(earlier[:2])
    assert [trial.round for trial in new] == [2, 2]
    assert result.verdict.rounds == 2


def test_a_simulated_scenario_whose_server_runs_no_step_says_so(run):
    text = ONE_ROUND.replace("gpus_per_instance = 0", 'device = "simulated"')
    trial = run(speeds(), text).trials[0]
    assert any("logged no step" in note for note in trial.notes)
    assert (trial.gpus, "gpu_util_mean_pct" in trial.metrics) == (0, False)


def test_max_minutes_ends_a_run_after_the_round_that_fits(run):
    text = TOY_SUITE.replace("rounds = 2", "rounds = 50\nmax_minutes = 0.0001")
    assert run(speeds(), text).verdict.rounds == 1


def test_cancelling_stops_a_launch_that_would_wait(run):
    cancelled = threading.Event()

    def on_progress(progress):
        if progress.activity.startswith("round 1"):
            threading.Timer(0.3, cancelled.set).start()

    options = {"cancelled": cancelled, "on_progress": on_progress}
    assert run(speeds(never_ready=True), **options).state == "cancelled"


def test_an_unknown_commit_fails_at_checkout(toy_repository):
    toy_repository.commit()
    (result,) = run_rounds([Order(plan_for(toy_repository, "1" * 40), print)], LocalPlacement(()))
    assert result.failure.stage == "checkout"
    assert "unknown revision" in result.failure.reason


def test_too_few_gpus_fail_before_anything_is_built(run):
    result = run(speeds(), TOY_SUITE.replace("gpus_per_instance = 0", "gpus_per_instance = 2"))
    assert (result.failure.stage, result.failure.arm) == ("placement", None)
    assert "needs 2 GPUs" in result.failure.reason
