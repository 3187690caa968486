"""What the device's folder does to a Python process that has it on its path."""

import os
import subprocess
import sys

import pytest

from perfci.suite.model import Scenario
from workers.servers.simulated import copy_device_to, with_simulated_device


@pytest.fixture
def python(tmp_path):
    copy_device_to(tmp_path)

    def run(code, **files):
        for name, text in files.items():
            (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "site" / name).write_text(text)
        own = {"PATH": os.defpath, "PYTHONPATH": str(tmp_path / "site")}
        env = with_simulated_device(own, Scenario(name="chat", subject="server"), tmp_path)
        return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)

    return run


def test_a_vllm_that_it_cannot_drive_is_refused_by_name(python):
    files = {
        "vllm/__init__.py": "",
        "vllm/v1/worker/worker_base.py": "",
        "vllm-0.9.1.dist-info/METADATA": "Name: vllm\nVersion: 0.9.1\n",
    }
    done = python("import vllm", **files)
    assert done.returncode == 1
    assert "cannot drive vLLM 0.9.1" in done.stderr


def test_the_servers_own_sitecustomize_still_runs(python):
    done = python("pass", **{"sitecustomize.py": "print('mine')"})
    assert (done.stdout, done.stderr) == ("mine\n", "")


def test_any_server_can_import_the_device(python, tmp_path):
    done = python("from perfci_device import Device; d = Device(); d.launch(); d.wait()")
    assert "The device is simulated" in done.stderr
    [log] = (tmp_path / "steps").iterdir()
    start_s, end_s, _ = map(float, log.read_text().split())
    assert end_s - start_s == pytest.approx(0.020, abs=1e-5)
