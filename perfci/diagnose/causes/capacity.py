"""Causes in how much the server holds or serves at once."""

import re
from collections.abc import Iterator, Sequence
from statistics import fmean

from perfci.diagnose.amounts import z_score
from perfci.diagnose.causes.case import Case
from perfci.diagnose.engines import ENGINES
from perfci.diagnose.evidence import CompletedRequest
from perfci.diagnose.requests import mean_ttft_ms, most_in_flight, most_streaming
from perfci.diagnose.settings import COMMAND, value_differences
from perfci.wire.diagnosis import Cause, ValueDifference

MIN_FALL_IN_CACHE = 0.05
MIN_FALL_IN_HIT_RATE_PCT = 10
MIN_PREEMPTION_RATIO, MIN_PREEMPTION_Z_SCORE = 2, 3
MIN_HELD_REQUESTS = 2
MIN_TTFT_RATIO = 1.25
# A blocked request must stay first in line this many times as long as an unblocked one.
MIN_TURN_RATIO = 1.5

_NAMES_A_LIMIT = r"(?i:concurren|^parallel$|slots|workers|streams|in_?flight|connections|^-np$)"


def smaller_kv_cache(case: Case) -> Iterator[Cause]:
    base, head = (facts.kv_cache_tokens for facts in case.facts)
    if base and head is not None and head <= (1 - MIN_FALL_IN_CACHE) * base:
        sizes = _cache_sizes(case)
        yield Cause(
            kind="kv-capacity",
            headline="the KV cache is smaller",
            summary=f"The KV cache holds {head:,.0f} tokens in {case.sides[1].name}, against "
            f"{base:,.0f} in {case.sides[0].name}.",
            setting=sizes[0].name if sizes else None,
            evidence=tuple(map(case.changed, sizes)),
            advice="Restore the setting that sizes the cache, or find what took its memory: "
            "weights, activations or CUDA graphs.",
        )


def preemption(case: Case) -> Iterator[Cause]:
    base, head = (facts.preemptions or 0 for facts in case.facts)
    # vLLM 0.6 logs the first preemption and every fiftieth, so a single one proves little.
    if z_score(base, head, MIN_PREEMPTION_RATIO) >= MIN_PREEMPTION_Z_SCORE:
        sizes = _cache_sizes(case)
        counted = case.contrast("Preemptions", f"{base:,.0f}", f"{head:,.0f}")
        yield Cause(
            kind="preemption",
            headline="requests are preempted",
            summary="The KV cache runs out, so requests are preempted and computed again.",
            setting=sizes[0].name if sizes else None,
            evidence=(counted, *map(case.changed, sizes)),
            advice="Find what took the cache's memory, or raise --gpu-memory-utilization.",
        )


def _cache_sizes(case: Case) -> list[ValueDifference]:
    return case.settings_like(engine.sizes_cache for engine in ENGINES)


def lost_prefix_caching(case: Case) -> Iterator[Cause]:
    setting = case.switched(engine.prefix_caching_off for engine in ENGINES)
    base, head = (facts.prefix_hit_pct for facts in case.facts)
    # Where prefix caching is off by default, leaving the flag out turns it off.
    dropped = case.setting("enable_prefix_caching")
    if dropped and (dropped.base, dropped.head) == ("True", None) and not head:
        setting = dropped
    evidence = [case.changed(setting)] if setting else []
    if base and head is not None and base - head >= MIN_FALL_IN_HIT_RATE_PCT:
        evidence.append(case.contrast("Prefix cache hit rate", f"{base:.1f}%", f"{head:.1f}%"))
    if evidence:
        yield Cause(
            kind="lost-prefix-caching",
            headline="prefix caching is lost",
            summary="Prefixes that prompts share are computed again, not read from the cache.",
            setting=setting.name if setting else None,
            evidence=tuple(evidence),
            advice="Turn prefix caching on, and send requests that share a prefix to one instance.",
        )


def lower_batch_limit(case: Case) -> Iterator[Cause]:
    if not (case.base.requests and case.head.requests):
        return
    ttft_ms = mean_ttft_ms(case.base.requests), mean_ttft_ms(case.head.requests)
    if ttft_ms[1] < MIN_TTFT_RATIO * ttft_ms[0]:
        return
    for limit in value_differences(*(facts.limits for facts in case.facts)):
        # SGLang's -1 is no limit.
        if limit.base and limit.head and 0 < int(limit.head) < int(limit.base):
            yield Cause(
                kind="batch-limit",
                headline=f"{limit.name} is lower",
                summary=f"Less fits in a step, so requests wait longer: {limit.name} is "
                f"{limit.head}, not {limit.base}.",
                setting=limit.name,
                evidence=(case.contrast("Mean TTFT", *(f"{ms:,.0f} ms" for ms in ttft_ms)),),
                advice=f"Set {limit.name} to {limit.base} and compare again.",
            )


def concurrency_cap(case: Case) -> Iterator[Cause]:
    base, head = case.base.requests, case.head.requests
    cap, before = most_streaming(head), most_streaming(base)
    if not 0 < cap < before:
        return
    ttft_ms = mean_ttft_ms(base), mean_ttft_ms(head)
    if ttft_ms[1] < MIN_TTFT_RATIO * ttft_ms[0] or not _waits_for_room(head, cap, ttft_ms[0]):
        return
    setting = _limit(case, cap)
    streams = "1 stream is" if cap == 1 else f"{cap} streams are"
    yield Cause(
        kind="concurrency-cap",
        headline=f"only {streams} served at once",
        summary=f"Only {streams} served at once, of {most_in_flight(head)} offered. The other "
        "requests wait until a stream ends.",
        setting=setting.name if setting else None,
        evidence=(
            case.contrast("Streams served at once", before, cap),
            case.contrast("Mean TTFT", *(f"{ms:,.0f} ms" for ms in ttft_ms)),
            *([case.changed(setting)] if setting else []),
        ),
        advice=f"Raise {setting.name}."
        if setting
        else "Look for a limit on the batch, a semaphore, or a pool of threads or connections.",
    )


def _waits_for_room(requests: Sequence[CompletedRequest], cap: int, usual_ttft_ms: float) -> bool:
    """Check that first tokens wait for other streams to end, and not only for slow admission."""
    ends_s = sorted(each.ended_s for each in requests)
    held_s, turns_if_held_s, turns_if_free_s = 0.0, [], []
    previous_s = float("-inf")
    for index, each in enumerate(sorted(requests, key=lambda each: each.first_token_s)):
        turn_s = each.first_token_s - max(each.sent_s, previous_s)
        previous_s = each.first_token_s
        if index >= cap and ends_s[index - cap] > each.sent_s:
            held_s += ends_s[index - cap] - each.sent_s
            turns_if_held_s.append(turn_s)
        else:
            turns_if_free_s.append(turn_s)
    added_ms = mean_ttft_ms(requests) - usual_ttft_ms
    return (
        len(turns_if_held_s) >= MIN_HELD_REQUESTS
        and 1000 * held_s / len(requests) >= added_ms / 2
        and fmean(turns_if_held_s) >= MIN_TURN_RATIO * fmean(turns_if_free_s)
    )


def _limit(case: Case, cap: int) -> ValueDifference | None:
    """Find a changed setting whose value is the cap, or else one that is named like a limit."""
    named = case.settings_like([_NAMES_A_LIMIT, *(engine.limits_streams for engine in ENGINES)])
    with_value = [
        setting
        for setting in (*named, *case.settings)
        if setting.name != COMMAND and re.search(rf"(^|[ =]){cap}$", setting.head or "")
    ]
    return next(iter(with_value or named), None)
