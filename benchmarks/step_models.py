"""Fit the shipped step models to real GPUs' results: python -m benchmarks.step_models

Each row of SHARED/data/step-times.csv is replayed through a small model of vLLM's scheduler. Its
mean TTFT and TPOT are then linear in a step's terms, which a linear program finds. Errors
are of rows that were left out of the fit, one at a time.

The source does not say how its load was made. This assumes vLLM's own benchmark as it is usually
run: ten requests for each client, lengths from 80% to 100% of the stated ones, and 8,192 tokens in
a step at most. That explains no TTFT of the 8B deployment, so no model of it is shipped.

With --engine, real vLLM also serves rows over the model that was fitted without each. That needs a
quiet host and no network (unshare -rn). Targets: TPOT within 3% at the median, and TTFT within 10%.
"""

import argparse
import asyncio
import csv
import heapq
import math
import os
import random
import tempfile
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import httpx
import numpy as np
from scipy.optimize import linprog

from perfci.suite.step_models import StepModel
from tests.support.device_checks import serving

DATA = Path(os.environ.get("SHARED", "../shared")) / "data" / "step-times.csv"
DEPLOYMENTS = {
    "32b-2xh100": ("Qwen/Qwen3-32B", "2", 80),
    "70b-1xh200": ("meta-llama/Llama-3.1-70B", "1", 140),
    "70b-4xh200": ("meta-llama/Llama-3.1-70B", "4", 140),
}
TERMS = ("base_ms", "request_ms", "sqrt_requests_ms", "prompt_token_ms", "context_token_ms")
REQUESTS_PER_CLIENT, SHORTEST_SHARE, STEP_TOKENS = 10, 0.8, 8192
# Above this, requests waited for room in the cache. Such rows give the cache's size instead.
FULL_CACHE_TTFT_MS = 4000
# The ratio of the two targets.
TTFT_WEIGHT = 0.3


@dataclass(frozen=True)
class Row:
    concurrency: int
    prompt_tokens: int
    output_tokens: int
    ttft_ms: float
    tpot_ms: float

    def lengths(self):
        share = random.Random(0).uniform
        return [
            tuple(int(most * share(SHORTEST_SHARE, 1)) for most in self.longest)
            for _ in range(self.concurrency * REQUESTS_PER_CLIENT)
        ]

    @property
    def longest(self):
        return self.prompt_tokens, self.output_tokens

    @property
    def answer_ms(self):
        return self.tpot_ms * self.output_tokens

    @property
    def cached_tokens(self):
        """By Little's law, the tokens of the requests that run at one time."""
        running = self.concurrency * self.answer_ms / (self.answer_ms + self.ttft_ms)
        return running * (self.prompt_tokens + self.output_tokens / 2) * (1 + SHORTEST_SHARE) / 2


@dataclass
class Waiting:
    first_step: int
    prompt_tokens: int
    output_tokens: int
    sent_at: np.ndarray
    read_tokens: int = 0


def rows_of(model, gpus):
    with DATA.open() as file:
        lines = [
            each for each in csv.DictReader(file) if [each["model"], each["gpus"]] == [model, gpus]
        ]
    return [
        Row(*(kind(each[name]) for name, kind in Row.__annotations__.items())) for each in lines
    ]


def replayed(row):
    """How often the mean TTFT and the mean TPOT pay each term, as shares of the real ones."""
    unsent, clock = row.lengths(), np.zeros(len(TERMS))
    waiting = deque(Waiting(min(at, 1), *unsent.pop(), clock) for at in range(row.concurrency))
    running, context, step, ttfts, tpots = [], 0, 0, [], []
    while waiting or running:
        requests, prompt, partial = len(running), 0, 0
        context += requests
        for each in waiting:
            tokens = min(STEP_TOKENS - requests - prompt, each.prompt_tokens - each.read_tokens)
            if each.first_step > step or tokens <= 0:
                break
            each.read_tokens += tokens
            requests, prompt, partial = (
                requests + 1,
                prompt + tokens - 1,
                partial + each.read_tokens,
            )
        clock = clock + np.array([requests > 0, requests, requests**0.5, prompt, context + partial])
        step += 1
        while running and running[0][0] <= step:
            _, _, ended, first_at = heapq.heappop(running)
            context -= ended.prompt_tokens + ended.output_tokens - 1
            tpots.append((clock - first_at) / (ended.output_tokens - 1))
            if unsent:
                # The engine has scheduled its next step by the time that the client sends again.
                waiting.append(Waiting(step + 1, *unsent.pop(), clock))
        while waiting and waiting[0].read_tokens == waiting[0].prompt_tokens:
            read = waiting.popleft()
            ttfts.append(clock - read.sent_at)
            context += read.prompt_tokens
            heapq.heappush(running, (step + read.output_tokens - 1, len(ttfts), read, clock))
    return np.array([np.mean(ttfts, axis=0) / row.ttft_ms, np.mean(tpots, axis=0) / row.tpot_ms])


