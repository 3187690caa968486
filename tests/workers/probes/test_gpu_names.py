"""Through NVML's real binding, over the stand-in library."""

import json
import subprocess
import sys

import pytest

from tests.support.nvml import with_simulated_nvml


def answer(tmp_path, expression, **variables):
    program = f"""
import json
from workers.probes.gpu_contention import occupations
from workers.probes.gpus import visible_gpus
print(json.dumps({expression}))
"""
    env = with_simulated_nvml(tmp_path, tmp_path) | variables
    return json.loads(subprocess.check_output([sys.executable, "-c", program], env=env))


def test_shortened_uuids_become_indices_and_mig_slices_keep_their_names(tmp_path):
    visible = "GPU-10, GPU-00AB,GPU-,GPU-99,MIG-3,MIG-GPU-10ab-simulated/1/0"
    listed = "[(gpu.cuda_name, gpu.kind) for gpu in visible_gpus()]"
    assert answer(tmp_path, listed, CUDA_VISIBLE_DEVICES=visible) == [
        ["1", "Simulated GPU"],
        ["0", "Simulated GPU"],
        ["MIG-30ab-simulated", "Simulated GPU MIG 1g.6gb"],
        ["MIG-GPU-10ab-simulated/1/0", "MIG slice of Simulated GPU"],
    ]


@pytest.mark.parametrize(
    ("mib", "is_idle", "expected"),
    [
        (300, True, None),
        (300, False, "process 41 keeps GPU 0 90% busy"),
        (12 * 1024, True, "process 41 holds 50% of the memory of GPU 0"),
    ],
)
def test_only_a_process_that_is_busy_or_large_occupies_a_gpu(tmp_path, mib, is_idle, expected):
    (tmp_path / "users").write_text(f"41 {mib} 0")
    if is_idle:
        (tmp_path / "idle").touch()
    assert answer(tmp_path, "occupations(['0'])") == ([expected] if expected else [])


def test_a_card_that_nvml_refuses_hides_no_other(tmp_path):
    (tmp_path / "lost").touch()
    listed = "[(gpu.cuda_name, gpu.kind) for gpu in visible_gpus()]"
    assert answer(tmp_path, listed) == [["GPU-10ab-simulated", "Simulated GPU"]]
