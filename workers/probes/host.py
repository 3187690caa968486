"""The server's CPU time and memory, how long it waited for a CPU, and what else ran meanwhile."""

import os
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, Self

import psutil

from perfci.diagnose.throttling import Throttling
from perfci.system.processes import cpu_s_of, descendants_of
from workers.probes.cpu_limits import cpu_quota, periods_so_far

MIN_SAMPLE_PERIOD_S = 0.1
# A server with hundreds of threads is read less often, to keep to this share of one core.
MAX_CORE_SHARE = 0.01
# Finding the server's processes means reading all of the host's.
PROCESS_SEARCH_PERIOD_S = 3


@dataclass(frozen=True)
class HostReading:
    at_s: float
    # Resident memory, summed over the server's processes.
    memory_mib: float


@dataclass(frozen=True)
class CpuContention:
    """How far other processes, or a hypervisor's other guests, kept the CPUs from a server."""

    window_s: float
    # The CPU time that the server got.
    server_s: float
    # The average number of cores that the others used.
    other_cores: float
    # The average number of their threads that ran or were ready to. It grows once cores are full.
    other_threads: float
    # The others' share of the time for which the server's threads waited for a CPU.
    wait_s: float
    # None where no quota limits the server.
    throttling: Throttling | None = None


class _ThreadTimes(NamedTuple):
    run_s: float = 0.0
    wait_s: float = 0.0


class CpuUse(NamedTuple):
    """Running totals, or how much they grew between two readings."""

    wall_s: float
    server_s: float
    perfci_s: float
    busy_s: float
    stolen_s: float
    active_periods: float = 0
    throttled_periods: float = 0


class HostSampler:
    """Sample the descendants of the roots while the block runs. Afterwards `used` holds totals.

    `server_cpus` are the CPUs that the server has to itself; none where it shares perfci's.
    """

    def __init__(self, root_pids: Sequence[int], server_cpus: Collection[int] = ()) -> None:
        self._root_pids, self._server_cpus = root_pids, server_cpus
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        # A thread's counters vanish when it ends, so its last reading is kept under its id.
        self._threads: dict[str, _ThreadTimes] = {}
        self._runnable_counts: list[int] = []
        self._quota = cpu_quota()
        self._most_threads = 0
        self.readings: list[HostReading] = []
        self.pids: set[int] = set()

    def __enter__(self) -> Self:
        self._find_processes()
        self._read()
        self._threads_before = dict(self._threads)
        self._before = self._totals()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._find_processes()
        self.used = CpuUse(*(b - a for a, b in zip(self._before, self._totals(), strict=True)))
        self._read()

    def contention(self) -> CpuContention | None:
        """Return None where the kernel keeps no scheduler statistics."""
        run_s = wait_s = 0.0
        for thread, last in self._threads.items():
            first = self._threads_before.get(thread, _ThreadTimes())
            run_s += last.run_s - first.run_s
            wait_s += last.wait_s - first.wait_s
        if run_s <= 0:
            return None
        used = self.used
        # Threads that ended between two readings are taken to have waited like the others.
        wait_s *= max(1, used.server_s / run_s)
        perfci_s = 0 if self._server_cpus else used.perfci_s
        used = used._replace(server_s=max(used.server_s, run_s), perfci_s=perfci_s)
        contention = contention_of(used, wait_s, fmean(self._runnable_counts or [0]))
        if self._quota is None or used.active_periods <= 0:
            return contention
        share = used.throttled_periods / used.active_periods
        throttling = Throttling(self._quota.cpus, share, self._most_threads)
        return replace(contention, throttling=throttling)

    def _sample(self) -> None:
        period_s = MIN_SAMPLE_PERIOD_S
        while not self._done.wait(period_s):
            if time.monotonic() - self._searched_at > PROCESS_SEARCH_PERIOD_S:
                self._find_processes()
            began_s = time.thread_time()
            self._runnable_counts.append(_runnable_threads())
            self._read()
            period_s = max(MIN_SAMPLE_PERIOD_S, (time.thread_time() - began_s) / MAX_CORE_SHARE)

    def _find_processes(self) -> None:
        self._processes = descendants_of(self._root_pids)
        self._searched_at = time.monotonic()
        self.pids |= {process.pid for process in self._processes}

    def _read(self) -> None:
        resident_bytes = threads = 0
        for process in self._processes:
            with suppress(psutil.Error, OSError):
                resident_bytes += process.memory_info().rss
                times = _thread_times(process.pid)
                self._threads |= times
                threads += len(times)
        self._most_threads = max(self._most_threads, threads)
        if resident_bytes:
            self.readings.append(HostReading(time.time(), resident_bytes / 2**20))

    def _totals(self) -> CpuUse:
        server_s, perfci_s = cpu_s_of(self._processes), sum(os.times()[:4])
        busy_s, stolen_s = _busy_and_stolen_s(self._server_cpus)
        periods = periods_so_far(self._quota) if self._quota else (0, 0)
        return CpuUse(time.monotonic(), server_s, perfci_s, busy_s, stolen_s, *periods)