def fitted(replays):
    """Minimize absolute errors, since kernels make a few batch sizes oddly slow."""
    matrix = np.concatenate(replays)
    scale, slack = matrix.max(axis=0), np.eye(len(matrix))
    weights = np.tile([TTFT_WEIGHT, 1], 2 * len(replays))
    best = linprog(
        np.concatenate([np.zeros(len(TERMS)), weights]),
        A_eq=np.hstack([matrix / scale, slack, -slack]),
        b_eq=np.ones(len(matrix)),
    )
    return best.x[: len(TERMS)] / scale


def model_of(terms, rows, memory_gib):
    # The fullest row gives the size of the cache if requests waited there, and else a bound.
    cache_tokens = 10_000 * math.ceil(max(row.cached_tokens for row in rows) / 10_000)
    times = {name: float(f"{value:.3g}") for name, value in zip(TERMS, terms, strict=True)}
    return StepModel(**times, cache_tokens=cache_tokens, memory_gib=memory_gib)


async def measured(url, row):
    unsent, ttfts_s, tpots_s, draw = row.lengths(), [], [], random.Random(0)

    async def client(session):
        while unsent:
            prompt_tokens, output_tokens = unsent.pop()
            prompt = draw.choices(range(1000, 5000), k=prompt_tokens)
            body = {"model": "model", "prompt": prompt, "max_tokens": output_tokens, "stream": True}
            sent_s, chunks_s = time.monotonic(), []
            async with session.stream("POST", f"{url}/v1/completions", json=body) as answer:
                answer.raise_for_status()
                async for _ in answer.aiter_raw():
                    chunks_s.append(time.monotonic())
            ttfts_s.append(chunks_s[0] - sent_s)
            tpots_s.append((chunks_s[-1] - chunks_s[0]) / (output_tokens - 1))

    async with httpx.AsyncClient(timeout=600) as session:
        await asyncio.gather(*(client(session) for _ in range(row.concurrency)))
    return np.array([1000 * fmean(ttfts_s) / row.ttft_ms, 1000 * fmean(tpots_s) / row.tpot_ms])


def served(engine, model, row):
    # The GPUs' results are of releases that scheduled synchronously.
    with (
        tempfile.TemporaryDirectory() as temp,
        serving(engine, "vllm", "--no-async-scheduling", Path(temp), step_model=model) as server,
    ):
        ratios = asyncio.run(measured(server.url, row))
    print(f"  {row}: TTFT {ratios[0] - 1:+.1%}, TPOT {ratios[1] - 1:+.1%}", flush=True)
    return ratios


def errors(ratios):
    ttft, tpot = (median(column) for column in np.abs(np.array(ratios) - 1).T)
    return f"{len(ratios)} rows left out, median error: TTFT {ttft:.1%}, TPOT {tpot:.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", type=Path, help="an environment that has vLLM")
    parser.add_argument("--max-row-s", type=float, default=130, help="leave out longer rows")
    parser.add_argument("--max-tokens-per-s", type=float, default=800, help="and faster ones")
    options = parser.parse_args()
    by_formula, by_engine = [], []
    for name, (model, gpus, memory_gib) in DEPLOYMENTS.items():
        every_row = rows_of(model, gpus)
        rows = [row for row in every_row if row.ttft_ms < FULL_CACHE_TTFT_MS]
        replays = [replayed(row) for row in rows]
        print(f"{name}: {model_of(fitted(replays), every_row, memory_gib)!r}")
        for at, row in enumerate(rows):
            terms = fitted(replays[:at] + replays[at + 1 :])
            by_formula.append(replays[at] @ terms)
            is_short = REQUESTS_PER_CLIENT * row.answer_ms / 1000 <= options.max_row_s
            is_slow = 1000 * row.concurrency / row.tpot_ms <= options.max_tokens_per_s
            if options.engine and is_short and is_slow:
                by_engine.append(
                    served(options.engine, model_of(terms, every_row, memory_gib), row)
                )
        print(f"  The scheduler's model, {errors(by_formula[-len(rows) :])}")
    print(f"The scheduler's model, {errors(by_formula)}")
    if by_engine:
        print(f"Real vLLM, {errors(by_engine)}")


if __name__ == "__main__":
    main()
