"""All that a diagnosis takes from one side's traces. Only one trace is in memory at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from perfci.diagnose.stacks.profile import Profile
from perfci.diagnose.traces import gpu_idle
from perfci.diagnose.traces.reading import read_trace
from perfci.diagnose.traces.steps import steps_of
from perfci.diagnose.traces.usage import RankUsage, rank_of, usage_of
from perfci.wire.diagnosis import Gap


@dataclass
class Traced:
    # There is one entry for each trace with GPU events, in order of rank.
    ranks: list[RankUsage] = field(default_factory=list)
    # The other fields describe the first such trace.
    idle_pct: float | None = None
    longest_gaps: tuple[Gap, ...] = ()
    busy_us: float = 0
    idle_us: float = 0
    steps: int = 0
    host: Profile | None = None


def read_traces(paths: Sequence[Path]) -> Traced:
    traced = Traced()
    for path in sorted(paths, key=lambda path: rank_of(path).number or 0):
        _add(traced, path)
    return traced


def _add(traced: Traced, path: Path) -> None:
    trace = read_trace(path)
    steps, has_gpu = steps_of(trace), bool(trace.kernel_names)
    if has_gpu and not traced.ranks:
        traced.idle_pct = gpu_idle.idle_pct(trace)
        traced.longest_gaps = gpu_idle.longest_gaps(trace)
        traced.busy_us, traced.steps = gpu_idle.busy_us(trace), len(steps.batches)
        traced.idle_us = float((trace.busy_starts_us[1:] - trace.busy_ends_us[:-1]).sum())
        traced.host = gpu_idle.profile_of(trace, steps)
    elif trace.has_python_stacks and not traced.host:
        traced.host = gpu_idle.profile_of(trace, steps)
    if has_gpu:
        traced.ranks.append(usage_of(trace, steps, rank_of(path)))
