"""Fisher's exact test."""

import math


def fisher_p_value(hits: int, trials: int, other_hits: int, other_trials: int) -> float:
    """The chance of at least so many hits in these trials, if the others hit at the same rate."""
    all_hits, all_trials = hits + other_hits, trials + other_trials
    ways = sum(
        math.comb(all_hits, count) * math.comb(all_trials - all_hits, trials - count)
        for count in range(hits, min(trials, all_hits) + 1)
    )
    return ways / math.comb(all_trials, trials)
