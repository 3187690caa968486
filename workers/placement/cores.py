"""Keep the load client and the servers on separate cores, where a host has enough."""

import functools
import itertools
import os
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from workers.probes.cpu_limits import allowed_cpus, cpu_quota

MIN_CORES_TO_SPLIT = 8
CLIENT_SHARE = 1 / 8


class Cores(NamedTuple):
    """Logical CPUs. Both are empty where all are shared."""

    servers: frozenset[int] = frozenset()
    client: frozenset[int] = frozenset()


def split_cores(core_of_cpu: Mapping[int, str], take: Callable[[str], bool] = bool) -> Cores:
    """Split by whole cores, since two threads of one core slow each other down.

    The client gets the last cores that `take` grants, so that two workers' clients share none.
    """
    cores = list(dict.fromkeys(core_of_cpu.values()))
    if len(cores) < MIN_CORES_TO_SPLIT:
        return Cores()
    count = max(2, round(len(cores) * CLIENT_SHARE))
    taken = list(itertools.islice(filter(take, reversed(cores)), count))
    if len(taken) < count:
        return Cores()
    client = frozenset(cpu for cpu, core in core_of_cpu.items() if core in taken)
    return Cores(frozenset(core_of_cpu) - client, client)


@functools.cache
def host_cores() -> Cores:
    """Split this host's cores, except under a quota, where other containers share them unseen."""
    cpus = allowed_cpus() if sys.platform == "linux" and not cpu_quota() else []
    return split_cores({cpu: _core_of(cpu) for cpu in cpus}, take_core)


def take_core(core: str) -> bool:
    """Reserve a core among this host's workers, for as long as this process lives."""
    reservation = socket.socket(socket.AF_UNIX)
    try:
        reservation.bind(f"\0perfci-client-core-{core}")
    except OSError:
        reservation.close()
        return False
    reservation.detach()
    return True


@contextmanager
def on_client_cores() -> Iterator[None]:
    """Pin this thread, and what it starts, to the client's cores."""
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
