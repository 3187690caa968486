"""Causes that stacks miss: the garbage collector's pauses, and memory that keeps growing."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median_low

from perfci.diagnose.amounts import largest
from perfci.diagnose.causes.case import Case
from perfci.diagnose.evidence import Evidence, GcPauses
from perfci.wire.diagnosis import Cause

# Pauses must exceed MIN_PAUSE_RATIO times base's, for equal tokens, by this share of the time.
MIN_PAUSED_SHARE = 0.015
MIN_PAUSE_RATIO = 2.5
# The load is cut into this many parts with equal numbers of requests. The first is warm-up.
STRETCHES = 5
MIN_GROWTH_MIB = 4
MIN_GROWTH_RATIO = 3
# Growth is steady if every rise between stretches is at least this share of the mean rise.
MIN_STEADY_RISE = 0.3


def gc_pauses(case: Case) -> Iterator[Cause]:
    if not (case.base.gc_pauses and case.head.gc_pauses):
        return
    # Ignore the longest pause, since a healthy server also has an occasional full collection.
    head = max(case.head.gc_pauses, key=lambda each: _paused_s(each) - each.longest_s)
    namesakes = [each for each in case.base.gc_pauses if each.program == head.program]
    base = max(namesakes or case.base.gc_pauses, key=_paused_s)
    work_ratio = head.watched_s / base.watched_s
    if case.base.output_tokens and case.head.output_tokens:
        work_ratio = max(work_ratio, case.head.output_tokens / case.base.output_tokens)
    usual_s = MIN_PAUSE_RATIO * work_ratio * (_paused_s(base) - base.longest_s)
    if _paused_s(head) - head.longest_s - usual_s < MIN_PAUSED_SHARE * head.watched_s:
        return
    function = largest(head.paused_s)
    begins_there = head.paused_s[function] > _paused_s(head) / 2
    shares = [f"{_paused_s(side) / side.watched_s:.1%}" for side in (base, head)]
    longest = (f"{1000 * side.longest_s:.1f} ms" for side in (base, head))
    evidence = [case.contrast("Time paused", *shares), case.contrast("Longest pause", *longest)]
    if begins_there:
        evidence.append(f"Most collections begin in {function}.")
    yield Cause(
        kind="gc-pauses",
        headline="garbage collection pauses the server",
        summary=f"Python's garbage collector holds {head.program} for {shares[1]} of the time.",
        function=function if begins_there else None,
        evidence=tuple(evidence),
        advice="Call gc.freeze() after start-up, make fewer objects that outlive a step, and look "
        "for a gc.collect() or a lowered gc.set_threshold().",
    )


def _paused_s(pauses: GcPauses) -> float:
    return sum(pauses.paused_s.values())


def memory_growth(case: Case) -> Iterator[Cause]:
    base, head = _memory_by_stretch(case.base), _memory_by_stretch(case.head)
    if not (base and head):
        return
    rises = [after - before for before, after in pairwise(head)]
    is_steady = min(rises) >= MIN_STEADY_RISE * sum(rises) / len(rises)
    base_kib, head_kib = _kib_per_request(case.base, base), _kib_per_request(case.head, head)
    if is_steady and sum(rises) >= MIN_GROWTH_MIB and head_kib >= MIN_GROWTH_RATIO * base_kib:
        rates = (f"{kib:,.0f} KiB" for kib in (max(0, base_kib), head_kib))
        yield Cause(
            kind="memory-growth",
            headline="memory grows with every request",
            summary=f"The server's memory rises by {head_kib:,.0f} KiB with each request served.",
            evidence=(
                case.contrast("Growth for each request", *rates),
                f"It rose steadily from {head[0]:,.0f} to {head[-1]:,.0f} MiB under load.",
            ),
            advice="Look for a list, dictionary or cache that keeps finished requests. "
            "tracemalloc or memray shows where they are allocated.",
        )


def _memory_by_stretch(side: Evidence) -> list[float]:
    """Return the median MiB of each stretch but the first, or [] if too few have a reading."""
    ends_s = sorted(each.ended_s for each in side.requests)
    if len(ends_s) < STRETCHES:
        return []
    stretches: list[list[float]] = [[] for _ in range(STRETCHES)]
    for at_s, mib in side.memory_mib:
        served = bisect_left(ends_s, at_s)
        stretches[min(STRETCHES - 1, served * STRETCHES // len(ends_s))].append(mib)
    # Requests that end together leave a stretch with no time in it.
    medians = [median_low(readings) for readings in stretches[1:] if readings]
    return medians if len(medians) > 2 else []


def _kib_per_request(side: Evidence, medians: Sequence[float]) -> float:
    requests = len(side.requests) * (STRETCHES - 2) / STRETCHES
    return 1024 * (medians[-1] - medians[0]) / requests
