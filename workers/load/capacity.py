"""`rate = "max"`: search for the highest rate at which a server keeps the goodput limits."""

import math
from collections.abc import Callable
from dataclasses import replace

from perfci.suite.model import CAPACITY
from perfci.suite.workload import MAX_TOTAL_PROMPT_TOKENS, Workload
from workers.load.job import LoadJob, LoadResult

MAX_PROBES = 8
GOOD_SHARE = 0.9
# The search ends once a rate that fails is within this ratio of one that passes.
CLOSE_ENOUGH = 1.03
# Just past capacity a queue grows slowly, so a short probe would pass. One that lasts this many
# times the longest allowed wait shows an overload of 4%.
WAITS_PER_PROBE = 30
LONGEST_PROBE_S = 120
MAX_REQUESTS_PER_PROBE = 20_000
_FIRST_PROBE_STREAMS = 64


def search_capacity(job: LoadJob, send: Callable[[LoadJob], LoadResult]) -> LoadResult:
    """Return the load at the highest rate that passed, with `capacity_per_s` among its metrics."""
    workload = job.workload

    def probe(number: int, **pace: object) -> LoadResult:
        # Each probe has prompts of its own, which no prefix cache holds.
        repeat = job.repeat * MAX_PROBES + number
        return send(replace(job, workload=workload.model_copy(update=pace), repeat=repeat))

    # Start from a closed loop's throughput, since the capacity is seldom far from it.
    shown = probe(0, rate=None, concurrency=min(workload.requests, _FIRST_PROBE_STREAMS))
    if not shown.completed:
        return shown
    rate, passed, failed, stride = shown.metrics["requests_per_s"], 0.0, math.inf, 2
    tried = []
    for number in range(1, MAX_PROBES):
        load = probe(number, rate=rate, requests=_requests_at(rate, workload))
        share = _good_share(load)
        tried.append(f"{rate:.3g} ({share:.0%})")
        if share >= GOOD_SHARE:
            shown, passed = load, rate
        else:
            failed = rate
        # Requests that seldom overlap, and still miss the limits, would miss them at any rate.
        in_flight = rate * load.metrics.get("e2e_mean_ms", 0) / 1000
        if failed <= passed * CLOSE_ENOUGH or (not passed and share < 0.5 and in_flight < 0.5):
            break
        if passed and failed < math.inf:
            rate = math.sqrt(passed * failed)
        else:
            rate, stride = rate * stride if passed else rate / stride, 4
    notes = [f"Rates tried, with the share of requests within the limits: {', '.join(tried)}."]
    if not passed:
        notes.append("No rate kept the limits. Check that a request alone can keep them.")
    elif failed == math.inf:
        notes.append("Every rate kept the limits, so the capacity is higher still.")
    capacity = math.sqrt(passed * failed) if failed < math.inf else passed
    metrics = shown.metrics | {CAPACITY: capacity}
    return replace(shown, metrics=metrics, notes=(*shown.notes, *notes))


def _requests_at(rate: float, workload: Workload) -> int:
    limits_ms = workload.goodput_limits_ms
    wait_ms = limits_ms.get("ttft_ms") or limits_ms.get("e2e_ms")
    # With a limit on TPOT alone, an answer's length is the time in which streams pile up.
    wait_ms = wait_ms or limits_ms["tpot_ms"] * workload.output_tokens
    duration_s = min(WAITS_PER_PROBE * wait_ms / 1000, LONGEST_PROBE_S)
    fitting = MAX_TOTAL_PROMPT_TOKENS // (workload.prompt_tokens + workload.history_tokens)
    return max(workload.requests, min(round(rate * duration_s), MAX_REQUESTS_PER_PROBE, fitting))


def _good_share(load: LoadResult) -> float:
    if not load.completed:
        return 0.0
    good = round(load.completed * load.metrics["goodput_per_s"] / load.metrics["requests_per_s"])
    return good / (load.completed + load.failed)
