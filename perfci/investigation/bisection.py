"""Narrow a range with short runs. The answer is a suspect, which a full run must confirm."""

import math
from itertools import pairwise
from statistics import median

from perfci.analysis.history import WORTH_A_LOOK
from perfci.investigation.model import Span, short_name
from perfci.investigation.replay import Broken, Replay, Stuck
from perfci.investigation.signals import Signal
from perfci.metrics import metric_named
from perfci.stats.history.model import STRAY_DEVIATIONS
from perfci.wire.results import Verdict

# A short run is about long enough to put half of the change this many standard errors from none.
SEPARATION = 2.2
MAX_LOOKS = 4
# A look is clear when it finds at most this share of the change, or all but this share.
CLEAR_SHARE = 0.3
# Inside a stretch whose ends do not run, this many commits are tried in all.
MAX_BROKEN_TRIED = 12
# To cut a range in three, its ends must lie this many standard deviations of one trial apart.
LEAST_SEPARATION = 5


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


def trisect(replay: Replay, span: Span, signal: Signal, ends: Verdict) -> Span:
    """Cut the span in three with each round, while one trial tells its ends' levels apart.

    A round launches two commits, and bisection spends one of them on an end whose level is known.
    `ends` compared the ends of `span`.
    """
    # A worker keeps base's counts, so a step of bisection launches only one commit.
    if metric_named(signal.metric).is_counted:
        return span
    levels, noise = signal.levels(replay, ends), replay.noise_pct(signal.metric)
    if levels is None or not noise or levels[1] - levels[0] < LEAST_SEPARATION * noise:
        return span
    # One launch cannot clear a commit that slows only some of them.
    if signal.metric in ends.slow_launches:
        return span
    low, high = span
    while high - low >= 3:
        first, second = low + round((high - low) / 3), low + round(2 * (high - low) / 3)
        base, head = replay.commits[first], replay.commits[second]
        at = f"at {short_name(base)} and {short_name(head)}"
        purpose = f"Searching {high - low} {replay.noun}s {at}."
        try:
            run = replay.compare(base, head, purpose, watch=[signal.metric], max_rounds=1)
        except Broken:
            break
        seen = signal.levels(replay, run.verdict) or ()
        match [_has_changed(each, levels, noise) for each in seen]:
            case [True, True]:
                high = first
            case [False, True]:
                low, high = first, second
            case [False, False]:
                low = second
            case _:
                # Drift, a second step or an outlier made this unclear. Bisection copes with those.
                break
    return low, high


def _has_changed(seen: float, levels: tuple[float, float], noise: float) -> bool | None:
    """Tell whether a trial is at the second level. Return None if it is at neither."""
    if min(abs(seen - level) for level in levels) > STRAY_DEVIATIONS * noise:
        return None
    return seen > sum(levels) / 2
