"""Causes that a profile shows: each clear finding is named by the first rule that fits it."""

from collections.abc import Callable
from typing import NamedTuple

from perfci.diagnose import roles
from perfci.diagnose.amounts import largest, totals
from perfci.diagnose.causes.case import Case
from perfci.diagnose.frames import Frame
from perfci.diagnose.settings import logged_settings
from perfci.diagnose.stacks.findings import StackFinding
from perfci.diagnose.stacks.work import inclusive_time
from perfci.wire.diagnosis import Cause

SYNCHRONOUS_OUTPUT = "synchronous-output-processing"
LOST_OVERLAP = "lost-overlap"
RPC_OVERHEAD = "rpc-overhead"
# A library is blamed only if it holds this share of the time added under its caller.
MIN_LIBRARY_SHARE = 0.25


class FunctionRule(NamedTuple):
    kind: str
    fits: Callable[[StackFinding], bool]
    # Both may hold {function} and {now}; the summary also {measured}, or {before} for moved work.
    headline: str
    summary: str
    advice: str


def _moved(finding: StackFinding) -> bool:
    return finding.difference.change == "moved"


def _moved_output(finding: StackFinding) -> bool:
    handles = finding.mostly(lambda call: any(map(roles.handles_output, finding.callees(call))))
    return _moved(finding) and handles


def _transports(finding: StackFinding) -> bool:
    return finding.mostly(lambda call: any(map(roles.transports, finding.callees(call))))


def _schedules(finding: StackFinding) -> bool:
    return finding.mostly(
        lambda call: any(map(roles.schedules, (*finding.callers(call), finding.function)))
    )


def _blocks_loop(finding: StackFinding) -> bool:
    return finding.mostly(
        lambda call: call.on_event_loop and (call.waiting or not any(map(roles.steps, call.stack)))
    )


RULES = (
    FunctionRule(
        SYNCHRONOUS_OUTPUT,
        _moved_output,
        "output processing is synchronous",
        "Output processing {now}blocks the next step: {function} runs between steps, while the "
        "device waits. {before}.",
        "Let outputs be processed during the next step. In vLLM 0.6, give the scheduler its output "
        "callback, and check that no flag turns asynchronous output processing off.",
    ),
    FunctionRule(
        LOST_OVERLAP,
        _moved,
        "{function} {now}blocks the next step",
        "{function} {now}runs between steps, while the device waits. {before}.",
        "Run it during the device step again, or on another thread.",
    ),
    FunctionRule(
        RPC_OVERHEAD,
        _transports,
        "more time in RPC or serialization",
        "RPC or serialization takes longer: {measured}.",
        "Send fewer and smaller messages (deltas, batched by step), off the stepping thread.",
    ),
    FunctionRule(
        "scheduler-time",
        _schedules,
        "scheduling takes longer",
        "Scheduling takes longer: {measured}.",
        "Look for work that is done for every queued request at every step.",
    ),
    FunctionRule(
        "blocked-event-loop",
        _blocks_loop,
        "{function} blocks the event loop",
        "The event loop is blocked, and every request on it waits: {measured}.",
        "Await the call, or move it to a thread or another process.",
    ),
)
# No mechanism is known, so this states the measurement and no more.
MEASURED = FunctionRule(
    "slower-function",
    lambda _: True,
    "more time in {function}",
    "{measured}.",
    "Read what changed in this function, and in how often it is called.",
)


def cause_of(case: Case, finding: StackFinding) -> Cause:
    rule = next(rule for rule in (*RULES, MEASURED) if rule.fits(finding))
    if library := _library_at_work(case, finding):
        return _library_cause(case, finding, library)
    ran = "In the reference it runs" if case.different_programs else "It used to run"
    words = {
        "now": "" if case.different_programs else "now ",
        "function": finding.function.name,
        "measured": _measured(case, finding),
        "before": f"{ran} {finding.overlapped}",
    }
    evidence = _evidence(case, finding)
    setting = None
    if rule.kind == SYNCHRONOUS_OUTPUT:
        if changed := case.setting("use_async_output_proc"):
            evidence.append(case.changed(changed))
            setting = changed.name if changed.head == "False" else None
        if logged_settings(case.head.log).get("use_async_output_proc") == "True":
            evidence.append("The log says use_async_output_proc=True; the profile shows otherwise.")
    return Cause(
        kind=rule.kind,
        headline=rule.headline.format(**words),
        summary=rule.summary.format(**words),
        function=finding.function.name,
        setting=setting,
        evidence=tuple(evidence),
        advice=rule.advice,
        known=rule is not MEASURED,
    )


