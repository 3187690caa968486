import pytest

from perfci.suite.driven import DRIVEN, refusal_of
from workers.device.perfci_device import engines

SUITE = """
[project]
name = "pinned"
repo = "."
[targets.engine]
kind = "vllm"
install = "-r requirements.txt"
[scenarios.chat]
subject = "engine"
model = "org/model"
device = "simulated"
"""


@pytest.mark.parametrize(
    "line",
    [
        *("vllm", "vllm==0.6.3.post1", "vllm==0.11.0", "vllm==0.23.*", "vllm>0.12,<0.13"),
        *("vllm>=0.8", "vllm<0.9", "vllm==0.1.dev9+g12ab", "vllm-router==0.1.17", "sglang==1.0.1"),
        *("--find-links wheels", ".[vllm]"),
    ],
)
def test_what_may_install_a_driven_release_is_let_through(line):
    assert refusal_of([line]) is None


@pytest.mark.parametrize(
    "line",
    ["vllm==0.10.2", "vLLM[audio]==0.9.*", "vllm>=0.7,<0.11", "vllm~=0.8.5", "sglang[all]==0.4.6"],
)
def test_a_pin_that_allows_no_driven_release_is_refused(line):
    assert "cannot drive" in refusal_of(["numpy", f"{line}  # As in production."])


def test_the_device_names_the_same_releases():
    assert {package: each[:2] for package, each in DRIVEN.items()} == engines.DRIVEN


def test_plan_refuses_a_pin_in_the_projects_requirements(perfci, tmp_path):
    (tmp_path / "requirements.txt").write_text("vllm==0.9.1\n")
    (tmp_path / "perfci.toml").write_text(SUITE)
    done = perfci("plan", tmp_path / "perfci.toml")
    assert done.returncode == 2
    assert "targets.engine: the simulated device cannot drive vLLM 0.9.1" in done.stderr
