import sys

import pytest

from perfci.suite.reader import parse_suite
from tests.support.packages import write_wheel
from workers.daemon import suite_checks
from workers.probes.gpus import Gpu


@pytest.fixture
def check(monkeypatch, tmp_path):
    def run(target, driver="580.65.06", scenario=""):
        gpus = {0: Gpu("0", "GPU-0", "A GPU", driver)}
        monkeypatch.setattr(suite_checks, "find_gpus", lambda: gpus)
        text = f"""
            [targets.engine]
            kind = "vllm"
            {target}
            [scenarios.chat]
            subject = "engine"
            model = "org/model"
            {scenario}
        """
        checks = suite_checks.check_suite(parse_suite(text, "perfci.toml", tmp_path))
        return {each.name: f"{each.state} {each.detail}" for each in checks}

    return run


def test_a_driver_is_held_against_the_engines_build(check, tmp_path):
    for version, cuda in (("0.19", "12.8"), ("0.20", "13.0")):
        write_wheel(tmp_path, "nvidia_cuda_runtime", cuda, {})
        write_wheel(tmp_path, "vllm", version, {}, [f"nvidia-cuda-runtime=={cuda}"])
    install = f'install = ["{{}}", "--no-index", "--find-links {tmp_path}"]'.format
    assert check(install("vllm"))["driver"].startswith("ok")
    assert check(install("vllm==0.19"), "550.54.15")["driver"].startswith("ok")
    said = check(install("vllm"), "550.54.15")["driver"]
    assert said.startswith("failed")
    assert "needs driver 580" in said


def test_an_existing_environment_is_asked_for_its_cuda_and_its_header(check, tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/version.py").write_text("cuda: Optional[str] = '13.0'\n")
    python = tmp_path / "python"
    python.write_text(
        f"#!{sys.executable}\nimport sys, sysconfig\n"
        "sysconfig.get_config_vars()['INCLUDEPY'] = '/nowhere'\nexec(sys.argv[-1])"
    )
    python.chmod(0o755)
    said = check(f'interpreter = "{python}"', "550.54.15")
    assert said["driver"].startswith("failed engine is built for CUDA 13")
    assert said["compiler"].startswith("failed")
    assert "has no Python.h" in said["compiler"]


def test_a_compiler_is_needed_on_gpus_and_not_on_the_simulated_device(check, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    assert "install the package gcc" in check('install = ["."]')["compiler"]
    assert check('install = ["vllm"]', "450.1", 'device = "simulated"').keys() == {
        "python",
        "simulated device",
    }


def test_an_image_needs_a_runtime(check, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("PERFCI_CONTAINER_RUNTIME", raising=False)
    said = check('image = "localhost/engine:1"')["containers"]
    assert said.startswith("failed")
    assert "Docker or Podman" in said
