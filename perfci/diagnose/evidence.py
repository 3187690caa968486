"""What one side of a diagnosis left behind. Every part is optional."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from perfci.diagnose.profile_files import kind_of
from perfci.diagnose.stacks.profile import read_stacks
from perfci.diagnose.trace_events import trace_events
from perfci.errors import BadInput
from perfci.wire.results import Command


@dataclass(frozen=True, kw_only=True)
class GcPauses:
    """How long Python's garbage collector held one process."""

    program: str
    watched_s: float
    longest_s: float
    # By the function in which the collection began.
    paused_s: Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class Evidence:
    # py-spy profiles, raw or speedscope, taken at the same time: one for each process tree.
    stacks: Sequence[Path] = ()
    torch_trace: Path | None = None
    # Generated while the stacks were being sampled.
    output_tokens: int | None = None
    log: str = ""
    commands: Sequence[Command] = ()
    packages: Mapping[str, str] = field(default_factory=dict)
    requests_per_instance: Sequence[int] = ()
    # What the profilers could not do; passed on to the diagnosis.
    notes: Sequence[str] = ()


def evidence_in_files(base: Path, head: Path) -> tuple[Evidence, Evidence]:
    is_trace = kind_of(base) == "trace", kind_of(head) == "trace"
    if all(is_trace):
        return Evidence(torch_trace=base), Evidence(torch_trace=head)
    if not any(is_trace):
        return Evidence(stacks=[base]), Evidence(stacks=[head])
    trace, stacks = (base, head) if is_trace[0] else (head, base)
    # A file that is neither gets its own, more exact, complaint.
    read_stacks([stacks])
    next(trace_events(trace), None)
    raise BadInput(
        f"{trace} is a torch trace, but {stacks} is a stack profile. Give two of the same kind."
    )
