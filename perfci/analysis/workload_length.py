"""How many requests a trial should send, from the requests of a calibration's trials.

A longer window averages out the noise within a launch, but not that between launches, and each
round pays for its launches anew. The cheapest comparison lies between the two.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfci.stats.changes import expected_rounds
from perfci.stats.outliers import inlier_rounds
from perfci.suite.model import Scenario
from perfci.suite.workload import DEFAULT_CONCURRENCY, Workload
from perfci.wire.base import Value

# One row for each request, in the order sent, as a trial's samples.npz holds them.
Requests = Mapping[str, NDArray[Any]]

_SHARES = (1 / 16, 1 / 8, 1 / 6, 1 / 4, 1 / 3, 1 / 2, 3 / 4, 1, 1.5, 2, 3, 4)
_FEWEST_REQUESTS = 16
# With fewer requests for each stream, the load would be little but its ramp up and down.
_FEWEST_PER_STREAM = 2


class Length(Value):
    requests: int
    trial_s: float
    # These two are what a comparison with no change takes.
    rounds: int
    comparison_minutes: float


class LengthAdvice(Value):
    present: Length
    # None where no length resolves min_effect_pct within max_rounds.
    advised: Length | None


def advise_length(
    scenario: Scenario, noise_pct: Mapping[str, float], trials: Sequence[Requests], trial_s: float
) -> LengthAdvice:
    """Find the cheapest length. `noise_pct` and `trial_s` were measured at the present length."""
    sent = min(len(each["start_s"]) for each in trials)
    window_s = fmean(_duration_s(each, sent) for each in trials)

    def length(count: int) -> Length:
        rounds = max(
            expected_rounds(
                _noise_pct(metric, pct, trials, count, sent),
                scenario.min_effect_pct_of(metric),
                scenario.max_rounds,
            )
            for metric, pct in noise_pct.items()
        )
        seconds = max(trial_s - window_s, 0) + window_s * count / sent
        minutes = 2 * rounds * seconds / 60
        return Length(requests=count, trial_s=seconds, rounds=rounds, comparison_minutes=minutes)

    lengths = map(length, _candidates(scenario.workload, sent))
    resolving = [each for each in lengths if each.rounds < scenario.max_rounds]
    cheapest = min(resolving, key=lambda each: each.comparison_minutes, default=None)
    return LengthAdvice(present=length(sent), advised=cheapest)


def _candidates(workload: Workload, sent: int) -> list[int]:
    """Return the numbers of requests to try. In a closed loop, all streams send equally many."""
    streams = 1 if workload.rate else workload.concurrency or DEFAULT_CONCURRENCY
    unit = streams * workload.turns
    fewest = max(_FEWEST_REQUESTS, _FEWEST_PER_STREAM * streams)
    counts = {math.ceil(max(share * sent, fewest) / unit) * unit for share in _SHARES}
    return sorted({sent, *counts})


def _noise_pct(
    metric: str, present_pct: float, trials: Sequence[Requests], count: int, sent: int
) -> float:
    """Return one trial's noise with `count` requests."""
    if count <= sent:
        return math.sqrt(present_pct**2 + _added_variance(metric, trials, count, sent))
    # Halving the window doubles the variance within a launch, so it adds just that much.
    within = min(_added_variance(metric, trials, max(sent // 2, 1), sent), present_pct**2)
    return math.sqrt(present_pct**2 - within * (1 - sent / count))


def _added_variance(metric: str, trials: Sequence[Requests], count: int, sent: int) -> float:
    """Return the variance, in squared percent, that measuring only `count` requests adds."""
    with np.errstate(all="ignore"):
        ratios = [_value(metric, each, count) / _value(metric, each, sent) for each in trials]
    logs = [100 * math.log(ratio) for ratio in ratios if 0 < ratio < math.inf]
    if len(logs) < 2:
        return 0.0
    return float(np.var([logs[index] for index in inlier_rounds(logs, 0.1)], ddof=1))


def _value(metric: str, requests: Requests, count: int) -> np.float64:
    """Return a metric of the first requests. Throughput stands in for those that they lack."""
    latency, _, statistic = metric.removesuffix("_ms").partition("_")
    if f"{latency}_ms" not in requests:
        return np.float64(requests["output_tokens"][:count].sum()) / _duration_s(requests, count)
    # The gaps between chunks are pooled over requests.
    rows = np.maximum(requests["chunks"][:count] - 1, 0).sum() if latency == "itl" else count
    values = requests[f"{latency}_ms"][:rows]
    values = values[np.isfinite(values)]
    if not values.size:
        return np.float64(math.nan)
    if statistic == "mean":
        return np.float64(values.mean())
    return np.float64(np.percentile(values, int(statistic.removeprefix("p"))))


def _duration_s(requests: Requests, count: int) -> float:
    ends_s = requests["start_s"][:count] + np.nan_to_num(requests["e2e_ms"][:count]) / 1000
    return float(ends_s.max())
