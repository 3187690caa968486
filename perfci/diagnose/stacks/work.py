"""Reduce two profiles to the work in them: no idle threads, and functions named alike."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from perfci.diagnose import roles
from perfci.diagnose.amounts import totals
from perfci.diagnose.frames import SIMULATED_DEVICE, Frame, Stack, is_runtime
from perfci.diagnose.stacks.idle import ThreadGroup, samples_per_thread, sleeps_in
from perfci.diagnose.stacks.profile import Profile, StackSample


class Call(NamedTuple):
    """A stack, with its thread group and the state in which it was sampled."""

    group: ThreadGroup
    # The runtime's frames are left out, since their time counts as their caller's.
    stack: Stack
    # The runtime's frames under the innermost function.
    tail: Stack
    on_event_loop: bool
    waiting: bool
    gpu_busy: bool | None


@dataclass(frozen=True)
class SampledWork:
    calls: Mapping[Call, float]
    # This is how many samples a thread would have if it were in every one.
    ticks: float
    sample_s: float
    # Functions that fill their thread without using the CPU. They may only be waiting for others.
    suspected_waits: frozenset[Frame] = frozenset()

    @cached_property
    def inclusive(self) -> dict[Frame, float]:
        return inclusive_time(self.calls)

    @cached_property
    def edges(self) -> dict[tuple[Frame, Frame], float]:
        """Sum the time for each pair of caller and callee."""
        return totals((edge, n) for call, n in self.calls.items() for edge in pairwise(call.stack))

    @cached_property
    def helpers(self) -> set[Frame]:
        """Find the functions that have several callers, each with a fair share of their time."""
        edges = self.edges.items()
        callers = Counter(f for (_, f), n in edges if n >= max(10, 0.1 * self.inclusive[f]))
        return {frame for frame, count in callers.items() if count > 1}

    @cached_property
    def by_group(self) -> dict[ThreadGroup, float]:
        return totals((call.group, count) for call, count in self.calls.items())

    @cached_property
    def stepping_groups(self) -> set[ThreadGroup]:
        return {call.group for call in self.calls if any(map(roles.steps, call.stack))}

    def thread_time(self, group: ThreadGroup) -> float:
        return max(self.ticks, self.by_group.get(group, 0))

    def under(self, frame: Frame) -> dict[Call, float]:
        return {call: count for call, count in self.calls.items() if frame in call.stack}


def inclusive_time(calls: Mapping[Call, float]) -> dict[Frame, float]:
    """Sum each function's time with that of its callees, counting recursion once."""
    return totals((frame, n) for call, n in calls.items() for frame in dict.fromkeys(call.stack))


def work_in(
    base: Profile, head: Profile, touched: Callable[[Frame], bool]
) -> tuple[SampledWork, SampledWork]:
    names = _common_names(base, head)
    calls = [{sample: _call(sample, names) for sample in side.counts} for side in (base, head)]
    places = [{sample: (c.group, c.stack) for sample, c in side.items()} for side in calls]
    functions = [{frame for call in side.values() for frame in call.stack} for side in calls]
    sleeps = sleeps_in(base, places[0], functions[1]), sleeps_in(head, places[1], functions[0])
    # A thread that sleeps on one side only is an engine whose device step fills it.
    idle_on_both = {
        stack for stack in sleeps[0].always & sleeps[1].always if not any(map(touched, stack))
    }

    def work(side: int, profile: Profile) -> SampledWork:
        def is_idle(call: Call) -> bool:
            return (
                call.stack in idle_on_both
                or (call.group, call.stack[-1]) in sleeps[side].in_own_threads
                or _waits_for_work(call, functions[1 - side])
            )

        kept = {
            sample: call
            for sample, call in calls[side].items()
            if _holds_up_requests(call) or not is_idle(call)
        }
        counts = totals((call, profile.counts[sample]) for sample, call in kept.items())
        ticks = samples_per_thread(profile, {sample.thread for sample in kept})
        return SampledWork(counts, ticks, profile.sample_s, sleeps[side].mostly)

    return work(0, base), work(1, head)


def _common_names(base: Profile, head: Profile) -> dict[Frame, Frame]:
    """Give each function one name, wherever it was installed and even if it changed files."""
    sides = [{frame for sample in side.counts for frame in sample.stack} for side in (base, head)]
    shortest: dict[tuple[str, str, bool], Frame] = {}
    names = {}
    for frame in sorted(sides[0] | sides[1], key=lambda frame: (len(frame.file), frame)):
        names[frame] = shortest.setdefault((frame.name, frame.basename, is_runtime(frame)), frame)
    in_base, in_head = ({names[frame] for frame in side} for side in sides)
    arrived = {frame.name: frame for frame in sorted(in_head - in_base) if "_" in frame.name[1:-1]}
    uses = Counter(frame.name for frame in in_base | in_head)
    for frame in sides[0]:
        if frame.name in arrived and uses[frame.name] == 2 and names[frame] not in in_head:
            names[frame] = arrived[frame.name]
    return names | {
        frame: SIMULATED_DEVICE for frame in names if SIMULATED_DEVICE.file in frame.file
    }


def _call(sample: StackSample, names: Mapping[Frame, Frame]) -> Call:
    forks = (index for index, frame in enumerate(sample.stack) if roles.starts_process(frame))
    frames = [names[frame] for frame in sample.stack[max(forks, default=0) :]]
    while frames[-2:] == [SIMULATED_DEVICE, SIMULATED_DEVICE]:
        frames.pop()
    own = [
        index
        for index, frame in enumerate(frames)
        if not (is_runtime(frame) or roles.runs_event_loop(frame))
    ] or [len(frames) - 1]
    stack = tuple(frames[index] for index in own)
    thread = sample.thread
    # Ray runs an actor's coroutines on uvloop, which leaves no frame of its own.
    on_ray_loop = thread.name.startswith("AsyncIO Thread")
    has_loop = on_ray_loop or any(map(roles.runs_event_loop, frames[: own[-1]]))
    name = re.sub(r"[-_ ]?\d+", "", thread.name)
    if name in ("", "Thread", "Dummy"):
        name = "main thread" if frames[0].name == "<module>" else f"{stack[0].name} thread"
    return Call(
        group=ThreadGroup(thread.program, name),
        stack=stack,
        tail=tuple(frames[own[-1] + 1 :]),
        on_event_loop=has_loop and not is_runtime(stack[-1]),
        waiting=roles.waits(frames[-1]),
        gpu_busy=sample.gpu_busy,
    )


def _holds_up_requests(call: Call) -> bool:
    return call.on_event_loop or any(map(roles.steps, call.stack))


def _waits_for_work(call: Call, other_side: set[Frame]) -> bool:
    """Treat a wait as idle time, unless it was newly added to code that both sides run."""
    own = [frame for frame in call.stack if not roles.is_utility(frame)]
    added = bool(own) and own[0] in other_side and any(frame not in other_side for frame in own)
    return call.waiting and not added
