"""When the GPU was idle, and what the CPU ran meanwhile."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from perfci.diagnose import roles
from perfci.diagnose.frames import Frame, Stack, is_runtime
from perfci.diagnose.stacks.profile import Profile, StackSample, Thread
from perfci.diagnose.traces.reading import Timeline, Times, Trace
from perfci.diagnose.traces.steps import TracedSteps, batch_of
from perfci.wire.diagnosis import Gap

GAPS_SHOWN = 5
GAP_FRAMES_SHOWN = 6
# A trace is exact but still varies by run, so it is judged as a profile of this many samples.
SAMPLES_PER_TRACE = 2000
MAX_DEPTH = 256
MAX_CALL_PATHS = 200_000
MAX_STACKS_KEPT = 10_000
BATCH = 2**16


def busy_us(trace: Trace) -> float:
    return float((trace.busy_ends_us - trace.busy_starts_us).sum())


def idle_pct(trace: Trace) -> float | None:
    if not len(trace.busy_starts_us):
        return None
    span_us = float(trace.busy_ends_us[-1] - trace.busy_starts_us[0])
    return round(100 * (1 - busy_us(trace) / span_us), 4) if span_us else 0.0


def longest_gaps(trace: Trace) -> tuple[Gap, ...]:
    starts, ends = trace.busy_ends_us[:-1], trace.busy_starts_us[1:]
    timelines = _driving_timelines(trace)
    return tuple(
        Gap(
            start_ms=round(float(starts[index] - trace.busy_starts_us[0]) / 1000, 3),
            length_ms=round(float(ends[index] - starts[index]) / 1000, 3),
            stack=_ran_during(trace, timelines, starts[index], ends[index]),
        )
        for index in np.argsort(starts - ends, kind="stable")[:GAPS_SHOWN]
    )


def profile_of(trace: Trace, engine_steps: TracedSteps) -> Profile:
    """Sum each stack's time. If the trace has a GPU, split it by whether the GPU was busy."""
    has_gpu = len(trace.busy_starts_us) > 0
    timelines = _driving_timelines(trace) if has_gpu else trace.timelines
    first, last = _span_us(trace, timelines, engine_steps)
    sample_us = max(1e-3, float(last - first) / SAMPLES_PER_TRACE)
    busy_so_far = np.r_[0, np.cumsum(trace.busy_ends_us - trace.busy_starts_us)]

    def busy_until(times: Times) -> Times:
        if not has_gpu:
            return np.zeros(len(times))
        begun = np.searchsorted(trace.busy_starts_us, times, side="right")
        still_to_run = np.maximum(0, trace.busy_ends_us[begun - 1] - times)
        return np.where(begun > 0, busy_so_far[begun] - still_to_run, 0)

    # A step's mark holds its batch, and would otherwise be a new function at every step.
    frames = [Frame("step") if batch_of(frame.name) else frame for frame in trace.frames]
    counts: defaultdict[StackSample, float] = defaultdict(float)
    for timeline in timelines:
        starts, ends = (np.clip(t, first, last) for t in (timeline.starts_us, timeline.ends_us))
        busy = busy_until(ends) - busy_until(starts)
        parts = {True: busy, False: ends - starts - busy} if has_gpu else {None: ends - starts}
        paths, steps = _call_paths(timeline)
        most_stacks = MAX_STACKS_KEPT // len(timelines)
        for gpu_busy, lengths_us in parts.items():
            for stack, own_us in _own_times(frames, paths, steps, lengths_us, most_stacks):
                sample = StackSample(Thread(id=timeline.id), stack, 0, gpu_busy)
                counts[sample] += own_us / sample_us
    return Profile(dict(counts), sample_us / 1e6, SAMPLES_PER_TRACE)


def _span_us(
    trace: Trace, timelines: tuple[Timeline, ...], steps: TracedSteps
) -> tuple[float, float]:
    """Return the span of the GPU's work, extended back to the host's work on the first step."""
    host_first = min((timeline.starts_us[0] for timeline in timelines), default=np.inf)
    host_last = max((timeline.ends_us.max() for timeline in timelines), default=-np.inf)
    if not len(trace.busy_starts_us):
        return host_first, host_last
    first, last = trace.busy_starts_us[0], trace.busy_ends_us[-1]
    if steps.batches:
        return min(first, steps.starts_us[0]), last
    host_ran_ahead = host_last - first < first - host_first
    return min(first, host_first) if host_ran_ahead else first, last


def _driving_timelines(trace: Trace) -> tuple[Timeline, ...]:
    """Return the threads that the GPU can be waiting for."""
    stepping = np.array([roles.steps(frame) for frame in trace.frames])
    driving = (t for t in trace.timelines if t.launches_gpu_work or stepping[t.frames].any())
    return tuple(driving) or trace.timelines


def _ran_during(
    trace: Trace, timelines: tuple[Timeline, ...], start_us: float, end_us: float
) -> tuple[str, ...]:
    candidates = []
    for timeline in timelines:
        overlaps = np.minimum(timeline.ends_us, end_us) - np.maximum(timeline.starts_us, start_us)
        if (longest := overlaps.max()) > 0:
            covering = np.flatnonzero(overlaps >= min(longest, 0.5001 * (end_us - start_us)))
            stack = [trace.frames[index] for index in timeline.frames[covering[:MAX_DEPTH]]]
            names = tuple(frame.name for frame in stack if not is_runtime(frame))
            candidates.append((not roles.waits(stack[-1]), longest, names or (stack[-1].name,)))
    return max(candidates)[2][-GAP_FRAMES_SHOWN:] if candidates else ()


def _call_paths(timeline: Timeline) -> tuple[NDArray[np.int64], list[tuple[int, int]]]:
    """Number each event by its call path. Path N extends path steps[N][0] by frame steps[N][1]."""
    numbers = {(0, 0): 0}
    paths = np.zeros(len(timeline.frames), dtype=np.int64)
    open_events: list[tuple[float, int]] = []
    for at in range(0, len(paths), BATCH):
        batch = slice(at, at + BATCH)
        # An event belongs to the one around its middle, since rounding blurs the edges.
        middles = (timeline.starts_us[batch] + timeline.ends_us[batch]) / 2
        columns = (middles, timeline.ends_us[batch], timeline.frames[batch])
        found = []
        for middle, end, frame in zip(*(column.tolist() for column in columns), strict=True):
            while open_events and open_events[-1][0] <= middle:
                open_events.pop()
            step = (open_events[-1][1] if open_events else 0, frame)
            if len(open_events) >= MAX_DEPTH:
                path = 0
            elif len(numbers) < MAX_CALL_PATHS:
                path = numbers.setdefault(step, len(numbers))
            else:
                path = numbers.get(step, 0)
            found.append(path)
            # Past a limit, an event's time stays with its caller.
            if path:
                open_events.append((end, path))
        paths[batch] = found
    return paths, list(numbers)


def _own_times(
    frames: list[Frame],
    paths: NDArray[np.int64],
    steps: list[tuple[int, int]],
    lengths_us: Times,
    most: int,
) -> Iterator[tuple[Stack, float]]:
    inclusive = np.bincount(paths, lengths_us, len(steps))
    inclusive[0] = 0
    own = inclusive - np.bincount([parent for parent, _ in steps], inclusive, len(steps))
    for path in np.argsort(-own)[:most].tolist():
        if (own_us := float(own[path])) > 1e-3:
            stack = []
            while path:
                path, frame = steps[path]
                stack.append(frames[frame])
            yield tuple(reversed(stack)), own_us
