"""This host: its testbed, and the GPUs that perfci may use."""

import fcntl
import os
import platform
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from perfci.errors import BadInput
from perfci.wire.results import Testbed
from workers.placement.base import Share, gpus_per_instance
from workers.probes.cpu_limits import allowed_cpus, cpu_quota
from workers.probes.gpu_contention import occupations
from workers.probes.gpus import Gpu, find_gpus, gpu_named, visible_gpus

if TYPE_CHECKING:
    from workers.servers.arms import Prepared

MAX_GPU_INDEX = 255
# Outside PERFCI_HOME, so that workers with different homes on one host see each other's locks.
GPU_LOCKS = Path("/tmp")


def parse_gpus(text: str) -> tuple[int, ...] | tuple[str, ...]:
    """Read "0-4,6", or UUIDs and MIG names; "none" leaves all GPUs alone."""
    if text.strip().lower() == "none":
        return ()
    names = tuple(part.strip() for part in text.split(","))
    if all(re.fullmatch(r"(GPU|MIG)-[\w/-]+", name, re.ASCII) for name in names):
        return names
    indices: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,3})\s*(?:-\s*([0-9]{1,3})\s*)?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or span[-1] > MAX_GPU_INDEX:
            raise BadInput(
                f'--gpus: cannot read "{text}". Write indices such as 0-4,6, '
                "UUIDs as `nvidia-smi -L` lists them, or none."
            )
        indices.update(span)
    return tuple(sorted(indices))


class LocalPlacement:
    """If NVML finds no GPUs, the given indices are accepted unchecked and have no telemetry."""

    def __init__(self, gpus: Sequence[int | str] | None = None) -> None:
        chosen = visible_gpus() if gpus is None else [_chosen_gpu(str(name)) for name in gpus]
        self._names = list(dict.fromkeys(gpu.cuda_name for gpu in chosen))
        are_indices = all(name.isdecimal() for name in self._names)
        self.gpus = tuple(map(int, self._names) if are_indices else range(len(self._names)))
        kinds = sorted({gpu.kind for gpu in chosen if gpu.kind})
        if len(kinds) > 1:
            raise BadInput(f"the GPUs differ ({', '.join(kinds)}). Choose one kind with --gpus.")
        cpu_count, allowed, quota = os.cpu_count() or 1, len(allowed_cpus()), cpu_quota()
        self.testbed = Testbed(
            cpu=_cpu_name(),
            cpu_count=cpu_count,
            allowed_cpus=allowed if allowed < cpu_count else None,
            cpu_quota=quota.cpus if quota else None,
            gpu=chosen[0].kind if chosen else None,
            gpu_driver=chosen[0].driver if chosen else None,
        )

    def occupations(self) -> list[str]:
        return occupations(self._names)

    @contextmanager
    def reserve(self, prepared: "Prepared", wait: Callable[[], None]) -> Iterator[list[Share]]:
        from workers.placement.site import LOOPBACK, Site

        scenario = prepared.plan.scenario
        each = gpus_per_instance(scenario, len(self.gpus))
        with locked_gpus(self._names, each * scenario.instances, wait) as gpus:
            site = Site(prepared, gpus, LOOPBACK)
            yield [Share(site, gpus[index * each :][:each]) for index in range(scenario.instances)]


@contextmanager
def locked_gpus(
    offered: Sequence[str], count: int, wait: Callable[[], None]
) -> Iterator[tuple[str, ...]]:
    """Lock all the GPUs or none, so that two runs cannot each hold half and wait for ever."""
    if not count:
        yield ()
        return
    while True:
        with ExitStack() as held:
            taken: list[str] = []
            # Prefer the GPUs that no other process is using.
            for name in sorted(offered, key=lambda name: bool(occupations([name]))):
                if len(taken) < count and _try_to_lock(name, held):
                    taken.append(name)
            if len(taken) == count:
                yield tuple(taken)
                return
        wait()


def _chosen_gpu(name: str) -> Gpu:
    if gpu := gpu_named(name):
        return gpu
    if name.isdecimal() and not find_gpus():
        return Gpu(cuda_name=name, uuid=name)
    raise BadInput(f"--gpus: this host has no GPU {name}; it has {sorted(find_gpus()) or 'none'}.")


def _try_to_lock(name: str, held: ExitStack) -> bool:
    gpu = gpu_named(name)
    path = GPU_LOCKS / f"perfci-gpu-{(gpu.uuid if gpu else name).replace('/', '-')}.lock"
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
