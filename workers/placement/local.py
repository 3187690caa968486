"""This host: its testbed, and the GPUs that perfci may use."""

import fcntl
import os
import platform
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from perfci.errors import BadInput
from perfci.wire.results import Testbed
from workers.placement.base import Prepared, Share, gpus_per_instance
from workers.probes.gpus import find_gpus, processes_on

MAX_GPU_INDEX = 255
# Outside PERFCI_HOME, so that workers with different homes on one host see each other's locks.
GPU_LOCKS = Path("/tmp")


def parse_gpus(text: str) -> tuple[int, ...]:
    """Read "0-4,6"; "none" leaves all GPUs alone."""
    if text.strip().lower() == "none":
        return ()
    indices: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,3})\s*(?:-\s*([0-9]{1,3})\s*)?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or span[-1] > MAX_GPU_INDEX:
            raise BadInput(f'--gpus: cannot read "{text}". Write indices such as 0-4,6, or none.')
        indices.update(span)
    return tuple(sorted(indices))


class LocalPlacement:
    """Where NVML finds nothing, given indices are taken on trust and have no telemetry."""

    def __init__(self, gpus: Sequence[int] | None = None) -> None:
        found = find_gpus()
        self.gpus = tuple(_visible_gpus() if gpus is None else gpus)
        if found and (missing := sorted(set(self.gpus) - found.keys())):
            raise BadInput(f"--gpus: this host has no GPU {missing[0]}; it has {sorted(found)}.")
        chosen = [found[index] for index in self.gpus if index in found]
        names = sorted({gpu.name for gpu in chosen})
        if len(names) > 1:
            raise BadInput(f"the GPUs differ ({', '.join(names)}). Choose one kind with --gpus.")
        self.testbed = Testbed(
            cpu=_cpu_name(),
            cpu_count=os.cpu_count() or 1,
            gpu=chosen[0].name if chosen else None,
            gpu_driver=chosen[0].driver if chosen else None,
        )

    @contextmanager
    def reserve(self, prepared: Prepared, wait: Callable[[], None]) -> Iterator[list[Share]]:
        from workers.placement.site import LOOPBACK, Site

        scenario = prepared.plan.scenario
        each = gpus_per_instance(scenario, len(self.gpus))
        with locked_gpus(self.gpus, each * scenario.instances, wait) as gpus:
            site = Site(prepared.plan, prepared.workspace, prepared.arms, gpus, LOOPBACK)
            yield [Share(site, gpus[index * each :][:each]) for index in range(scenario.instances)]


@contextmanager
def locked_gpus(
    offered: Sequence[int], count: int, wait: Callable[[], None]
) -> Iterator[tuple[int, ...]]:
    """Take all or none, so that two runs cannot each hold half and wait for ever."""
    if not count:
        yield ()
        return
    while True:
        with ExitStack() as held:
            taken: list[int] = []
            # Those that nothing else is using come first.
            for index in sorted(offered, key=lambda index: bool(processes_on([index]))):
                if len(taken) < count and _try_to_lock(index, held):
                    taken.append(index)
            if len(taken) == count:
                yield tuple(taken)
                return
        wait()


def _visible_gpus() -> list[int]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [
        gpu.index
        for gpu in find_gpus().values()
        if visible is None or {str(gpu.index), gpu.uuid} & set(visible.replace(" ", "").split(","))
    ]


def _try_to_lock(index: int, held: ExitStack) -> bool:
    gpu = find_gpus().get(index)
    path = GPU_LOCKS / f"perfci-gpu-{gpu.uuid if gpu else index}.lock"
    # Read-only, and created only if absent, so that other users' workers can open it too.
    descriptor = os.open(path, os.O_RDONLY | (0 if path.exists() else os.O_CREAT), 0o444)
    held.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(r"^model name\s*:\s*(.+)", info.read_text() if info.exists() else "", re.M)
    return match[1].strip() if match else platform.machine()
