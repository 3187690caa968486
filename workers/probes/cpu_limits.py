"""How much of this host's CPUs a scheduler or a container lets this process use."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PROC = Path("/proc/self")


class Quota(NamedTuple):
    cpus: float
    # The cgroup that sets it.
    folder: Path


def allowed_cpus() -> list[int]:
    if sys.platform != "linux":
        return list(range(os.cpu_count() or 1))
    return sorted(os.sched_getaffinity(0))


def cpu_quota() -> Quota | None:
    """Return the tightest quota on this process, unless it is too large ever to bind."""
    quotas = [Quota(cpus, folder) for folder in _cgroups() if (cpus := _quota_cpus(folder))]
    return min((each for each in quotas if each.cpus < len(allowed_cpus())), default=None)


def periods_so_far(quota: Quota) -> tuple[int, int]:
    """Count a quota's active periods, each usually of 100 ms, and those that were throttled."""
    counts = dict(map(str.split, (quota.folder / "cpu.stat").read_text().splitlines()))
    return int(counts["nr_periods"]), int(counts["nr_throttled"])


def _cgroups() -> Iterator[Path]:
    """Yield this process's cgroup and those above it, in cgroups v2 and in v1's CPU hierarchy."""
    if not (PROC / "cgroup").exists():
        return
    paths: dict[str, Path] = {}
    for line in (PROC / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), Path(path))
    for line in (PROC / "mountinfo").read_text().splitlines():
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        is_cpu_of_v1 = kind == "cgroup" and "cpu" in options.split(",")
        own = paths.get("cpu") if is_cpu_of_v1 else paths.get("") if kind == "cgroup2" else None
        # A container sees only its own part of the hierarchy.
        if own and own.is_relative_to(root):
            below = own.relative_to(root)
            yield from (mount_point / each for each in (below, *below.parents))


def _quota_cpus(folder: Path) -> float | None:
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError):
            quota_us, period_us = " ".join((folder / name).read_text() for name in files).split()
            # No limit is written as "max" in v2, and as -1 in v1.
            return round(int(quota_us) / int(period_us), 3) if quota_us.isdecimal() else None
    return None
