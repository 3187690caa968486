"""What keeps a trial from starting on its GPUs, and what spoils one."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import pynvml

from workers.probes.gpu_sampler import GpuReading
from workers.probes.gpus import Gpu, gpu_named, memory_by_process

# A remote desktop's daemon stays below both.
BUSY_UTIL_PCT = 5
# vLLM takes nine tenths of a GPU's memory by default.
MAX_OTHERS_MEMORY_SHARE = 0.1
# One reading is not enough, since the driver also reports a slowdown while a clock changes.
MIN_LASTING_READINGS = 3
MIN_LASTING_SHARE = 0.1

# Clock-event reasons. Idling and the ordinary power cap are not among them.
_SLOWDOWNS = {0x40: "heat", 0x80: "a power brake", 0x08: "a hardware slowdown"}
# A warm air-cooled card always reports this, so it counts only if the clock has fallen too.
_SOFTWARE_THERMAL = 0x20
FALLEN_CLOCK_SHARE = 0.85


def occupations(names: Sequence[str]) -> list[str]:
    """Say how other processes take up each of these GPUs. Ask while no server of ours runs."""
    gpus = filter(None, map(gpu_named, names))
    return list(filter(None, map(_occupation_of, gpus)))


def throttling(readings: Sequence[GpuReading]) -> str | None:
    for gpu in sorted({reading.gpu for reading in readings}):
        own = [reading for reading in readings if reading.gpu == gpu]
        top_mhz = max(reading.clock_mhz or 0 for reading in own)
        causes = Counter(filter(None, (_slowdown(reading, top_mhz) for reading in own)))
        if _is_lasting(causes.total(), len(own)):
            return f"GPU {gpu} was throttled by {causes.most_common(1)[0][0]}"
    return None


def contention(
    readings: Sequence[GpuReading], own_pids: set[int], earlier_pids: set[int]
) -> str | None:
    """`earlier_pids` were on the GPUs, and idle, before the server started."""
    for gpu in sorted({reading.gpu for reading in readings}):
        of_gpu = [reading for reading in readings if reading.gpu == gpu]
        seen = {pid for reading in of_gpu for pid in reading.pids}
        # NVML's ids are the host's, which a worker in a container cannot match to its own.
        ours = own_pids if seen & own_pids else of_gpu[0].pids - earlier_pids
        for pid in sorted(seen - ours):
            if _competed(pid, of_gpu, is_newcomer=pid not in earlier_pids):
                return f"another process ({pid}) used the GPUs"
    return None


def _occupation_of(gpu: Gpu) -> str | None:
    held_bytes = memory_by_process(gpu)
    if not held_bytes:
        return None
    largest = max(held_bytes, key=lambda pid: held_bytes[pid])
    with suppress(pynvml.NVMLError):
        share = sum(held_bytes.values()) / pynvml.nvmlDeviceGetMemoryInfo(gpu.handle).total
        if share > MAX_OTHERS_MEMORY_SHARE:
            return f"process {largest} holds {share:.0%} of the memory of GPU {gpu.cuda_name}"
    with suppress(pynvml.NVMLError):
        util_pct = pynvml.nvmlDeviceGetUtilizationRates(gpu.handle).gpu
        if util_pct >= BUSY_UTIL_PCT:
            return f"process {largest} keeps GPU {gpu.cuda_name} {util_pct}% busy"
    return None


def _slowdown(reading: GpuReading, top_mhz: float) -> str | None:
    events = int(reading.clock_events or 0)
    has_fallen = (reading.clock_mhz or top_mhz) < FALLEN_CLOCK_SHARE * top_mhz
    if events & _SOFTWARE_THERMAL and has_fallen:
        return "heat"
    return next((cause for bit, cause in _SLOWDOWNS.items() if events & bit), None)


def _competed(pid: int, readings: Sequence[GpuReading], *, is_newcomer: bool) -> bool:
    sampled = [each.util_pct_by_pid for each in readings if each.util_pct_by_pid]
    if sampled:
        busy = sum(util_pct.get(pid, 0) >= BUSY_UTIL_PCT for util_pct in sampled)
        return _is_lasting(busy, len(sampled))
    # If the driver does not say who computed, assume that a new process that stayed did.
    return is_newcomer and _is_lasting(sum(pid in each.pids for each in readings), len(readings))


def _is_lasting(count: int, of_readings: int) -> bool:
    """In a trial too short for enough readings, being in all of them counts as lasting."""
    needed = max(MIN_LASTING_READINGS, MIN_LASTING_SHARE * of_readings)
    return count >= needed or count == of_readings > 1
