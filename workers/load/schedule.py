"""A workload and a seed become requests. Every arm of a round gets the same ones."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from perfci.errors import BadInput
from perfci.suite.workload import DEFAULT_CONCURRENCY, MAX_TOTAL_PROMPT_TOKENS, Workload
from workers.load.datasets import TRACE_BLOCK_TOKENS, Row, read_rows
from workers.load.prompts import PromptWriter
from workers.load.records import Request
from workers.load.tokenizer import Tokenizer, version_of

_LOGNORMAL_CAP = 4


@dataclass(frozen=True)
class Schedule:
    requests: tuple[Request, ...]
    # None: an open loop.
    concurrency: int | None
    notes: tuple[str, ...] = ()


def schedule_of(
    workload: Workload, seed: int, tokenizer: Tokenizer | None, warm_up: bool
) -> Schedule:
    dataset_version = version_of(Path(workload.dataset)) if workload.dataset else None
    return _schedule(workload, seed, tokenizer, warm_up, dataset_version)


@lru_cache(maxsize=2)
def _schedule(
    workload: Workload, seed: int, tokenizer: Tokenizer | None, warm_up: bool, _version: object
) -> Schedule:
    count = workload.warmup_requests if warm_up else workload.requests
    # Separate generators: a change of pace leaves the prompts as they were.
    lengths, words, gaps = np.random.default_rng([seed % 2**64, warm_up]).spawn(3)
    writer = PromptWriter(tokenizer, words, warm_up)
    rows: tuple[Row, ...] = ()
    if workload.dataset:
        rows = read_rows(Path(workload.dataset), workload.requests, tokenizer)
        if warm_up:
            rows = _look_alikes(rows, count)
        asked = [row.output_tokens or workload.output_tokens for row in rows]
        prompts = _prompts_of_rows(rows, writer, workload.dataset)
    else:
        asked = _lengths(
            workload, workload.output_tokens, workload.output_spread_pct, count, lengths
        )
        prompts = _synthetic_prompts(workload, count, writer, lengths)
    due_s = _due_times_s(workload, rows, len(prompts), gaps)
    requests = tuple(map(Request, range(count), prompts, asked, due_s or [0.0] * count))
    if due_s:
        by_time = sorted(requests, key=lambda request: request.due_s)
        requests = tuple(replace(each, number=number) for number, each in enumerate(by_time))
    short = f"The data set has only {len(requests)} usable rows, and each was sent once."
    concurrency = None if due_s else workload.concurrency or DEFAULT_CONCURRENCY
    return Schedule(requests, concurrency, (short,) if len(requests) < count else ())


def _lengths(
    workload: Workload, mean: int, spread_pct: float, count: int, rng: np.random.Generator
) -> list[int]:
    spread = spread_pct / 100
    if workload.length_distribution == "uniform":
        factors = rng.uniform(1 - spread, 1 + spread, count)
    else:
        sigma = math.sqrt(math.log1p(spread**2))
        factors = np.minimum(rng.lognormal(-(sigma**2) / 2, sigma, count), _LOGNORMAL_CAP)
    return [max(1, round(mean * factor)) for factor in factors.tolist()]


def _synthetic_prompts(
    workload: Workload, count: int, writer: PromptWriter, rng: np.random.Generator
) -> list[str]:
    lengths = _lengths(workload, workload.prompt_tokens, workload.prompt_spread_pct, count, rng)
    shared = workload.shared_prefix_tokens
    if not shared:
        return [writer.opening(tokens) for tokens in lengths]
    prefixes = [writer.opening(shared) for _ in range(min(count, workload.shared_prefixes))]
    # Shuffled: in turn, they would fall in step with round-robin over as many instances.
    choices = rng.permutation(count) % len(prefixes)
    return [
        prefixes[choice] + writer.continuation(max(1, tokens - shared))
        for choice, tokens in zip(choices, lengths, strict=True)
    ]


def _look_alikes(rows: tuple[Row, ...], count: int) -> tuple[Row, ...]:
    """Rows of the same lengths with none of the text, which would fill the prefix cache."""
    return tuple(
        Row(None, row.prompt_tokens, row.output_tokens)
        for row in (rows[index % len(rows)] for index in range(count))
    )


def _prompts_of_rows(rows: tuple[Row, ...], writer: PromptWriter, source: str) -> list[str]:
    if sum(row.prompt_tokens for row in rows) > MAX_TOTAL_PROMPT_TOKENS:
        raise BadInput(
            f"{source}: more than {MAX_TOTAL_PROMPT_TOKENS:,} prompt tokens. Send fewer requests."
        )
    blocks: dict[tuple[int | str, int, bool], str] = {}

    def prompt_of(row: Row) -> str:
        text, left = "", row.prompt_tokens
        for name in row.blocks[: math.ceil(left / TRACE_BLOCK_TOKENS)]:
            size = min(left, TRACE_BLOCK_TOKENS)
            key = (name, size, not text)
            if key not in blocks:
                blocks[key] = writer.continuation(size) if text else writer.opening(size)
            text, left = text + blocks[key], left - size
        return text + writer.continuation(left) if text else writer.opening(left)

    return [row.prompt or prompt_of(row) for row in rows]


def _due_times_s(
    workload: Workload, rows: tuple[Row, ...], count: int, rng: np.random.Generator
) -> list[float] | None:
    if workload.rate:
        gaps = rng.gamma(workload.burstiness, size=count - 1) + 1e-12
        # Scaled to the exact rate, so that throughput does not vary with the seed.
        scale_s = (count - 1) / workload.rate / (gaps.sum() or 1)
        return [0.0, *(gaps.cumsum() * scale_s).tolist()]
    times_s = [row.time_s for row in rows if row.time_s is not None]
    if workload.concurrency or not times_s:
        return None
    first_s = min(times_s)
    return [time_s - first_s for time_s in times_s]
