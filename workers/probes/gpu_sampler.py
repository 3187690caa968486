"""GPU telemetry from NVML. What cannot be read is absent, never zero."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pynvml

from perfci.system.periodic import every
from workers.probes.gpus import Gpu, gpu_named, memory_by_process

# NVML itself averages utilization over 1/6 s or more.
SAMPLE_PERIOD_S = 0.2
_SAVED = ("at_s", "gpu", "util_pct", "memory_mib", "energy_j", "clock_mhz", "clock_events")


@dataclass(frozen=True)
class GpuReading:
    at_s: float
    gpu: int
    util_pct: float | None
    memory_mib: float | None
    energy_j: float | None
    clock_mhz: float | None = None
    clock_events: float | None = None
    # The processes that are on the GPU.
    pids: frozenset[int] = frozenset()
    # Since the reading before. Empty where the driver does not tell, or had no new sample.
    util_pct_by_pid: dict[int, float] = field(default_factory=dict)


@contextmanager
def sampling_gpus(names: Sequence[str]) -> Iterator[list[GpuReading]]:
    """Read the named GPUs while the block runs. MIG slices are numbered by position."""
    gpus = {
        int(name) if name.isdecimal() else place: gpu
        for place, name in enumerate(names)
        if (gpu := gpu_named(name)) and gpu.handle is not None
    }
    readings: list[GpuReading] = []
    read_at_s = time.time()

    def read() -> None:
        nonlocal read_at_s
        since_s, read_at_s = read_at_s, time.time()
        readings.extend(_reading(index, gpu, since_s) for index, gpu in gpus.items())

    read()
    with every(SAMPLE_PERIOD_S, read) if gpus else nullcontext():
        yield readings
    read()


def gpu_metrics(
    readings: Sequence[GpuReading], start_s: float, end_s: float, output_tokens: int
) -> dict[str, float]:
    """Utilization counts between start and end alone; energy and memory, over all readings."""
    metrics = {}
    steady = [each for each in readings if start_s <= each.at_s <= end_s]
    if busy := [each.util_pct for each in steady if each.util_pct is not None]:
        metrics["gpu_util_mean_pct"] = fmean(busy)
    if clocks := [each.clock_mhz for each in steady if each.clock_mhz is not None]:
        metrics["gpu_clock_mean_mhz"] = fmean(clocks)
    if memory := [each.memory_mib for each in readings if each.memory_mib is not None]:
        metrics["gpu_memory_peak_mib"] = max(memory)
    first = {each.gpu: each.energy_j for each in reversed(readings)}
    last = {each.gpu: each.energy_j for each in readings}
    used_j = [
        after - before
        for gpu, before in first.items()
        if before is not None and (after := last[gpu]) is not None
    ]
    if output_tokens and used_j and len(used_j) == len(first):
        metrics["joules_per_token"] = sum(used_j) / output_tokens
    return metrics


def save_readings(readings: Sequence[GpuReading], path: Path) -> None:
    """Save one array for each figure, with NaN for what could not be read."""
    arrays: dict[str, Any] = {
        name: np.array([getattr(each, name) for each in readings], dtype=float) for name in _SAVED
    }
    np.savez_compressed(path, **arrays)


def _reading(index: int, gpu: Gpu, since_s: float) -> GpuReading:
    handle = gpu.handle
    return GpuReading(
        at_s=time.time(),
        gpu=index,
        util_pct=_or_none(lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu),
        memory_mib=_or_none(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).used / 2**20),
        energy_j=_or_none(lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1000),
        clock_mhz=_or_none(lambda: pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)),
        clock_events=_or_none(lambda: _clock_events(handle)),
        pids=frozenset(memory_by_process(gpu)),
        util_pct_by_pid=_util_pct_by_pid(handle, since_s),
    )


def _clock_events(handle: Any) -> float:
    try:
        return float(pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle))
    except pynvml.NVMLError_FunctionNotFound:
        # This was the call's name before driver 535.
        return float(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle))


def _util_pct_by_pid(handle: Any, since_s: float) -> dict[int, float]:
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(handle, int(since_s * 1e6))
    except pynvml.NVMLError:
        return {}
    return {sample.pid: float(sample.smUtil) for sample in samples if sample.pid}


def _or_none(query: Callable[[], float]) -> float | None:
    try:
        return float(query())
    except pynvml.NVMLError:
        return None
