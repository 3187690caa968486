"""Cut a range in three with each round, where one trial tells the two ends' levels apart.

A round launches two commits. Bisection spends one of them on an end whose level is known.
"""

from perfci.investigation.model import Span, short_name
from perfci.investigation.replay import Broken, Replay
from perfci.investigation.signals import Signal
from perfci.metrics import metric_named
from perfci.stats.history.model import STRAY_DEVIATIONS
from perfci.wire.results import Verdict

# The two levels must lie this many standard deviations of one trial apart.
LEAST_SEPARATION = 5


def trisect(replay: Replay, span: Span, signal: Signal, ends: Verdict) -> Span:
    """Narrow the span for as long as the rounds are clear. `ends` compared the ends of `span`."""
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
