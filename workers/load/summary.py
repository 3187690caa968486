"""Recordings become metrics, and notes on how far to trust them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfci.suite.workload import Workload
from workers.load.counting import CutShort, Tokens, tokens_of
from workers.load.job import LoadJob, LoadResult
from workers.load.records import Recording, Reply
from workers.load.remedies import remedy_for
from workers.load.schedule import Schedule
from workers.load.tokenizer import Tokenizer

MAX_ERRORS_LISTED = 10
_MAX_BUSY_SHARE = 0.9
_HARMLESS_LAG_MS = 10.0
_HARMLESS_SEND_DELAY_MS = 1.0
_HARMLESS_SHARE = 0.02
# An answer was held back if, after a long wait, its chunks came faster than any model decodes.
_HELD_MIN_WAIT_S = 0.02
_HELD_MAX_SHARE_OF_WAIT = 0.05
_HELD_MAX_GAP_S = 0.0002

Samples = dict[str, NDArray[Any]]


def summarise(
    job: LoadJob,
    schedule: Schedule,
    recordings: Sequence[Recording],
    tokenizer: Tokenizer | None,
    wall_offset_s: float,
) -> LoadResult:
    sent = sorted((reply for each in recordings for reply in each.replies), key=lambda r: r.number)
    replies, counts = zip(*(_counted(reply, tokenizer) for reply in sent), strict=True)
    samples = samples_of(replies, counts, len(job.urls))
    planned, completed = len(schedule.requests), int(samples["completed"].sum())
    errors = Counter(reply.error for reply in replies if reply.error)
    gave_up = next((each.gave_up for each in recordings if each.gave_up), None)
    if gave_up:
        errors[gave_up] += planned - len(replies)
    started_s = min(reply.began_s for reply in replies)
    ended_s = max(reply.ended_s for reply in replies)
    metrics = _latencies(samples)
    if completed:
        metrics |= _rates(samples, ended_s - started_s, job.workload)
    metrics["error_rate_pct"] = 100 * (planned - completed) / planned
    lags_s = np.concatenate([each.lags_s for each in recordings])
    lag_ms = 1000 * float(np.percentile(lags_s, 99)) if lags_s.size else 0.0
    limit = _client_limit(recordings, samples, metrics, lag_ms) if completed else None
    notes = [*schedule.notes, *_notes(replies, counts, planned, recordings, job.workload)]
    listed_errors = _most_frequent(errors, gave_up)
    if remedy := _remedy(replies, listed_errors, job):
        notes.append(remedy)
    if limit:
        notes.append(f"The client limited this load: {limit}. Give it idle cores, or lighten it.")
    return LoadResult(
        metrics=metrics,
        completed=completed,
        failed=planned - completed,
        output_tokens=int(samples["output_tokens"].sum()),
        errors=listed_errors,
        stalled=sum(reply.stalled for reply in replies),
        notes=tuple(notes),
        requests_per_instance=tuple(
            np.bincount(samples["instance"], minlength=len(job.urls)).tolist()
        ),
        started_s=started_s + wall_offset_s,
        draining_s=max(reply.sent_s for reply in replies) + wall_offset_s,
        ended_s=ended_s + wall_offset_s,
        gave_up=gave_up is not None,
        client_limited=limit is not None,
        client_lag_p99_ms=lag_ms,
        remedy=remedy,
        samples=samples,
    )


def samples_of(replies: Sequence[Reply], counts: Sequence[Tokens | None], servers: int) -> Samples:
    """A request with no count failed, and its latencies are NaN. `itl_ms` is pooled."""
    began_s = np.array([reply.began_s for reply in replies])
    first_s = np.array([tokens.arrivals_s[0] if tokens else np.nan for tokens in counts])
    last_s = np.array([tokens.arrivals_s[-1] if tokens else np.nan for tokens in counts])
    decoded = np.array([_tokens_after_first_chunk(tokens) or np.nan for tokens in counts])
    gaps_s = [np.diff(tokens.arrivals_s) for tokens in counts if tokens]
    return {
        "start_s": began_s - began_s.min(),
        "instance": np.array([reply.conversation % servers for reply in replies]),
        "completed": np.array([tokens is not None for tokens in counts]),
        "output_tokens": np.array([tokens.count if tokens else 0 for tokens in counts]),
        "chunks": np.array([len(tokens.arrivals_s) if tokens else 0 for tokens in counts]),
        "send_delay_ms": 1000 * (np.array([reply.sent_s for reply in replies]) - began_s),
        "ttft_ms": 1000 * (first_s - began_s),
        "tpot_ms": 1000 * (last_s - first_s) / decoded,
        "e2e_ms": 1000 * (last_s - began_s),
        "itl_ms": (1000 * np.concatenate([[], *gaps_s])).astype(np.float32),
    }


def _tokens_after_first_chunk(tokens: Tokens | None) -> int:
    if not tokens or len(tokens.arrivals_s) < 2:
        return 0
    # A first chunk that claims every token carried the final count, not a running one.
    first = tokens.in_first_chunk or 1
    streamed = tokens.count - tokens.hidden
    return streamed - (first if first < streamed else 1)


def _counted(reply: Reply, tokenizer: Tokenizer | None) -> tuple[Reply, Tokens | None]:
    if reply.error:
        return reply, None
    try:
        tokens = tokens_of(reply, tokenizer)
    except CutShort as error:
        return replace(reply, error=str(error)), None
    if _was_held_back(tokens.arrivals_s, reply.sent_s):
        tokens = Tokens(tokens.count, tokens.arrivals_s[-1:], tokens.count)
    return reply, tokens


def _was_held_back(arrivals_s: Sequence[float], sent_s: float) -> bool:
    """Tell whether a proxy buffered the answer, so that its gaps say nothing of decoding."""
    wait_s, span_s = arrivals_s[0] - sent_s, arrivals_s[-1] - arrivals_s[0]
    longest_s = min(_HELD_MAX_SHARE_OF_WAIT * wait_s, _HELD_MAX_GAP_S * (len(arrivals_s) - 1))
    return wait_s >= _HELD_MIN_WAIT_S and span_s < longest_s


def _remedy(replies: Sequence[Reply], errors: dict[str, int], job: LoadJob) -> str | None:
    """Return the remedy for the commonest error."""
    commonest = next(iter(errors), None)
    example = next((reply for reply in replies if reply.error and reply.error == commonest), None)
    return remedy_for(example, job) if example else None


def _latencies(samples: Samples) -> dict[str, float]:
    metrics = {}
    for latency in ("ttft", "tpot", "itl", "e2e"):
        values = samples[f"{latency}_ms"].astype(float)
        if (values := values[~np.isnan(values)]).size:
            metrics[f"{latency}_mean_ms"] = float(values.mean())
            for rank, value in zip((50, 90, 99), np.percentile(values, (50, 90, 99)), strict=True):
                metrics[f"{latency}_p{rank}_ms"] = float(value)
    return metrics


def _rates(samples: Samples, duration_s: float, workload: Workload) -> dict[str, float]:
    counted = {
        "output_tokens_per_s": samples["output_tokens"],
        "requests_per_s": samples["completed"],
    }
    if late := [samples[name] > limit_ms for name, limit_ms in workload.goodput_limits_ms.items()]:
        counted["goodput_per_s"] = samples["completed"] & ~np.any(late, axis=0)
    return {name: float(each.sum() / max(duration_s, 1e-6)) for name, each in counted.items()}


def _client_limit(
    recordings: Sequence[Recording], samples: Samples, metrics: dict[str, float], lag_ms: float
) -> str | None:
    if (busy_share := max(each.busy_share for each in recordings)) > _MAX_BUSY_SHARE:
        return f"it was busy {busy_share:.0%} of the time"
    # Arrival times survive any lag shorter than the gap between chunks; then chunks run together.
    if lag_ms > max(_HARMLESS_LAG_MS, metrics.get("itl_p50_ms", 0) / 2):
        return f"bytes waited up to {lag_ms:.0f} ms to be read (p99)"
    delay_ms = float(samples["send_delay_ms"].mean())
    if delay_ms > max(_HARMLESS_SEND_DELAY_MS, _HARMLESS_SHARE * metrics["ttft_mean_ms"]):
        return f"requests left {delay_ms:.1f} ms late on average"
    return None


def _notes(
    replies: Sequence[Reply],
    counts: Sequence[Tokens | None],
    planned: int,
    recordings: Sequence[Recording],
    workload: Workload,
) -> Iterator[str]:
    done = [(reply, tokens) for reply, tokens in zip(replies, counts, strict=True) if tokens]
    if 0 < len(done) < planned:
        yield (
            f"{planned - len(done)} of {planned} requests failed. Latencies are of the others, "
            "and cannot be compared with those of a load in which none failed."
        )
    other = sum(tokens.count != reply.asked_tokens for reply, tokens in done)
    if other and workload.has_fixed_output and workload.samples == 1:
        yield f"The server ended {other} of {planned} requests at another length than was asked."
    if at_once := sum(len(tokens.arrivals_s) == 1 and tokens.count > 1 for _, tokens in done):
        yield f"{at_once} of {planned} answers came in one piece, not streamed, and have no TPOT."
    elif any(tokens.in_first_chunk is None for _, tokens in done):
        yield "Chunks held several tokens and no running count; TPOT takes the first to hold one."
    if hiding := sum(bool(tokens.hidden) for _, tokens in done):
        yield f"{hiding} of {planned} answers did not stream their reasoning, so TTFT holds it."
    if resent := sum(each.resent for each in recordings):
        yield f"The server closed idle connections; {resent} requests were sent again on new ones."


def _most_frequent(errors: Counter[str], gave_up: str | None) -> dict[str, int]:
    """List errors by frequency. Giving up comes last, since it results from the others."""
    causes = Counter({words: count for words, count in errors.items() if words != gave_up})
    listed = dict(causes.most_common(MAX_ERRORS_LISTED))
    if others := causes.total() - sum(listed.values()):
        listed["other errors"] = others
    return listed | ({gave_up: errors[gave_up]} if gave_up and errors[gave_up] else {})
