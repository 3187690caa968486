"""Reduce one rank's trace to what its steps spent, for each kind of batch."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from perfci.diagnose.frames import MAX_NAME_CHARS
from perfci.diagnose.traces.call_sites import CallSite, RuntimeCalls, launches_of, runtime_calls
from perfci.diagnose.traces.events import trace_properties
from perfci.diagnose.traces.reading import Indices, Times, Trace, whole_characters
from perfci.diagnose.traces.steps import UNNAMED, TracedBatch, TracedSteps


@dataclass
class Amount:
    """The time and the calls of one kernel, or of one wait for the device."""

    time_us: float = 0
    calls: float = 0
    # The variance of `time_us`, as the differences between like steps show it.
    variance_us2: float = 0
    # What the longest call adds to `time_us`.
    longest_call_us: float = 0

    def add(self, other: "Amount", weight: float) -> None:
        self.time_us += weight * other.time_us
        self.calls += weight * other.calls
        self.variance_us2 += weight**2 * other.variance_us2
        self.longest_call_us = max(self.longest_call_us, weight * other.longest_call_us)


@dataclass(eq=False)
class Usage:
    """What some steps used: their sum for one kind of batch, or a weighted mean over several."""

    steps: int = 0
    tokens: float | None = 0
    context_tokens: float = 0
    device_work_us: float = 0
    device_idle_us: float = 0
    kernels: defaultdict[str, Amount] = field(default_factory=lambda: defaultdict(Amount))
    waits: defaultdict[CallSite, Amount] = field(default_factory=lambda: defaultdict(Amount))


class Rank(NamedTuple):
    """A field is None or empty if the trace does not give it."""

    number: int | None
    world_size: int | None
    device: str


@dataclass(frozen=True)
class RankUsage:
    rank: Rank
    # If the trace does not mark steps, all of it counts as one step.
    marks_steps: bool
    batches: dict[str, Usage]
    # For each kernel, how often each site launched it.
    launch_sites: dict[str, Counter[CallSite]]


def rank_of(path: Path) -> Rank:
    properties = trace_properties(path, ("distributedInfo", "deviceProperties"))
    distributed, devices = properties.get("distributedInfo"), properties.get("deviceProperties")
    numbers = distributed if isinstance(distributed, dict) else {}
    number, world_size = (
        value if type(value) is int and 0 <= value < 2**31 else None
        for value in (numbers.get("rank"), numbers.get("world_size"))
    )
    names = {
        str(device.get("name") or "")
        for device in (devices if isinstance(devices, list) else [])
        if isinstance(device, dict)
    }
    return Rank(number, world_size, whole_characters(", ".join(sorted(names))[:MAX_NAME_CHARS]))


def usage_of(trace: Trace, steps: TracedSteps, rank: Rank) -> RankUsage:
    """Sum what the steps of each kind of batch used. The trace must hold GPU events."""
    calls = runtime_calls(trace)
    launches = launches_of(trace, calls)
    step_of_kernel = _steps_of_kernels(trace, steps, calls, launches)
    marks_steps = bool((step_of_kernel >= 0).any())
    if not marks_steps:
        steps = TracedSteps(np.array([-np.inf]), np.array([np.inf]), [TracedBatch(UNNAMED)])
        step_of_kernel = np.zeros_like(step_of_kernel)
    work_us, idle_us = _device_times(trace, step_of_kernel, len(steps.batches))

    batches: dict[str, Usage] = {}
    by_step: dict[int, Usage] = {}
    for step in _whole_steps(steps, step_of_kernel):
        batch = steps.batches[step]
        usage = by_step[step] = batches.setdefault(batch.words, Usage())
        usage.steps += 1
        usage.tokens = None if batch.tokens is None else usage.steps * batch.tokens
        usage.context_tokens += batch.context_tokens
        usage.device_work_us += float(work_us[step])
        usage.device_idle_us += float(idle_us[step])
    _add_kernels(trace, step_of_kernel, by_step)
    work_ended_us = steps.ends_us[-1] if marks_steps else _last_launch_us(calls, launches)
    _add_waits(calls, steps, by_step, work_ended_us)
    return RankUsage(rank, marks_steps, batches, _launch_sites(trace, calls, launches))


def _steps_of_kernels(
    trace: Trace, steps: TracedSteps, calls: RuntimeCalls, launches: Indices
) -> Indices:
    """Assign kernels to steps by launch time, as the host runs ahead. -1 is before any step."""
    is_known = launches >= 0
    by_own_start = steps.at(trace.kernels.starts_us)
    if not is_known.any():
        return by_own_start
    # A kernel whose launch is not in the trace goes with the last one whose launch is.
    last_known = np.maximum.accumulate(np.where(is_known, np.arange(len(launches)), -1))
    by_launch = steps.at(calls.starts_us[launches[last_known]])
    # Earlier kernels belong to a step that the trace missed, unless it holds only one step.
    return np.where(last_known >= 0, by_launch, by_own_start if len(steps.batches) == 1 else -1)


def _whole_steps(steps: TracedSteps, step_of_kernel: Indices) -> list[int]:
    """List the steps that ran kernels, except a first or last one that the trace cut short."""
    counts = np.bincount(step_of_kernel + 1, minlength=len(steps.batches) + 1)[1:]
    ran: list[int] = np.flatnonzero(counts).tolist()

    def is_cut(end: int) -> bool:
        words = steps.batches[end].words
        alike = [counts[step] for step in ran if step != end and steps.batches[step].words == words]
        return bool(alike) and counts[end] < np.median(alike)

    cut = {end for end in (ran[0], ran[-1]) if is_cut(end)}
    return [step for step in ran if step not in cut]


def _device_times(trace: Trace, step_of_kernel: Indices, step_count: int) -> tuple[Times, Times]:
    """Return each step's busy and idle time. Kernels that overlap count once."""
    starts, ends = trace.kernels.starts_us, np.maximum.accumulate(trace.kernels.ends_us)
    busy_until = np.r_[starts[0], ends[:-1]]
    work, idle = ends - np.maximum(starts, busy_until), np.maximum(0, starts - busy_until)
    work_us, idle_us = (np.bincount(step_of_kernel + 1, us, step_count + 1) for us in (work, idle))
    return work_us[1:].astype(np.float64), idle_us[1:].astype(np.float64)