def contention_of(used: CpuUse, wait_s: float, runnable_threads: float) -> CpuContention:
    """The server waits for whoever runs, so the wait is shared out by CPU time.

    A server that fills the CPUs by itself thus waits for nobody else.
    """
    window_s, server_s, perfci_s, busy_s, stolen_s, *_ = used
    busy_s = max(busy_s, server_s + perfci_s)
    others_s = busy_s - server_s - perfci_s
    server_threads = (server_s + wait_s) / window_s
    # A thread never waits for itself, only for the server's other threads.
    rivals_s = others_s + perfci_s + server_s * (1 - 1 / max(1, server_threads))
    others_share = others_s / rivals_s if others_s > 0 else 0
    return CpuContention(
        window_s,
        server_s,
        other_cores=(others_s + stolen_s) / window_s,
        other_threads=max(0, runnable_threads - server_threads - perfci_s / window_s),
        wait_s=wait_s * others_share + stolen_s * server_s / busy_s,
    )


def memory_over_time(hosts: Sequence[Sequence[HostReading]]) -> list[tuple[float, float]]:
    """Return times and MiB. Each host counts with its latest reading, once all have one."""
    in_order = sorted(
        (reading.at_s, host, reading.memory_mib)
        for host, readings in enumerate(hosts)
        for reading in readings
    )
    latest_mib: dict[int, float] = {}
    series = []
    for at_s, host, memory_mib in in_order:
        latest_mib[host] = memory_mib
        if len(latest_mib) == len(hosts):
            series.append((at_s, sum(latest_mib.values())))
    return series


def _thread_times(pid: int) -> dict[str, _ThreadTimes]:
    times = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError, ValueError):
            run_ns, wait_ns, _ = (task / "schedstat").read_bytes().split()
            times[task.name] = _ThreadTimes(int(run_ns) / 1e9, int(wait_ns) / 1e9)
    return times


def _runnable_threads() -> int:
    """Count the runnable threads of the whole host, apart from the one that asks."""
    try:
        return int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0]) - 1
    except OSError:
        return 0


def _busy_and_stolen_s(server_cpus: Collection[int]) -> tuple[float, float]:
    busy_ticks = stolen_ticks = 0
    # psutil's list is not used, since its positions are not the CPUs' numbers if one is offline.
    stat = Path("/proc/stat")
    if stat.exists():
        names = {f"cpu{cpu}" for cpu in server_cpus or os.sched_getaffinity(0)}
        for name, *ticks in map(str.split, stat.read_text().splitlines()):
            if name in names:
                user, nice, system, *_, stolen = map(int, ticks[:8])
                busy_ticks += user + nice + system
                stolen_ticks += stolen
    ticks_per_s = os.sysconf("SC_CLK_TCK")
    return busy_ticks / ticks_per_s, stolen_ticks / ticks_per_s
