"""A native function that grew: in a Rust, Go or C++ server, or in a library that Python calls."""

from collections.abc import Mapping, Sequence

from perfci.diagnose.amounts import totals
from perfci.diagnose.causes.case import Case, Suspect
from perfci.diagnose.causes.functions import MEASURED
from perfci.diagnose.frames import Frame, Stack
from perfci.diagnose.requests import loaded_s
from perfci.diagnose.stacks import native
from perfci.diagnose.stacks.findings import CALLERS_SHOWN, StackFinding
from perfci.diagnose.stacks.hotspot import Hotspot, hotspot
from perfci.wire.diagnosis import Cause

# A function must add this share of one core while the server is under load.
MIN_SHARE = 0.025


def with_native_code(case: Case, suspects: Sequence[Suspect]) -> list[Suspect]:
    """Insert the native function that grew, if any, among the suspects from Python's stacks."""
    base_tokens, head_tokens = case.base.output_tokens, case.head.output_tokens
    if not (case.base.native_stacks and case.head.requests and base_tokens and head_tokens):
        return list(suspects)
    base, head = (native.read_native_stacks(side.native_stacks) for side in (case.base, case.head))
    found = hotspot(_own_work(base), _own_work(head), head_tokens / base_tokens, _is_library)
    samples = native.SAMPLE_RATE_HZ * loaded_s(case.head.requests)
    if found is None or found.head - found.base < MIN_SHARE * samples:
        return list(suspects)
    program = next(stack[0].name for stack in head if found.function in stack)
    share = (found.head - found.base) / samples
    cause = _cause(case, found, program, samples)
    caller = next((each for each in case.findings if each.program == program), None)
    if caller is None:
        heavier = [each for each in suspects if each.cause.known or each.share >= share]
        lighter = [each for each in suspects if each not in heavier]
        return [*heavier, Suspect(cause, share, in_step=False), *lighter]
    called = f"In Python's stacks, the time was added in {caller.function.name}."
    cause = cause.model_copy(update={"evidence": (*cause.evidence, called)})
    suspect = Suspect(cause, share, caller.in_step)
    if _caller_is_to_blame(caller, found.function):
        return [*suspects, suspect]
    return [suspect, *suspects]


def _caller_is_to_blame(caller: StackFinding, function: Frame) -> bool:
    is_changed = caller.difference.change != "grew" or caller.difference.touched
    return is_changed or _is_library(function)


def _own_work(stacks: Mapping[Stack, float]) -> dict[Stack, float]:
    """Drop samples in the interpreter and standard libraries, which Python's stacks explain."""
    return totals(
        (tuple(frames), count)
        for (_, *frames), count in stacks.items()
        if not (native.is_interpreter(frames[-1]) or all(map(native.is_standard, frames)))
    )


def _is_library(frame: Frame) -> bool:
    is_nameless = frame.name.startswith(native.NAMELESS)
    return is_nameless or native.is_standard(frame) or native.is_installed(frame)


def _cause(case: Case, found: Hotspot, program: str, samples: float) -> Cause:
    function, names = found.function, [frame.name for frame in found.stack]
    path = names[: names.index(function.name) + 1][-CALLERS_SHOWN - 1 :]
    evidence = [f"{function.name} is native code in {function.basename}, run by {program}."]
    if len(path) > 1:
        evidence.append(f"In {case.sides[1].name}: {' > '.join(path)}")
    if names[-1] != function.name:
        evidence.append(f"It is most often in {names[-1]}.")
    advice = MEASURED.advice
    if function.name.startswith(native.NAMELESS):
        advice = f"Build {function.basename} with its symbols, so that the function has a name."
    return Cause(
        kind=MEASURED.kind,
        headline=f"more time in {function.name}",
        summary=f"{function.name} takes {found.head / samples:.1%} of a core, where the same work "
        f"in {case.sides[0].name} would take {found.base / samples:.1%}.",
        function=function.name,
        evidence=tuple(evidence),
        advice=advice,
        known=False,
    )
