"""Find work that ran alongside the device step, and now runs between steps."""

from collections.abc import Callable, Iterator, Mapping

from perfci.diagnose import roles
from perfci.diagnose.amounts import largest, totals, z_score
from perfci.diagnose.frames import Frame
from perfci.diagnose.stacks.findings import (
    ProfilePair,
    StackFinding,
    callers_of,
    difference_of,
    thread_group_of,
)
from perfci.diagnose.stacks.work import Call, SampledWork

MAX_MOVES = 3
MIN_SHARE = 0.002
MIN_Z_SCORE = 2.7
# A healthy engine also does a little between steps, whenever it drains.
MIN_FALL_IN_OVERLAP = 0.4
# Where more than this of the overlapped work remains, work was added, not moved.
MAX_OVERLAP_LEFT = 0.6
# Moved time ranks higher than added time, because all of it is sure to delay the step.
MOVE_WEIGHT = 3
# If no name identifies the device step, it is a thread's largest function above this share.
DEVICE_SHARE = 0.25
# A name is not trusted to identify the device step if its function is below this share.
MINOR_SHARE = 0.05

# The depth from which a call's functions overlap the device step.
Overlap = Callable[[Call], int]


def moved_functions(sides: ProfilePair) -> Iterator[StackFinding]:
    devices = _devices(sides)
    overlaps = [_overlap_in(side, devices) for side in (sides.base, sides.head)]
    base_hidden, base_exposed = _split(sides.base, overlaps[0])
    head_hidden, head_exposed = _split(sides.head, overlaps[1])

    def moved(function: Frame) -> bool:
        hidden = base_hidden[function], head_hidden.get(function, 0)
        exposed = base_exposed.get(function, 0), head_exposed[function]
        in_base, in_head = hidden[0] + exposed[0], hidden[1] + exposed[1]
        left = MAX_OVERLAP_LEFT * sides.scale.overall * hidden[0]
        return (
            hidden[0] / in_base - hidden[1] / in_head >= MIN_FALL_IN_OVERLAP
            and hidden[1] <= left
            and z_score(exposed[0], exposed[1], in_head / in_base) >= MIN_Z_SCORE
            and z_score(hidden[1], hidden[0], in_base / in_head) >= MIN_Z_SCORE
        )

    amounts = {
        function: min(count, sides.scale.overall * base_hidden[function])
        for function, count in head_exposed.items()
        if function in base_hidden and function not in devices and moved(function)
    }
    for _ in range(MAX_MOVES):
        if not amounts:
            return
        function = _outermost(sides.head, amounts)
        was = _calls(sides.base, function, overlaps[0], hidden=True)
        now = _calls(sides.head, function, overlaps[1], hidden=False)
        share = amounts[function] / sides.head.thread_time(thread_group_of(now))
        if share >= MIN_SHARE and not roles.is_utility(function):
            calls = (was, now)
            difference = difference_of(sides, function, "moved", calls, sides.scale.overall, True)
            where = _former_place(function, was, devices)
            yield StackFinding(function, difference, now, MOVE_WEIGHT * share, where)
        related = {frame for call in (*was, *now) for frame in call.stack}
        amounts = {frame: amount for frame, amount in amounts.items() if frame not in related}


def functions_with_new_caller(sides: ProfilePair) -> Iterator[StackFinding]:
    """Yield the largest piece of work that only changed its caller. It is never a cause."""
    amounts = {
        function: count
        for (caller, function), count in sides.head.edges.items()
        if (caller, function) not in sides.base.edges
        and caller in sides.base.inclusive
        and not roles.is_utility(function)
        and count >= max(20, 0.8 * sides.head.inclusive[function])
        and sides.scale.overall * sides.base.inclusive.get(function, 0) >= count / 2
    }
    if amounts:
        function = largest(amounts)
        calls = (sides.base.under(function), sides.head.under(function))
        if callers_of(function, calls[0]) != callers_of(function, calls[1]):
            difference = difference_of(sides, function, "moved", calls, sides.scale.overall, False)
            yield StackFinding(function, difference, calls[1], difference.head_pct / 100)


