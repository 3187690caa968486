"""Run every rule, and put the likeliest cause first."""

from collections.abc import Sequence
from itertools import takewhile

from perfci.diagnose import roles
from perfci.diagnose.causes import capacity, engine, environment, memory
from perfci.diagnose.causes.case import Case, Suspect
from perfci.diagnose.causes.functions import (
    LOST_OVERLAP,
    RPC_OVERHEAD,
    SYNCHRONOUS_OUTPUT,
    cause_of,
)
from perfci.diagnose.causes.kernels import DEVICE_SYNC
from perfci.diagnose.causes.native import with_native_code
from perfci.diagnose.causes.outside import OUTSIDE_ENGINE, with_outside_engine
from perfci.diagnose.causes.startup import slower_startup
from perfci.diagnose.stacks.findings import StackFinding
from perfci.diagnose.text import NO_CAUSE
from perfci.diagnose.time_account import added_ms, leading_part
from perfci.diagnose.traces.call_sites import is_wait
from perfci.wire.diagnosis import Cause, TimePartName

MAX_FUNCTIONS = 3
# A finding below this share of the largest one's weight is probably its side effect.
MIN_RELATIVE_WEIGHT = 0.25

# Each of these faults can cause the later ones, and makes functions grow as a symptom.
_STEP_RULES = (
    engine.lost_cuda_graphs,
    engine.lost_asynchronous_steps,
    engine.synchronous_scheduler,
    engine.lower_acceptance,
)
_CAPACITY_RULES = (
    capacity.lost_prefix_caching,
    capacity.preemption,
    engine.uneven_dispatch,
    capacity.concurrency_cap,
    capacity.lower_batch_limit,
)

_ON_THE_DEVICE = {"slower-kernel", "kernel-change", "communication", "backend-change"}
_IN_THE_STEP = {"scheduler-time", LOST_OVERLAP, DEVICE_SYNC}
_IN_THE_CORE = _ON_THE_DEVICE | _IN_THE_STEP | {"kv-capacity", "speculative-acceptance"}
# Where most of the time was added in one part, these kinds cannot have added it.
_RULED_OUT: dict[TimePartName, set[str]] = {
    "outside-engine": _IN_THE_CORE,
    "api-server": _IN_THE_CORE,
    "host": _ON_THE_DEVICE | {"kv-capacity", OUTSIDE_ENGINE},
    "device": {"scheduler-time", "gc-pauses", RPC_OVERHEAD, OUTSIDE_ENGINE},
}


def causes_of(case: Case, of_kernels: Sequence[Cause]) -> tuple[Cause, ...]:
    cache = list(capacity.smaller_kv_cache(case))
    shortages = [cause for rule in _CAPACITY_RULES for cause in rule(case)]
    suspects = with_native_code(case, _python_suspects(case))
    # The function that waits for the device also shows as one that grew.
    for wait in (cause for cause in of_kernels if cause.kind == DEVICE_SYNC):
        suspects = [each for each in suspects if not _is_part_of(wait, each.cause.function or "")]
    moved = [
        each.cause for each in suspects if each.cause.kind in (SYNCHRONOUS_OUTPUT, LOST_OVERLAP)
    ]
    causes = [
        *(cause for rule in _STEP_RULES for cause in rule(case)),
        # A smaller cache ranks high only if the load outgrows it.
        *(cache + shortages if shortages else []),
        *moved,
        *of_kernels,
        *engine.changed_backends(case),
        *memory.gc_pauses(case),
        *with_outside_engine(case, [each for each in suspects if each.cause not in moved]),
    ]
    causes = _with_resources(case, causes, [] if shortages else cache)
    if causes and causes[0].setting == "enforce_eager":
        causes = _with_eager_side_effect(causes)
    if part := leading_part(case.time_parts):
        causes.sort(key=lambda cause: cause.kind in _RULED_OUT.get(part.name, ()))
    # Settings and packages are suspected only where no known cause accounts for the slowdown.
    known = {cause.kind for cause in causes if cause.known}
    if known <= {RPC_OVERHEAD, OUTSIDE_ENGINE}:
        causes += environment.changed_settings(case)
    blames_package = any(cause.kind == "dependency-change" for cause in causes)
    if known <= {RPC_OVERHEAD, *_ON_THE_DEVICE} and not blames_package:
        causes += environment.changed_dependencies(case)
    if causes and case.slower and not known:
        causes[0] = causes[0].model_copy(update={"summary": f"{NO_CAUSE} {causes[0].summary}"})
    return tuple(causes)


def _is_part_of(wait: Cause, function: str) -> bool:
    return function == wait.function or function.startswith("aten::") or is_wait(function)


def _with_resources(case: Case, causes: list[Cause], cache: list[Cause]) -> list[Cause]:
    """Put slower start-up first, a leak after known causes, and a smaller cache last."""
    startup, leak = list(slower_startup(case)), list(memory.memory_growth(case))
    # A leak outranks time in a function, because the leak may be the reason for that time.
    is_slower = added_ms(case.time_parts) > 0
    before_leak = list(takewhile(lambda c: c.known and (is_slower or not c.function), causes))
    return [*startup, *before_leak, *leak, *causes[len(before_leak) :], *cache]


def _python_suspects(case: Case) -> list[Suspect]:
    least = MIN_RELATIVE_WEIGHT * max((finding.weight for finding in case.findings), default=0)
    named = [
        (finding, cause_of(case, finding))
        for finding in case.findings
        if finding.weight >= least or finding.difference.change == "moved"
    ]
    if case.different_programs:
        named.sort(key=lambda pair: _rank_in_a_layer(*pair))
    suspects = []
    for finding, cause in named[:MAX_FUNCTIONS]:
        package = environment.upgraded_package(case, finding)
        blamed = environment.dependency_at_fault(case, cause, package) if package else cause
        share = (finding.difference.head_pct - finding.difference.base_pct) / 100
        suspects.append(Suspect(blamed, share, finding.in_step))
    return suspects


def _rank_in_a_layer(finding: StackFinding, cause: Cause) -> int:
    """Rank moved work first, and last what any serving layer adds: RPC and its own device call."""
    if finding.difference.change == "moved":
        return 0
    other_way_to_device = finding.difference.change == "new" and roles.runs_device(finding.function)
    return 2 if other_way_to_device or (cause.kind == RPC_OVERHEAD and not finding.in_step) else 1


def _with_eager_side_effect(causes: list[Cause]) -> list[Cause]:
    """In vLLM 0.6, --enforce-eager also turns asynchronous output off. That is one fault."""
    effects = [cause for cause in causes if cause.kind == SYNCHRONOUS_OUTPUT]
    if not effects:
        return causes
    evidence = (*causes[0].evidence, "Eager mode also makes output processing synchronous.")
    first = causes[0].model_copy(update={"evidence": evidence})
    return [first, *(cause for cause in causes[1:] if cause not in effects)]
