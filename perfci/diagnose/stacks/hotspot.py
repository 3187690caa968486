"""The one function that holds the time added to a profile with no idle threads in it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from perfci.diagnose.amounts import largest, totals, z_score
from perfci.diagnose.frames import Frame, Stack

# A hotspot must take this many times base's time, after allowing for a slower CPU.
MIN_RATIO = 2
MAX_DRIFT = 2
MIN_Z_SCORE = 3.5
# Functions whose scores are this close explain the same time.
TIE = 0.85
# A library function is named only if no other function reaches this share of its score.
CALLER_SHARE = 0.4


class Hotspot(NamedTuple):
    function: Frame
    # Head's usual stack, which passes through the function.
    stack: Stack
    # In head's samples.
    base: float
    head: float


def hotspot(
    base: Mapping[Stack, float],
    head: Mapping[Stack, float],
    ratio: float,
    is_library: Callable[[Frame], bool],
) -> Hotspot | None:
    """`ratio` turns base's samples into head's. Functions are matched by name alone."""
    before, now = (
        totals((name, n) for stack, n in side.items() for name in {frame.name for frame in stack})
        for side in (base, head)
    )
    added = {name: count - ratio * before.get(name, 0) for name, count in now.items()}
    frames = {frame.name: frame for stack in head for frame in stack}
    # The score is highest for the function with most of the added time and least other time.
    scores = {name: amount**2 / now[name] for name, amount in added.items() if amount > 0}
    if not scores:
        return None
    best = max(scores.values())
    own = {name: score for name, score in scores.items() if not is_library(frames[name])}
    if own and max(own.values()) >= CALLER_SHARE * best:
        scores = own
    top = largest(scores)
    stack = largest({stack: n for stack, n in head.items() if frames[top] in stack})
    function = [f for f in stack if scores.get(f.name, 0) >= TIE * scores[top]][-1]

    in_base, in_head = before.get(function.name, 0), now[function.name]
    rest_of_base, rest_of_head = sum(base.values()) - in_base, sum(head.values()) - in_head
    drift = min(MAX_DRIFT, max(1, rest_of_head / max(1, ratio * rest_of_base)))
    if z_score(in_base, in_head, MIN_RATIO * drift * ratio) < MIN_Z_SCORE:
        return None
    return Hotspot(function, stack, ratio * in_base, in_head)
