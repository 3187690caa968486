"""Rank what grew, what is new and what moved between two profiles."""

from collections.abc import Callable
from dataclasses import replace

from perfci.diagnose.frames import SIMULATED_DEVICE, Frame
from perfci.diagnose.stacks.findings import ProfilePair, StackFinding
from perfci.diagnose.stacks.growth import grown_functions
from perfci.diagnose.stacks.moves import functions_with_new_caller, moved_functions
from perfci.diagnose.stacks.profile import Profile
from perfci.diagnose.stacks.scale import scale_between
from perfci.diagnose.stacks.work import SampledWork, work_in

MAX_DIFFERENCES = 10


def compare_profiles(
    base: Profile,
    head: Profile,
    touched: Callable[[Frame], bool],
    *,
    tokens: tuple[int, int] | None = None,
    work_ratio: float | None = None,
) -> tuple[ProfilePair, list[StackFinding]]:
    """`work_ratio` is how much more work head did while it was profiled, where that is known."""
    works = work_in(base, head, touched)
    if tokens:
        work_ratio = tokens[1] / tokens[0]
    sample_ratio = work_ratio and work_ratio * base.sample_s / head.sample_s
    sides = ProfilePair(*works, scale_between(*works, sample_ratio), tokens, touched)
    return sides, _ranked_findings(sides)


def _ranked_findings(sides: ProfilePair) -> list[StackFinding]:
    """List the findings that are clear of noise first, and each group by falling weight."""
    exposed = replace(sides, base=_while_gpu_idle(sides.base), head=_while_gpu_idle(sides.head))
    moves = list(moved_functions(sides))
    moved = {move.function for move in moves}
    grown = [finding for finding in grown_functions(exposed) if not _is_moved_time(finding, moved)]
    by_function: dict[Frame, StackFinding] = {}
    for finding in (*moves, *grown, *functions_with_new_caller(exposed)):
        by_function.setdefault(finding.function, finding)
    findings = [each for each in by_function.values() if each.function != SIMULATED_DEVICE]
    # Threads that wait on a slower engine wait longer, and are not to blame for it.
    culprits = [f for f in findings if f.function not in sides.head.suspected_waits]
    if any(finding.difference.clear for finding in culprits):
        findings = [f for f in findings if f in culprits or f.difference.touched]
    findings.sort(key=lambda f: (not f.difference.clear, -f.weight, f.function))
    return findings[:MAX_DIFFERENCES]


def _while_gpu_idle(work: SampledWork) -> SampledWork:
    return replace(work, calls={call: n for call, n in work.calls.items() if not call.gpu_busy})


def _is_moved_time(finding: StackFinding, moved: set[Frame]) -> bool:
    """Moved work makes its new caller grow and, in a trace, the idle time of all that it calls."""
    return finding.mostly(
        lambda call: (
            not moved.isdisjoint(finding.callees(call) if call.gpu_busy is None else call.stack)
        )
    )
