"""Run every rule, and put the likeliest cause first."""

from perfci.diagnose import roles
from perfci.diagnose.causes import dispatch, engine, environment
from perfci.diagnose.causes.case import Case
from perfci.diagnose.causes.functions import RPC_OVERHEAD, SYNCHRONOUS_OUTPUT, cause_of
from perfci.diagnose.stacks.findings import Finding
from perfci.diagnose.text import NO_CAUSE
from perfci.wire.diagnosis import Cause

MAX_FUNCTIONS = 3
# A finding with less than this of the first one's weight is more likely its side effect.
MIN_RELATIVE_WEIGHT = 0.25

# These change how all the time is spent, so functions that grew with them are symptoms.
_ROOT_RULES = (
    engine.lost_cuda_graphs,
    engine.lost_asynchronous_steps,
    engine.lost_prefix_caching,
    engine.preemption,
    dispatch.uneven_dispatch,
)


def causes_of(case: Case) -> tuple[Cause, ...]:
    causes = [cause for rule in _ROOT_RULES for cause in rule(case)] + _function_causes(case)
    if causes and causes[0].setting == "enforce_eager":
        causes = _with_eager_side_effect(causes)
    if not any(cause.known and cause.kind != RPC_OVERHEAD for cause in causes):
        causes += environment.changed_settings(case)
        if not any(cause.kind == "dependency-change" for cause in causes):
            causes += environment.changed_dependencies(case)
    if causes and not any(cause.known for cause in causes):
        causes[0] = causes[0].model_copy(update={"summary": f"{NO_CAUSE} {causes[0].summary}"})
    return tuple(causes)


def _function_causes(case: Case) -> list[Cause]:
    least = MIN_RELATIVE_WEIGHT * max((finding.weight for finding in case.findings), default=0)
    named = [
        (finding, cause_of(case, finding))
        for finding in case.findings
        if finding.weight >= least or finding.difference.change == "moved"
    ]
    if case.different_programs:
        named.sort(key=lambda pair: _expectedness(*pair))
    return [
        environment.dependency_at_fault(case, cause, package)
        if (package := environment.upgraded_package(case, finding))
        else cause
        for finding, cause in named[:MAX_FUNCTIONS]
    ]


def _expectedness(finding: Finding, cause: Cause) -> int:
    """A serving layer has RPC and code of its own. What it does to the engine's steps is news."""
    if finding.difference.change == "moved":
        return 0
    in_step = finding.mostly(lambda call: any(map(roles.steps, call.stack)))
    other_way_to_device = finding.difference.change == "new" and roles.runs_device(finding.function)
    return 2 if other_way_to_device or (cause.kind == RPC_OVERHEAD and not in_step) else 1


def _with_eager_side_effect(causes: list[Cause]) -> list[Cause]:
    """In vLLM 0.6, --enforce-eager also turns asynchronous output off. That is one fault."""
    effects = [cause for cause in causes if cause.kind == SYNCHRONOUS_OUTPUT]
    if not effects:
        return causes
    evidence = (*causes[0].evidence, "Eager mode also makes output processing synchronous.")
    first = causes[0].model_copy(update={"evidence": evidence})
    return [first, *(cause for cause in causes[1:] if cause not in effects)]
