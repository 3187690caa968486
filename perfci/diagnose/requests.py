"""Latency and concurrency from the client's own samples, which exist for any server."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from statistics import fmean

from perfci.diagnose.evidence import CompletedRequest

# The client may see one stream start just before it sees the last one end.
JITTER_SHARE = 0.1


def mean_ttft_ms(requests: Sequence[CompletedRequest]) -> float:
    return 1000 * fmean(each.first_token_s - each.sent_s for each in requests)


def mean_e2e_ms(requests: Sequence[CompletedRequest]) -> float:
    return 1000 * fmean(each.ended_s - each.sent_s for each in requests)


def mean_tpot_ms(requests: Sequence[CompletedRequest]) -> float | None:
    streamed_s = sum(each.ended_s - each.first_token_s for each in requests)
    later_tokens = sum(max(0, each.output_tokens - 1) for each in requests)
    return 1000 * streamed_s / later_tokens if streamed_s and later_tokens else None


def loaded_s(requests: Sequence[CompletedRequest]) -> float:
    """Return the time during which at least one request was in flight."""
    total_s, counted_to_s = 0.0, float("-inf")
    for each in sorted(requests):
        total_s += max(0, each.ended_s - max(each.sent_s, counted_to_s))
        counted_to_s = max(counted_to_s, each.ended_s)
    return total_s


def most_in_flight(requests: Sequence[CompletedRequest]) -> int:
    return _most_at_once((each.sent_s, each.ended_s) for each in requests)


def most_streaming(requests: Sequence[CompletedRequest]) -> int:
    margins_s = (JITTER_SHARE * (each.ended_s - each.first_token_s) for each in requests)
    return _most_at_once(
        (each.first_token_s + margin_s, each.ended_s - margin_s)
        for each, margin_s in zip(requests, margins_s, strict=True)
    )


def _most_at_once(spans: Iterable[tuple[float, float]]) -> int:
    changes = sorted(change for start, end in spans for change in ((start, 1), (end, -1)))
    return max(accumulate(step for _, step in changes), default=0)
