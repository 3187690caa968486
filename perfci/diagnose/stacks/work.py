"""Reduce two profiles to the work in them: no idle threads, and functions named alike."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from perfci.diagnose import roles
from perfci.diagnose.amounts import largest, totals
from perfci.diagnose.frames import SIMULATED_DEVICE, Frame, Stack, is_runtime
from perfci.diagnose.stacks.profile import Profile, StackSample, Thread

# A thread is mostly, or always, in a function that holds this share of its samples.
MOSTLY = 0.5
ALWAYS = 0.97


class ThreadGroup(NamedTuple):
    """Threads that do the same job: a pool, or one thread in each of several instances."""

    program: str
    thread: str

    def __str__(self) -> str:
        thread = self.thread if "thread" in self.thread.lower() else f"{self.thread} thread"
        return f"{thread} of {self.program}" if self.program else thread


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
    functions = [{frame for call in side.values() for frame in call.stack} for side in calls]
    sleeps = _sleeps_in(base, calls[0], functions[1]), _sleeps_in(head, calls[1], functions[0])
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
        ticks = _samples_per_thread(profile, {sample.thread for sample in kept})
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


class Sleeps(NamedTuple):
    """Where threads seem to sleep although no frame says so, as with `time.sleep`."""

    # These are in threads that the other side lacks.
    in_own_threads: set[tuple[ThreadGroup, Frame]]
    # These two are in code that both sides run.
    mostly: frozenset[Frame]
    always: set[Stack]


def _samples_per_thread(profile: Profile, working: set[Thread]) -> float:
    if profile.ticks:
        return profile.ticks
    threads = totals((_thread_of(sample), count) for sample, count in profile.counts.items())
    single = [count for (_, merged), count in threads.items() if not merged]
    longest = max(single if single and includes_idle(profile) else threads.values())
    busiest = max((n for (thread, _), n in threads.items() if thread in working), default=longest)
    return min(longest, busiest)


def _sleeps_in(
    profile: Profile, calls: Mapping[StackSample, Call], other_side: set[Frame]
) -> Sleeps:
    groups: defaultdict[ThreadGroup, dict[StackSample, float]] = defaultdict(dict)
    for sample, count in profile.counts.items():
        if sample.gpu_busy is None:
            groups[calls[sample].group][sample] = count
    with_idle = includes_idle(profile)
    in_own_threads, always, mostly = set(), set(), set()
    for group, counts in groups.items():
        innermost = largest(totals((calls[sample].stack[-1], n) for sample, n in counts.items()))
        there = {sample: n for sample, n in counts.items() if calls[sample].stack[-1] == innermost}
        share = sum(there.values()) / sum(counts.values())
        stack = calls[largest(there)].stack
        if share < MOSTLY or not _looks_asleep(there, stack, share, with_idle):
            continue
        serves = any(map(roles.serves_request, largest(there).stack))
        if stack[0] not in other_side and not serves:
            in_own_threads.add((group, innermost))
        elif all(frame in other_side for frame in stack):
            mostly.add(innermost)
            if share >= ALWAYS and not serves:
                always.add(stack)
    return Sleeps(in_own_threads, frozenset(mostly), always)


def _looks_asleep(
    counts: Mapping[StackSample, float], stack: Stack, share: float, with_idle: bool
) -> bool:
    usage = [sample.thread.cpu_pct for sample in counts if sample.thread.cpu_pct is not None]
    if usage:
        # A thread that spins shares the interpreter lock, and so may get well under a whole core.
        return max(usage) / 100 < share / 5
    if share < ALWAYS and roles.is_library(stack[-1]):
        return False
    lines = totals(((sample.stack[-1], sample.line), n) for sample, n in counts.items())
    on_one_line = max(lines.values()) >= 0.9 * sum(lines.values())
    return on_one_line and (with_idle or any(map(roles.is_housekeeping, stack)))


def includes_idle(profile: Profile) -> bool:
    """Guess whether py-spy ran with --idle: some thread only waits, or two are equally long."""
    samples = [(_thread_of(sample), sample.stack[-1], n) for sample, n in profile.counts.items()]
    threads = totals((thread, count) for thread, _, count in samples)
    waiting = totals((thread, count) for thread, frame, count in samples if roles.waits(frame))
    lengths = sorted(threads.values())
    return any(n >= max(MOSTLY * threads[t], 0.02 * lengths[-1]) for t, n in waiting.items()) or (
        len(lengths) > 1 and lengths[-2] >= ALWAYS * lengths[-1]
    )


def _thread_of(sample: StackSample) -> tuple[Thread, bool]:
    """Without --threads, all the threads that a process spawned are merged into one."""
    return sample.thread, not sample.thread.id and sample.stack[0].basename == "threading.py"
