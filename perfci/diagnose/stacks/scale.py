"""How many samples head should have for each of base's, had nothing changed.

Profiles differ in length, and launches in the speed of their CPU. Token counts settle the first,
where there are any. For both, most functions do not change, so the median function sets the scale.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from statistics import median_low
from typing import NamedTuple

from perfci.diagnose import roles
from perfci.diagnose.amounts import largest, totals
from perfci.diagnose.frames import Frame, Stack
from perfci.diagnose.stacks.work import Call, SampledWork, ThreadGroup

MIN_PEER_SAMPLES = 20
# A function with fewer samples than this may be missing from the other side by chance.
MIN_NEW_SAMPLES = 8
# Beyond this ratio, a thread's median function has really grown, and not just drifted.
MAX_THREAD_DRIFT = 1.6


class Peer(NamedTuple):
    """A call that both sides make: its own samples, and those of callees too rare to judge."""

    usual_call: Call
    base: float
    head: float


@dataclass(frozen=True)
class Scale:
    overall: float
    from_tokens: bool
    peers: tuple[Peer, ...]

    def of_group(self, group: ThreadGroup) -> float:
        drifted = min(self.beside(group) or self.overall, MAX_THREAD_DRIFT * self.overall)
        return max(self.overall, drifted)

    def beside(self, group: ThreadGroup, function: Frame | None = None) -> float | None:
        """Return a thread's median ratio, leaving out `function` and any call that fills it."""
        peers = [peer for peer in self.peers if peer.usual_call.group == group]
        half = sum(peer.base for peer in peers) / 2
        outside = [peer for peer in peers if function not in peer.usual_call.stack]
        return _median_ratio([peer for peer in outside if peer.base <= half] or outside)


def scale_between(base: SampledWork, head: SampledWork, work_ratio: float | None) -> Scale:
    peers = _peers(base, head)
    if work_ratio:
        return Scale(work_ratio, True, peers)
    # Head is the slower side, so the lowest estimate is the least affected by the slowdown.
    solid = [peer.head / peer.base for peer in peers if min(peer[1:]) >= 2 * MIN_PEER_SAMPLES]
    ratios = [_median_ratio(peers), median_low(solid) if solid else None, _device_ratio(base, head)]
    return Scale(min(filter(None, ratios), default=head.ticks / base.ticks), False, peers)


def _device_ratio(base: SampledWork, head: SampledWork) -> float | None:
    """Work may have left the device step or entered it, so it is counted with and without."""
    ratios = []
    for part in (slice(None), slice(-1, None)):
        before, after = _device_samples(base, part), _device_samples(head, part)
        if min(before, after) < 5 * MIN_PEER_SAMPLES:
            return None
        ratios.append(after / before)
    return max(ratios)


def _device_samples(side: SampledWork, part: slice) -> float:
    return sum(n for call, n in side.calls.items() if any(map(roles.runs_device, call.stack[part])))


def _peers(base: SampledWork, head: SampledWork) -> tuple[Peer, ...]:
    shared = base.inclusive.keys() & head.inclusive.keys()
    common = {f for f in shared if base.inclusive[f] + head.inclusive[f] >= MIN_PEER_SAMPLES}

    def place(side: SampledWork, stack: Stack) -> Stack:
        """Return the innermost common function and its caller, or () in one side's own code."""
        for frame in reversed(stack):
            if frame in common:
                return tuple(each for each in stack if each in common)[-2:]
            if frame not in shared and side.inclusive[frame] >= MIN_NEW_SAMPLES:
                break
        return ()

    in_base = totals((place(base, call.stack), count) for call, count in base.calls.items())
    in_head: defaultdict[Stack, dict[Call, float]] = defaultdict(dict)
    for call, count in head.calls.items():
        in_head[place(head, call.stack)][call] = count
    peers = (
        Peer(largest(calls), in_base[where], sum(calls.values()))
        for where, calls in in_head.items()
        if where and where in in_base
    )
    return tuple(peer for peer in peers if peer.base + peer.head >= MIN_PEER_SAMPLES / 2)


def _median_ratio(peers: Collection[Peer]) -> float | None:
    weighted = sorted((p.head / p.base, math.sqrt(min(p.base, p.head))) for p in peers)
    remaining = sum(weight for _, weight in weighted) / 2
    for ratio, weight in weighted:
        remaining -= weight
        if remaining <= 1e-9:
            return ratio
    return None
