"""Trials with NVML's real binding over a stand-in library, in a suite that has no project."""

import json

import pytest

from tests.support.nvml import with_simulated_nvml
from tests.support.plans import ONE_UNTIMED_ROUND, speeds
from workers.probes.gpus import find_gpus

# Runs before the server.
DISTURBING = """
import atexit, os, pathlib, signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
launches = pathlib.Path("launches")
launches.write_text((launches.read_text() if launches.exists() else "") + "x")
if {when}:
    pathlib.Path("{switch}").write_text(f"{{os.getpid()}} 9000 50 1 300 40")
    atexit.register(os.remove, "{switch}")
"""


@pytest.fixture
def versus(perfci, toy_repository, tmp_path):
    folder = toy_repository.path

    def run(instances=1, before_server="", stand_in=True, gpus=None):
        files = {
            **speeds(tpot_ms=60, plain={"tpot_ms": 60}),
            "perfci.toml": ONE_UNTIMED_ROUND.replace(
                "gpus_per_instance = 0", f"instances = {instances}"
            ),
            "server.py": before_server + (folder / "server.py").read_text(),
        }
        for name, content in files.items():
            (folder / name).write_text(content)
        env = with_simulated_nvml(tmp_path, folder) if stand_in else None
        done = perfci("versus", folder, "--json", "--gpus", gpus or f"0-{instances - 1}", env=env)
        return json.loads(done.stdout)["scenarios"][0]

    return run


def test_each_instance_gets_a_gpu_whose_readings_become_metrics(versus):
    trial = versus(instances=2)["trials"][0]
    assert trial["testbed"]["gpu"] == "Simulated GPU"
    assert [each["env"]["CUDA_VISIBLE_DEVICES"] for each in trial["commands"]] == ["0", "1"]
    # GPU 1 cannot tell its utilization, which must not count as zero.
    assert trial["metrics"]["gpu_util_mean_pct"] == 90
    assert trial["metrics"]["gpu_memory_peak_mib"] == 20 * 1024
    assert trial["metrics"]["gpu_clock_mean_mhz"] == 1500
    assert trial["metrics"]["joules_per_token"] > 0


@pytest.mark.parametrize(
    ("switch", "mark"),
    [("hot", "GPU 0 was throttled by heat"), ("users", "another process (1) used the GPUs")],
)
def test_a_disturbed_trial_is_marked_and_its_round_repeated(versus, switch, mark):
    scenario = versus(
        before_server=DISTURBING.format(when="launches.read_text() == 'x'", switch=switch)
    )
    assert [trial["void"] for trial in scenario["trials"]] == [mark, None, None]
    assert scenario["rounds"] == 1


def test_an_idle_process_on_the_gpu_blocks_nothing(versus, toy_repository):
    (toy_repository.path / "users").write_text("1 300 0")
    (toy_repository.path / "idle").touch()
    assert [trial["void"] for trial in versus()["trials"]] == [None, None]


def test_a_server_on_a_mig_slice_is_given_the_slice(versus):
    trial = versus(gpus="MIG-3")["trials"][0]
    assert trial["commands"][0]["env"]["CUDA_VISIBLE_DEVICES"] == "MIG-30ab-simulated"
    assert trial["testbed"]["gpu"] == "Simulated GPU MIG 1g.6gb"


def test_repeats_are_bounded(versus):
    scenario = versus(before_server=DISTURBING.format(when=True, switch="hot"))
    assert (scenario["outcome"], len(scenario["trials"])) == ("failed", 3)
    assert "throttled by heat" in scenario["failure"]["reason"]


@pytest.mark.gpu
@pytest.mark.skipif(not find_gpus(), reason="needs an NVIDIA GPU")
def test_a_real_gpu_is_named_and_read(versus):
    trial = versus(stand_in=False)["trials"][0]
    assert trial["testbed"]["gpu"] == find_gpus()[0].kind
    assert "gpu_memory_peak_mib" in trial["metrics"]