def _add_kernels(trace: Trace, step_of_kernel: Indices, by_step: dict[int, Usage]) -> None:
    lengths_us = trace.kernels.ends_us - trace.kernels.starts_us
    name_count = len(trace.kernel_names)
    cells, cell_of_call = np.unique(
        step_of_kernel * name_count + trace.kernels.names, return_inverse=True
    )
    longest_us = np.zeros(len(cells))
    np.maximum.at(longest_us, cell_of_call, lengths_us)
    columns = (cells, np.bincount(cell_of_call, lengths_us), np.bincount(cell_of_call), longest_us)
    squares_us2: defaultdict[tuple[Usage, str], float] = defaultdict(float)
    for cell, time_us, calls, longest in zip(*(each.tolist() for each in columns), strict=True):
        step, name = cell // name_count, trace.kernel_names[cell % name_count]
        if usage := by_step.get(step):
            amount = usage.kernels[name]
            amount.time_us += time_us
            amount.calls += calls
            amount.longest_call_us = max(amount.longest_call_us, longest)
            squares_us2[usage, name] += time_us**2
    for (usage, name), squares in squares_us2.items():
        if usage.steps > 1:
            squared_error = max(0, squares - usage.kernels[name].time_us ** 2 / usage.steps)
            usage.kernels[name].variance_us2 = usage.steps * squared_error / (usage.steps - 1)


def _last_launch_us(calls: RuntimeCalls, launches: Indices) -> float:
    starts_us = calls.starts_us[launches[launches >= 0]]
    return float(starts_us.max()) if len(starts_us) else np.inf


def _add_waits(
    calls: RuntimeCalls, steps: TracedSteps, by_step: dict[int, Usage], work_ended_us: float
) -> None:
    # The profiler itself waits for the device as it stops.
    is_profilers = np.array([site.call.endswith("DeviceSynchronize") for site in calls.sites], bool)
    is_at_stop = is_profilers[calls.site_numbers] & (calls.starts_us > work_ended_us)
    waits = np.flatnonzero(calls.is_wait & ~is_at_stop)
    for wait, step in zip(waits.tolist(), steps.at(calls.starts_us[waits]).tolist(), strict=True):
        if usage := by_step.get(step):
            amount = usage.waits[calls.sites[calls.site_numbers[wait]]]
            amount.time_us += float(calls.lengths_us[wait])
            amount.calls += 1


def _launch_sites(
    trace: Trace, calls: RuntimeCalls, launches: Indices
) -> dict[str, Counter[CallSite]]:
    is_known = launches >= 0
    names, sites = trace.kernels.names[is_known], calls.site_numbers[launches[is_known]]
    counts: defaultdict[str, Counter[CallSite]] = defaultdict(Counter)
    for (name, site), count in Counter(zip(names.tolist(), sites.tolist(), strict=True)).items():
        counts[trace.kernel_names[name]][calls.sites[site]] += count
    return dict(counts)
