"""Two sides' work, side by side, and the differences found between them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from perfci.diagnose import roles
from perfci.diagnose.amounts import largest, totals
from perfci.diagnose.frames import Frame, Stack
from perfci.diagnose.stacks.scale import Scale
from perfci.diagnose.stacks.work import Call, SampledWork, ThreadGroup
from perfci.wire.diagnosis import StackDifference

CALLERS_SHOWN = 4


@dataclass(frozen=True)
class ProfilePair:
    base: SampledWork
    head: SampledWork
    scale: Scale
    tokens: tuple[int, int] | None
    touched: Callable[[Frame], bool]

    def ending(self, stack: Stack) -> Stack:
        """Return the stack's two innermost functions among those that both sides have."""
        base, head = self.base.inclusive, self.head.inclusive
        return tuple(frame for frame in stack if frame in base and frame in head)[-2:]


@dataclass(frozen=True)
class StackFinding:
    function: Frame
    difference: StackDifference
    # Head's calls that hold the added or moved time, with how much of it each holds.
    calls: Mapping[Call, float]
    # Its share of a thread's time, discounted if requests need not wait for that thread.
    weight: float
    # What a moved function used to run alongside, in words.
    overlapped: str = ""

    @property
    def program(self) -> str:
        return thread_group_of(self.calls).program

    @property
    def in_step(self) -> bool:
        return self.mostly(lambda call: any(map(roles.steps, call.stack)))

    def mostly(self, holds: Callable[[Call], bool]) -> bool:
        matching = sum(count for call, count in self.calls.items() if holds(call))
        return 2 * matching > sum(self.calls.values())

    def callees(self, call: Call) -> Stack:
        return call.stack[call.stack.index(self.function) :] + call.tail

    def callers(self, call: Call) -> Stack:
        return call.stack[: call.stack.index(self.function)]


def thread_group_of(calls: Mapping[Call, float]) -> ThreadGroup:
    return largest(totals((call.group, count) for call, count in calls.items()))


def callers_of(function: Frame, calls: Mapping[Call, float]) -> tuple[str, ...]:
    paths = totals((call.stack[: call.stack.index(function)], n) for call, n in calls.items())
    return tuple(frame.name for frame in largest(paths)[-CALLERS_SHOWN:]) if paths else ()


def difference_of(
    sides: ProfilePair,
    function: Frame,
    change: Literal["new", "grew", "moved"],
    calls: tuple[Mapping[Call, float], Mapping[Call, float]],
    ratio: float,
    clear: bool,
) -> StackDifference:
    """`calls` are the function's on each side; `ratio` turns base's samples into head's."""
    group = thread_group_of(calls[1])
    base, head = (sum(side.values()) for side in calls)
    base_ms = head_ms = None
    if sides.tokens:
        base_ms = round(1000 * base * sides.base.sample_s / sides.tokens[0], 5)
        head_ms = round(1000 * head * sides.head.sample_s / sides.tokens[1], 5)
    return StackDifference(
        change=change,
        function=function.name,
        file=function.file,
        thread=str(group),
        base_pct=round(100 * base * ratio / sides.head.thread_time(group), 2),
        head_pct=round(100 * head / sides.head.thread_time(group), 2),
        base_ms_per_token=base_ms,
        head_ms_per_token=head_ms,
        base_callers=callers_of(function, calls[0]),
        head_callers=callers_of(function, calls[1]),
        touched=sides.touched(function),
        clear=clear,
    )
