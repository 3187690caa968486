"""Which GPUs this host has, by NVML, and the names that they go by."""

import contextlib
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pynvml


@dataclass(frozen=True)
class Gpu:
    """A card or a MIG slice. One that NVML does not know has no handle."""

    # For CUDA_VISIBLE_DEVICES: an index where that is safe, since older vLLM reads no UUIDs.
    cuda_name: str
    uuid: str
    kind: str | None = None
    driver: str | None = None
    handle: Any = field(default=None, compare=False)


@functools.cache
def find_gpus() -> dict[int, Gpu]:
    """Return this host's cards, by NVML's index."""
    cards = {}
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            # NVML refuses a card that has fallen off the bus, or that a cgroup withholds.
            with contextlib.suppress(pynvml.NVMLError):
                cards[index] = _described(pynvml.nvmlDeviceGetHandleByIndex(index))
    # CUDA counts only the cards that it can use, so past a refused one an index would be wrong.
    return {
        index: replace(card, cuda_name=str(index)) if index == place else card
        for place, (index, card) in enumerate(cards.items())
    }


def gpu_named(name: str) -> Gpu | None:
    """Find a GPU by index, UUID or MIG name. A name may be shortened, as CUDA allows."""
    cards = find_gpus()
    if name.isdecimal():
        return cards.get(int(name))
    is_slice = name.startswith("MIG-")
    candidates = _mig_slices() if is_slice else cards.values()
    matches = [gpu for gpu in candidates if name and gpu.uuid.lower().startswith(name.lower())]
    if is_slice and cards and not matches:
        # NVML lists no slices for a user without the right, and none in the form MIG-GPU-…/1/0.
        card = next(iter(cards.values()))
        return Gpu(name, name, f"MIG slice of {card.kind}", card.driver)
    return matches[0] if len(matches) == 1 else None


def visible_gpus() -> list[Gpu]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return list(find_gpus().values())
    return [gpu for name in visible.split(",") if (gpu := gpu_named(name.strip()))]


def memory_by_process(gpu: Gpu) -> dict[int, int]:
    """Return the bytes that each compute process holds, or 0 if the driver does not say."""
    if gpu.handle is None:
        return {}
    try:
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(gpu.handle)
    except pynvml.NVMLError:
        return {}
    return {process.pid: process.usedGpuMemory or 0 for process in processes}


def processes_on(names: Sequence[str]) -> set[int]:
    return {pid for gpu in filter(None, map(gpu_named, names)) for pid in memory_by_process(gpu)}


@functools.cache
def _mig_slices() -> list[Gpu]:
    slices = []
    for card in find_gpus().values():
        with contextlib.suppress(pynvml.NVMLError):
            for place in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card.handle)):
                # A place may be empty.
                with contextlib.suppress(pynvml.NVMLError):
                    handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card.handle, place)
                    slices.append(_described(handle))
    return slices


def _described(handle: Any) -> Gpu:
    uuid = pynvml.nvmlDeviceGetUUID(handle)
    return Gpu(
        cuda_name=uuid,
        uuid=uuid,
        kind=pynvml.nvmlDeviceGetName(handle),
        driver=pynvml.nvmlSystemGetDriverVersion(),
        handle=handle,
    )
