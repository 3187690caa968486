"""GPU identity and telemetry from NVML. What cannot be read is absent, never zero."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np
import pynvml

# NVML itself averages utilization over 1/6 s or more.
SAMPLE_PERIOD_S = 0.2
# Clock-event reasons that spoil a trial. Idling and the ordinary power cap are not among them.
_SLOWDOWNS = {0x08: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "a power brake"}


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str
    driver: str


@dataclass(frozen=True)
class Reading:
    at_s: float
    gpu: int
    util_pct: float | None
    memory_mib: float | None
    energy_j: float | None
    clock_mhz: float | None = None
    clock_events: float | None = None


@functools.cache
def find_gpus() -> dict[int, Gpu]:
    try:
        pynvml.nvmlInit()
        driver = pynvml.nvmlSystemGetDriverVersion()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return {
            index: Gpu(
                index, pynvml.nvmlDeviceGetUUID(each), pynvml.nvmlDeviceGetName(each), driver
            )
            for index, each in enumerate(handles)
        }
    except pynvml.NVMLError:
        return {}


class GpuSampler:
    """Reads the given GPUs from entry to exit."""

    def __init__(self, indices: Sequence[int]) -> None:
        known = [index for index in indices if index in find_gpus()]
        self._handles = {index: pynvml.nvmlDeviceGetHandleByIndex(index) for index in known}
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self.readings: list[Reading] = []
        # The processes that each reading found on these GPUs.
        self._users: list[set[int]] = []

    def __enter__(self) -> Self:
        self._read()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._read()

    def disturbance(self, own_pids: set[int]) -> str | None:
        """What, from outside the server, got in its way."""
        for reading in self.readings:
            for bit, reason in _SLOWDOWNS.items():
                if int(reading.clock_events or 0) & bit:
                    return f"GPU {reading.gpu} was throttled by {reason}"
        seen = set().union(*self._users)
        # NVML's ids are the host's. Where none is ours, as in a container, only a newcomer tells.
        foreign = seen - (own_pids if seen & own_pids else self._users[0])
        return f"another process ({min(foreign)}) used the GPUs" if foreign else None

    def _sample(self) -> None:
        while self._handles and not self._done.wait(SAMPLE_PERIOD_S):
            self._read()

    def _read(self) -> None:
        self.readings += [_reading(index, handle) for index, handle in self._handles.items()]
        self._users.append(processes_on(list(self._handles)))


def processes_on(indices: Sequence[int]) -> set[int]:
    pids = set()
    for index in find_gpus().keys() & indices:
        with contextlib.suppress(pynvml.NVMLError):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            pids |= {each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)}
    return pids


def gpu_metrics(
    readings: Sequence[Reading], start_s: float, end_s: float, output_tokens: int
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


def save_readings(readings: Sequence[Reading], path: Path) -> None:
    """One array for each field, with NaN for what could not be read."""
    arrays: dict[str, Any] = {
        field.name: np.array([getattr(each, field.name) for each in readings], dtype=float)
        for field in fields(Reading)
    }
    np.savez_compressed(path, **arrays)


def _reading(index: int, handle: Any) -> Reading:
    return Reading(
        at_s=time.time(),
        gpu=index,
        util_pct=_or_none(lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu),
        memory_mib=_or_none(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).used / 2**20),
        energy_j=_or_none(lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1000),
        clock_mhz=_or_none(lambda: pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)),
        clock_events=_or_none(lambda: _clock_events(handle)),
    )


def _clock_events(handle: Any) -> float:
    try:
        return float(pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle))
    except pynvml.NVMLError_FunctionNotFound:
        # Its name before driver 535.
        return float(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle))


def _or_none(query: Callable[[], float]) -> float | None:
    try:
        return float(query())
    except pynvml.NVMLError:
        return None
