"""Halve a range with short runs. The answer is a suspect: a full compare run has the last word."""

import math
from itertools import pairwise
from statistics import median

from perfci.analysis.history import WORTH_A_LOOK
from perfci.investigation.model import Span, short_name
from perfci.investigation.replay import Broken, Replay, Stuck
from perfci.investigation.signals import Signal

# A short run is about long enough to put half of the change this many standard errors from none.
SEPARATION = 2.2
MAX_LOOKS = 4
# A look is clear when it finds at most this share of the change, or all but this share.
CLEAR_SHARE = 0.3
# Inside a stretch whose ends do not run, this many commits are tried in all.
MAX_BROKEN_TRIED = 12


def narrow(replay: Replay, span: Span, signal: Signal, size: float) -> Span | None:
    """Follow the larger part of a change until no commit that runs lies inside the span.

    Return None when the change is spread so thin that neither half holds enough to matter.
    """
    low, high = span
    min_effect = signal.min_effect(replay, size)
    while (middle := _next_to_try(replay, low, high)) is not None:
        try:
            before, error = _share_before(replay, (low, middle), signal, size, high - low)
        except Broken as broken:
            if broken.commit != replay.commits[middle]:
                raise Stuck(str(broken)) from broken
            continue
        after = size - before
        low, high = (low, middle) if before >= after else (middle, high)
        if min(abs(before), abs(after)) > 2.5 * error:
            size = max(before, after)
            if size < WORTH_A_LOOK * min_effect and high - low > 1:
                return None
    return low, high


def _rounds_to_see(replay: Replay, signal: Signal, size: float) -> int:
    wanted = (2 * SEPARATION * signal.round_noise(replay, size) / max(size, 1e-9)) ** 2
    # Rounded down, since a doubtful look is repeated anyway.
    return max(1, min(math.floor(wanted), replay.scenario.max_rounds))


def nearest_that_runs(replay: Replay, broken: int, other: int) -> int:
    """Return the first commit that runs, going from `broken` towards `other`."""
    while abs(other - broken) > 1:
        middle = (broken + other) // 2
        commit = replay.commits[middle]
        try:
            replay.compare(
                commit, commit, f"Trying whether {short_name(commit)} runs.", max_rounds=1
            )
            other = middle
        except Broken:
            broken = middle
    return other


def _share_before(
    replay: Replay, span: Span, signal: Signal, size: float, suspects: int
) -> tuple[float, float]:
    """Return how much of the change lies within the span, and the standard error of that."""
    base, head = (replay.commits[end] for end in span)
    purpose = f"Bisecting {suspects} {replay.noun}s at {short_name(head)}."
    rounds = _rounds_to_see(replay, signal, size)
    error = signal.round_noise(replay, size) / math.sqrt(rounds)
    looks: list[float] = []
    while True:
        look = replay.compare(base, head, purpose, watch=[signal.metric], max_rounds=rounds)
        looks.append(signal.size(look.verdict))
        # A look far outside the change holds an outlier, unless every look says the same.
        within = [seen for seen in looks if abs(seen - size / 2) <= size / 2 + 3 * error]
        seen = median(within or looks)
        is_clear = within and min(seen, size - seen) <= CLEAR_SHARE * size
        agree = max(within or looks) - min(within or looks) <= 4 * error
        if (is_clear and agree) or len(looks) == MAX_LOOKS:
            return seen, error / math.sqrt(len(within or looks)) if agree else math.inf


def _next_to_try(replay: Replay, low: int, high: int) -> int | None:
    """Return the middle. Commits break in stretches, so first halve the gaps beside broken ones."""
    broken = [at for at in range(low + 1, high) if replay.commits[at] in replay.broken]
    gaps = list(pairwise([low, *broken, high]))
    inner = gaps[1:-1] if len(broken) < MAX_BROKEN_TRIED else []
    for choice in ([gaps[0], gaps[-1]], inner):
        start, end = max(choice, key=lambda gap: gap[1] - gap[0], default=(0, 0))
        if end - start > 1:
            return (start + end) // 2
    return None