def _library_at_work(case: Case, finding: StackFinding) -> Frame | None:
    """Return the library function that holds the added time, where old code only calls it."""
    if finding.difference.change != "grew" or largest(finding.calls).gpu_busy is not None:
        return None
    working = {call: count for call, count in finding.calls.items() if not call.waiting}
    least = MIN_LIBRARY_SHARE * sum(finding.calls.values())
    own, whole = totals((c.stack[-1], n) for c, n in working.items()), inclusive_time(working)
    # Count a loop together with its callees, but skip wrappers, which have no time of their own.
    busy = {f: whole[f] for f in own if own[f] >= least / 3 and whole[f] >= least}
    if not busy:
        return None
    frame = largest(busy)
    is_installed = roles.is_library(frame) or frame.package.replace("_", "-") in case.head.packages
    is_apart = frame.package != finding.function.package and not roles.transports(frame)
    is_below = all(frame in finding.callees(call) for call in finding.calls if frame in call.stack)
    return frame if is_installed and is_apart and is_below else None


def _library_cause(case: Case, finding: StackFinding, library: Frame) -> Cause:
    inside = {call: count for call, count in finding.calls.items() if library in call.stack}
    stack = largest(inside).stack
    callers = stack[: stack.index(library)]
    own = [f for f in callers if f.package != library.package and not roles.is_library(f)]
    own = own or [finding.function]
    caller, share = own[-1].name, sum(inside.values()) / sum(finding.calls.values())
    return Cause(
        kind=MEASURED.kind,
        headline=MEASURED.headline.format(function=library.name),
        summary=f"{library.name} ({library.file}), called by {caller}, holds "
        f"{share:.0%} of the time that was added.",
        function=library.name,
        file=library.file,
        evidence=(f"{_measured(case, finding)}.", *_evidence(case, finding)[1:]),
        advice=f"Read what changed in how {caller} uses {library.package}, or in its version.",
        known=False,
    )


def _measured(case: Case, finding: StackFinding) -> str:
    found = finding.difference
    in_trace = largest(finding.calls).gpu_busy is not None
    whole = "the trace with the GPU idle" if in_trace else "its thread's time"
    if found.change == "new":
        return f"{found.function} is new and takes {found.head_pct:.1f}% of {whole}"
    return (
        f"{found.function} takes {found.head_pct:.1f}% of {whole}, "
        f"where the same work in {case.sides[0].name} would take {found.base_pct:.1f}%"
    )


def _evidence(case: Case, finding: StackFinding) -> list[str]:
    found, (base, head) = finding.difference, case.sides
    place = f"{found.function} ({found.file})" if found.file else found.function
    lines = [f"{place} takes {found.head_pct:.1f}% of {found.thread}."]
    if found.change == "moved":
        lines.append(f"In {base.name}: {' > '.join((*found.base_callers, found.function))}")
    lines.append(f"In {head.name}: {' > '.join((*found.head_callers, found.function))}")
    spent_in = largest(totals((finding.callees(call)[-1], n) for call, n in finding.calls.items()))
    is_mostly_there = finding.mostly(lambda call: finding.callees(call)[-1] == spent_in)
    if spent_in != finding.function and is_mostly_there:
        lines.append(f"Most of that is spent in {spent_in.name}.")
    if found.change != "moved" and found.head_ms_per_token is not None:
        per_token = (f"{ms:.3g} ms" for ms in (found.base_ms_per_token, found.head_ms_per_token))
        lines.append(case.contrast("Its time per output token", *per_token))
    if found.touched:
        lines.append("The diff changes this function.")
    if base.gpu_idle_pct is not None and head.gpu_idle_pct is not None:
        idle = (f"{pct:.1f}%" for pct in (base.gpu_idle_pct, head.gpu_idle_pct))
        lines.append(case.contrast("GPU idle", *idle))
    return lines
