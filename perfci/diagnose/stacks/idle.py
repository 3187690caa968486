"""Find threads that only wait although no frame says so, as with `time.sleep`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from perfci.diagnose import roles
from perfci.diagnose.amounts import largest, totals
from perfci.diagnose.frames import Frame, Stack
from perfci.diagnose.stacks.profile import Profile, StackSample, Thread

# Shares of a thread's samples in one function.
MOSTLY = 0.5
ALWAYS = 0.97


class ThreadGroup(NamedTuple):
    """Threads that do the same job: a pool, or one thread in each of several instances."""

    program: str
    thread: str

    def __str__(self) -> str:
        thread = self.thread if "thread" in self.thread.lower() else f"{self.thread} thread"
        return f"{thread} of {self.program}" if self.program else thread


class Sleeps(NamedTuple):
    """Where threads seem to sleep for most of their time."""

    # These are in threads that the other side lacks.
    in_own_threads: set[tuple[ThreadGroup, Frame]]
    # These two are in code that both sides run.
    mostly: frozenset[Frame]
    always: set[Stack]


def samples_per_thread(profile: Profile, working: set[Thread]) -> float:
    if profile.ticks:
        return profile.ticks
    threads = totals((_thread_of(sample), count) for sample, count in profile.counts.items())
    single = [count for (_, merged), count in threads.items() if not merged]
    longest = max(single if single and includes_idle(profile) else threads.values())
    busiest = max((n for (thread, _), n in threads.items() if thread in working), default=longest)
    return min(longest, busiest)


def sleeps_in(
    profile: Profile,
    places: Mapping[StackSample, tuple[ThreadGroup, Stack]],
    other_side: set[Frame],
) -> Sleeps:
    groups: defaultdict[ThreadGroup, dict[StackSample, float]] = defaultdict(dict)
    for sample, count in profile.counts.items():
        if sample.gpu_busy is None:
            groups[places[sample][0]][sample] = count
    with_idle = includes_idle(profile)
    in_own_threads, always, mostly = set(), set(), set()
    for group, counts in groups.items():
        innermost = largest(totals((places[sample][1][-1], n) for sample, n in counts.items()))
        there = {sample: n for sample, n in counts.items() if places[sample][1][-1] == innermost}
        share = sum(there.values()) / sum(counts.values())
        stack = places[largest(there)][1]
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
