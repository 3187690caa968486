"""A workload and a seed become requests. Every arm of a round gets the same ones."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from perfci.errors import BadInput
from perfci.suite.workload import DEFAULT_CONCURRENCY, MAX_TOTAL_PROMPT_TOKENS, Workload
from workers.load.dataset_rows import DatasetRow
from workers.load.datasets import read_rows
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
    workload: Workload, seed: int, tokenizer: Tokenizer | None, warm_up: bool, repeat: int = 0
) -> Schedule:
    dataset_version = version_of(Path(workload.dataset)) if workload.dataset else None
    return _schedule(workload, seed, tokenizer, warm_up, repeat, dataset_version)


@lru_cache(maxsize=2)
def _schedule(
    workload: Workload,
    seed: int,
    tokenizer: Tokenizer | None,
    warm_up: bool,
    repeat: int,
    _version: object,
) -> Schedule:
    count = workload.warmup_requests if warm_up else workload.requests
    # Each has its own generator, so that a change of pace leaves the prompts as they were.
    lengths, words, gaps = np.random.default_rng([seed % 2**64, warm_up]).spawn(3)
    if repeat:
        # A repeat keeps the lengths and the pace, and has new words that miss the prefix cache.
        words = words.spawn(repeat)[-1]
    writer = PromptWriter(tokenizer, words, warm_up, mixed_scripts=workload.script == "mixed")
    notes = []
    if workload.dataset:
        rows, skipped = read_rows(
            Path(workload.dataset), workload.requests, tokenizer, workload.turns
        )
        notes = _notes_on(rows, count, workload)
        if skipped:
            rows_were = "1 row was" if skipped == 1 else f"{skipped} rows were"
            notes.append(f"{rows_were} skipped, for lack of a prompt length or an output length.")
        if warm_up:
            rows = _warm_up_rows(rows, count)
        rows = _with_prompts(rows, writer, workload.dataset)
    else:
        rows = _synthetic_rows(workload, count, writer, lengths)
    conversations = _conversations_of(rows, workload.turns)
    if workload.dataset and repeat:
        conversations = [[_for_repeat(first, repeat), *later] for first, *later in conversations]
    due_s = _due_times_s(workload, conversations, gaps)
    concurrency = None if due_s else workload.concurrency or DEFAULT_CONCURRENCY
    requests = _requests_of(conversations, due_s or [0.0] * len(conversations), workload)
    return Schedule(requests, concurrency, tuple(notes))


def _notes_on(rows: tuple[DatasetRow, ...], count: int, workload: Workload) -> list[str]:
    notes = []
    if len(rows) < count:
        notes.append(f"The data set has only {len(rows)} usable rows, and each was sent once.")
    if unread := next((row.unread_length for row in rows if row.unread_length), None):
        notes.append(
            f'The data set\'s "{unread}" is not read, so {workload.output_tokens} output tokens '
            'were asked for. If it is the output length, name it "output_tokens".'
        )
    elif any(not (row.prompt or row.output_tokens) for row in rows):
        notes.append(f"Rows with no output length were asked for {workload.output_tokens} tokens.")
    if any((len(row.blocks) - 1) * row.block_tokens > row.prompt_tokens for row in rows):
        notes.append(
            f'Rows have more "hash_ids" than their prompts have blocks of {rows[0].block_tokens} '
            'tokens, so prompts share more than they should. Give the rows a "block_size".'
        )
    return notes


def _conversations_of(rows: tuple[DatasetRow, ...], turns: int) -> list[list[DatasetRow]]:
    """Group rows by session. Rows with no session are grouped in order, `turns` at a time."""
    conversations: dict[str | int, list[DatasetRow]] = {}
    loose = 0
    for row in rows:
        conversations.setdefault(row.session or loose // turns, []).append(row)
        if not row.session:
            loose += 1
    return list(conversations.values())


def _for_repeat(row: DatasetRow, repeat: int) -> DatasetRow:
    """A prefix cache matches from the first token on, so a new opening misses all of it."""
    opening = f"{repeat}. "
    messages = row.messages
    if messages:
        content = messages[0].get("content") or ""
        is_text = isinstance(content, str)
        content = opening + content if is_text else [{"type": "text", "text": opening}, *content]
        messages = ({**messages[0], "content": content}, *messages[1:])
    return replace(row, prompt=f"{opening}{row.prompt}", messages=messages)


def _requests_of(
    conversations: list[list[DatasetRow]], due_s: list[float], workload: Workload
) -> tuple[Request, ...]:
    requests: list[Request] = []
    length_in_body = workload.length_in_body
    by_time = sorted(zip(due_s, conversations, strict=True), key=lambda pair: pair[0])
    for conversation, (start_s, rows) in enumerate(by_time):
        for turn, row in enumerate(rows):
            request = Request(
                number=len(requests),
                prompt=row.prompt or "",
                output_tokens=length_in_body or row.output_tokens or workload.output_tokens,
                due_s=start_s,
                messages=row.messages,
                conversation=conversation,
                turn=turn,
                pause_s=workload.turn_pause_ms / 1000 if row.pause_s is None else row.pause_s,
            )
            requests.append(request)
    return tuple(requests)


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


def _synthetic_rows(
    workload: Workload, count: int, writer: PromptWriter, rng: np.random.Generator
) -> tuple[DatasetRow, ...]:
    asked = _lengths(workload, workload.output_tokens, workload.output_spread_pct, count, rng)
    lengths = _lengths(workload, workload.prompt_tokens, workload.prompt_spread_pct, count, rng)
    openings = _openings(workload, lengths[:: workload.turns], writer, rng)
    rows = []
    for number, (tokens, output_tokens) in enumerate(zip(lengths, asked, strict=True)):
        conversation, turn = divmod(number, workload.turns)
        prompt = writer.continuation(tokens).lstrip() if turn else openings[conversation]
        row = DatasetRow(prompt, tokens, output_tokens)
        rows.append(row if turn else _with_history_and_images(row, conversation, workload, writer))
    return tuple(rows)


def _with_history_and_images(
    row: DatasetRow, conversation: int, workload: Workload, writer: PromptWriter
) -> DatasetRow:
    # Histories are evenly spaced from the first request on, so that even a short warm-up has one.
    share = workload.history_pct / 100
    has_history = math.ceil((conversation + 1) * share) > math.ceil(conversation * share)
    earlier = writer.history(workload.history_tokens) if has_history else []
    if not earlier and not workload.images:
        return row
    content: object = row.prompt
    if workload.images:
        urls = [writer.image_url() for _ in range(workload.images)]
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        content = [*images, {"type": "text", "text": row.prompt}]
    roles = itertools.cycle(("user", "assistant"))
    messages = tuple({"role": next(roles), "content": each} for each in [*earlier, content])
    return replace(row, prompt=" ".join([*earlier, row.prompt or ""]), messages=messages)


def _openings(
    workload: Workload, lengths: list[int], writer: PromptWriter, rng: np.random.Generator
) -> list[str]:
    """Write the first prompt of each conversation."""
    shared, count = workload.shared_prefix_tokens, len(lengths)
    if not shared:
        return [writer.opening(tokens) for tokens in lengths]
    prefixes = [writer.opening(shared) for _ in range(min(count, workload.shared_prefixes))]
    # Shuffle the prefixes, since in order they could line up with round-robin over the instances.
    choices = rng.permutation(count) % len(prefixes)
    return [
        prefixes[choice] + writer.continuation(max(1, tokens - shared))
        for choice, tokens in zip(choices, lengths, strict=True)
    ]


def _warm_up_rows(rows: tuple[DatasetRow, ...], count: int) -> tuple[DatasetRow, ...]:
    """Copy the rows' lengths but not their text, which would fill the prefix cache."""
    return tuple(
        DatasetRow(None, row.prompt_tokens, row.output_tokens)
        for row in (rows[index % len(rows)] for index in range(count))
    )