def _split(work: SampledWork, overlap: Overlap) -> tuple[dict[Frame, float], dict[Frame, float]]:
    """Return each function's time alongside the device step, and its time between steps."""
    depths = [(call.stack, overlap(call), count) for call, count in work.calls.items()]
    hidden = totals((f, n) for stack, at, n in depths for f in set(stack[at:]) - set(stack[:at]))
    exposed = totals((f, n) for stack, at, n in depths for f in dict.fromkeys(stack[:at]))
    return hidden, exposed


def _calls(
    work: SampledWork, function: Frame, overlap: Overlap, *, hidden: bool
) -> dict[Call, float]:
    under = work.under(function).items()
    return {call: n for call, n in under if (call.stack.index(function) >= overlap(call)) == hidden}


def _outermost(head: SampledWork, amounts: Mapping[Frame, float]) -> Frame:
    best = largest(amounts)
    chain = [f for f in largest(head.under(best)).stack if amounts.get(f, 0) >= 0.7 * amounts[best]]
    return min(chain, key=roles.is_utility)


def _former_place(function: Frame, calls: Mapping[Call, float], devices: set[Frame]) -> str:
    call = largest(calls)
    if call.gpu_busy:
        return "while the GPU was busy"
    above = [frame for frame in call.stack[: call.stack.index(function)] if frame in devices]
    if above:
        return f"inside {above[-1].name}, alongside the device step"
    return f"on another thread ({call.group})"


def _devices(sides: ProfilePair) -> set[Frame]:
    """Find the functions that are the device step."""
    base, head = sides.base, sides.head
    devices = set(filter(roles.runs_device, [*base.inclusive, *head.inclusive]))
    gone = {frame for frame in devices if frame not in head.inclusive}
    # What took the place of a device step is that step under a new name.
    former_callers = {caller for caller, callee in base.edges if callee in gone}
    devices |= {
        f for caller, f in head.edges if caller in former_callers and f not in base.inclusive
    }
    if any(base.inclusive.get(frame, 0) >= MINOR_SHARE * base.ticks for frame in devices):
        return devices

    def owner(call: Call) -> Frame | None:
        return next(
            (f for f in call.stack[::-1] if not (f in head.helpers or roles.is_utility(f))), None
        )

    own_time = totals(((call.group, owner(call)), count) for call, count in head.calls.items())
    for group in head.stepping_groups or head.by_group:
        in_group = {f: n for (where, f), n in own_time.items() if where == group and f is not None}
        if max(in_group.values(), default=0) >= DEVICE_SHARE * head.thread_time(group):
            function = largest(in_group)
            if function in base.inclusive and not roles.handles_output(function):
                devices.add(function)
    return devices


def _overlap_in(work: SampledWork, devices: set[Frame]) -> Overlap:
    with_device = {call.group for call in work.calls if devices.intersection(call.stack)}
    # A detokenizer has a `step` too, which one side's samples may hit and the other's miss. So a
    # name marks a stepping thread only in a program that has the device, where one is known.
    programs = {group.program for group in with_device}
    named = {group for group in work.stepping_groups if group.program in programs or not programs}
    stepping = with_device | named
    # A device step on a pool's thread is awaited by the event loop of its process.
    awaiting = {group.program for group in with_device if "Thread" in group.thread}

    def depth(call: Call) -> int:
        if call.gpu_busy is not None:
            return 0 if call.gpu_busy else len(call.stack)
        unnamed_stepper = call.on_event_loop and call.group.program in awaiting and not named
        if stepping and call.group not in stepping and not unnamed_stepper:
            return 0
        return next((i + 1 for i, f in enumerate(call.stack) if f in devices), len(call.stack))

    return depth
