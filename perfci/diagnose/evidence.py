"""The profiles, logs and samples of one side of a diagnosis. Every part is optional."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from perfci.diagnose.counts import WindowCounts
from perfci.diagnose.profile_files import kind_of
from perfci.diagnose.stacks.profile import read_stacks
from perfci.diagnose.throttling import Throttling
from perfci.diagnose.traces.events import trace_events
from perfci.errors import BadInput
from perfci.wire.results import Command

MAX_RANKS = 64


@dataclass(frozen=True, kw_only=True)
class GcPauses:
    """How long Python's garbage collector held one process."""

    program: str
    watched_s: float
    longest_s: float
    # Keys are the functions in which collections began.
    paused_s: Mapping[str, float]


class CompletedRequest(NamedTuple):
    """A completed request as the client saw it, by time.time()."""

    sent_s: float
    first_token_s: float
    ended_s: float
    output_tokens: int


@dataclass(frozen=True, kw_only=True)
class EngineMetrics:
    """The engines' /metrics over one stretch of load. A figure that they lack is None."""

    # Means for each request, by the engine's own clock.
    queue_ms: float | None = None
    prefill_ms: float | None = None
    ttft_ms: float | None = None
    e2e_ms: float | None = None
    steps: float | None = None
    preemptions: float | None = None
    prefix_hit_pct: float | None = None
    acceptance_length: float | None = None
    # This is the size of the smallest instance's cache.
    kv_cache_tokens: float | None = None


@dataclass(frozen=True, kw_only=True)
class Evidence:
    # py-spy profiles, raw or speedscope, taken at the same time: one for each process tree.
    stacks: Sequence[Path] = ()
    counts: WindowCounts | None = None
    torch_trace: Path | None = None
    other_ranks_traces: Sequence[Path] = ()
    # These tokens were generated while the stacks were being sampled.
    output_tokens: int | None = None
    log: str = ""
    commands: Sequence[Command] = ()
    packages: Mapping[str, str] = field(default_factory=dict)
    instances: int | None = None
    requests_per_instance: Sequence[int] = ()
    # The next six fields come from the same load as the stacks.
    native_stacks: Sequence[Path] = ()
    requests: Sequence[CompletedRequest] = ()
    engine: EngineMetrics = EngineMetrics()
    gc_pauses: Sequence[GcPauses] = ()
    # The server's resident MiB, by time.time().
    memory_mib: Sequence[tuple[float, float]] = ()
    # This is a share of the time in which any request was in flight.
    device_busy_pct: float | None = None
    # The worst throttling on any host in any pass, or None if there is no CPU quota.
    throttling: Throttling | None = None
    simulated: bool = False
    # These two are set only if the scenario watches start-up time.
    startup_s: float | None = None
    startup_stacks: Sequence[Path] = ()
    # What perfci chose for the launch, such as a port or a checkout, and the placeholder for each.
    placeholders: Mapping[str, str] = field(default_factory=dict)
    # Where perfci keeps its own files. A setting that points there is perfci's.
    own_folders: Sequence[str] = ()
    # What the profilers could not do; passed on to the diagnosis.
    notes: Sequence[str] = ()


def evidence_in_files(base: Path, head: Path) -> tuple[Evidence, Evidence]:
    if base.is_dir() or head.is_dir():
        return _traces_in(base), _traces_in(head)
    is_trace = kind_of(base) == "trace", kind_of(head) == "trace"
    if all(is_trace):
        return Evidence(torch_trace=base), Evidence(torch_trace=head)
    if not any(is_trace):
        return Evidence(stacks=[base]), Evidence(stacks=[head])
    trace, stacks = (base, head) if is_trace[0] else (head, base)
    # Read both first, so that a file of neither kind raises its own, more exact, error.
    read_stacks([stacks])
    next(trace_events(trace), None)
    raise BadInput(
        f"{trace} is a torch trace, but {stacks} is a stack profile. Give two of the same kind."
    )


def _traces_in(path: Path) -> Evidence:
    """A folder holds one trace for each rank."""
    traces = sorted([*path.glob("*.json"), *path.glob("*.json.gz")]) if path.is_dir() else [path]
    if not 0 < len(traces) <= MAX_RANKS:
        raise BadInput(
            f"{path}: holds {len(traces)} files named *.json or *.json.gz. Give a profile, or a "
            f"folder with one torch trace for each rank, up to {MAX_RANKS}."
        )
    for trace in traces:
        if kind_of(trace) != "trace":
            raise BadInput(f"{trace}: not a torch trace. Only traces can be given in folders.")
    return Evidence(torch_trace=traces[0], other_ranks_traces=traces[1:])