def _with_prompts(
    rows: tuple[DatasetRow, ...], writer: PromptWriter, source: str
) -> tuple[DatasetRow, ...]:
    if sum(row.prompt_tokens for row in rows) > MAX_TOTAL_PROMPT_TOKENS:
        raise BadInput(
            f"{source}: more than {MAX_TOTAL_PROMPT_TOKENS:,} prompt tokens. Send fewer requests."
        )
    blocks: dict[tuple[int | str, int, bool], str] = {}

    def prompt_of(row: DatasetRow) -> str:
        text, left = "", row.prompt_tokens
        for name in row.blocks[: math.ceil(left / row.block_tokens)]:
            size = min(left, row.block_tokens)
            key = (name, size, not text)
            if key not in blocks:
                blocks[key] = writer.continuation(size) if text else writer.opening(size)
            text, left = text + blocks[key], left - size
        return text + writer.continuation(left) if text else writer.opening(left)

    return tuple(row if row.prompt else replace(row, prompt=prompt_of(row)) for row in rows)


def _due_times_s(
    workload: Workload, conversations: list[list[DatasetRow]], rng: np.random.Generator
) -> list[float] | None:
    """Return when each conversation starts, or None if each starts when a slot is free."""
    count = len(conversations)
    if workload.rate and workload.rate != "max":
        mean_turns = sum(map(len, conversations)) / count
        gaps = rng.gamma(workload.burstiness, size=count - 1) + 1e-12
        # Scale the gaps to the exact rate, so that throughput does not vary with the seed.
        scale_s = (count - 1) * mean_turns / workload.rate / (gaps.sum() or 1)
        return [0.0, *(gaps.cumsum() * scale_s).tolist()]
    times_s = [first.time_s for first, *_ in conversations if first.time_s is not None]
    if workload.concurrency or not times_s:
        return None
    first_s = min(times_s)
    return [time_s - first_s for time_s in times_s]
