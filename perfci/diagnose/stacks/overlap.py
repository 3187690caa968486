"""Which function is the device step, and which calls run alongside it."""

from collections.abc import Callable

from perfci.diagnose import roles
from perfci.diagnose.amounts import largest, totals
from perfci.diagnose.frames import Frame
from perfci.diagnose.stacks.findings import ProfilePair
from perfci.diagnose.stacks.work import Call, SampledWork

# If no name identifies the device step, it is a thread's largest function above this share.
DEVICE_SHARE = 0.25
# A name is not trusted to identify the device step if its function is below this share.
MINOR_SHARE = 0.05

# The depth from which a call's functions overlap the device step.
Overlap = Callable[[Call], int]


def device_test(sides: ProfilePair) -> Callable[[Frame], bool]:
    base, head = sides.base, sides.head
    devices = set(filter(roles.runs_device, [*base.inclusive, *head.inclusive]))
    gone = {frame for frame in devices if frame not in head.inclusive}
    # What took the place of a device step is that step under a new name.
    former_callers = {caller for caller, callee in base.edges if callee in gone}
    devices |= {
        f for caller, f in head.edges if caller in former_callers and f not in base.inclusive
    }
    if any(base.inclusive.get(frame, 0) >= MINOR_SHARE * base.ticks for frame in devices):
        return devices.__contains__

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
    return devices.__contains__


def overlap_in(work: SampledWork, is_device: Callable[[Frame], bool]) -> Overlap:
    with_device = {call.group for call in work.calls if any(map(is_device, call.stack))}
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
        return next((i + 1 for i, f in enumerate(call.stack) if is_device(f)), len(call.stack))

    return depth
