"""Keep the load client and the servers on separate cores, where a host has enough."""

import functools
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

MIN_CORES_TO_SPLIT = 8
CLIENT_SHARE = 1 / 8


class Cores(NamedTuple):
    """Logical CPUs. Both are empty where all are shared."""

    servers: frozenset[int] = frozenset()
    client: frozenset[int] = frozenset()


def split_cores(core_of_cpu: Mapping[int, str]) -> Cores:
    """By whole cores: two threads of one core slow each other down."""
    cores = list(dict.fromkeys(core_of_cpu.values()))
    if len(cores) < MIN_CORES_TO_SPLIT:
        return Cores()
    last = cores[-max(2, round(len(cores) * CLIENT_SHARE)) :]
    client = frozenset(cpu for cpu, core in core_of_cpu.items() if core in last)
    return Cores(frozenset(core_of_cpu) - client, client)


@functools.cache
def host_cores() -> Cores:
    cpus = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
    return split_cores({cpu: _core_of(cpu) for cpu in cpus})


@contextmanager
def on_client_cores() -> Iterator[None]:
    """Pins this thread, and what it starts."""
    if not host_cores().client:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, host_cores().client)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _core_of(cpu: int) -> str:
    siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return siblings.read_text() if siblings.exists() else str(cpu)
