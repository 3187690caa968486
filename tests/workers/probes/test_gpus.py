import time

import pytest

from workers.probes.gpu_sampler import GpuReading, gpu_metrics, sampling_gpus
from workers.probes.gpus import find_gpus


def test_utilization_counts_only_within_the_measured_window():
    busy_pct = [0, 90, 100, 0]
    readings = [
        GpuReading(at_s, 0, each, 10 + at_s, 50 * at_s) for at_s, each in enumerate(busy_pct)
    ]
    assert gpu_metrics(readings, start_s=1, end_s=2, output_tokens=300) == {
        "gpu_util_mean_pct": 95,
        "gpu_memory_peak_mib": 13,
        "joules_per_token": 0.5,
    }


def test_what_cannot_be_read_is_absent_not_zero():
    readings = [GpuReading(at_s, 0, None, None, None) for at_s in range(3)]
    assert gpu_metrics(readings, 0, 2, 100) == gpu_metrics([], 0, 2, 100) == {}


@pytest.mark.gpu
@pytest.mark.skipif(not find_gpus(), reason="needs an NVIDIA GPU")
def test_a_real_gpu_reports_its_memory():
    began_s = time.time()
    with sampling_gpus(["0"]) as readings:
        pass
    assert gpu_metrics(readings, began_s, time.time(), 1)["gpu_memory_peak_mib"] >= 0
