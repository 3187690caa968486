"""Requests from a file: ShareGPT conversations, or a trace with one JSON object for each."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from perfci.errors import BadInput
from workers.load.json_rows import json_rows
from workers.load.tokenizer import Tokenizer, version_of

# What one of a Mooncake trace's `hash_ids` stands for.
TRACE_BLOCK_TOKENS = 512
_MAX_TOKENS = 1_000_000
_MAX_TRACE_S = 86_400
# The conversations that `vllm bench serve` keeps.
_MIN_TURN_TOKENS, _MAX_QUESTION_TOKENS, _MAX_CONVERSATION_TOKENS = 4, 1024, 2048


@dataclass(frozen=True)
class Row:
    # None: text of this length is made up.
    prompt: str | None
    prompt_tokens: int
    output_tokens: int | None
    time_s: float | None = None
    blocks: tuple[int | str, ...] = ()
    block_tokens: int = TRACE_BLOCK_TOKENS
    messages: tuple[dict[str, Any], ...] = ()
    session: str | None = None
    pause_s: float | None = None
    unread_length: str | None = None


def read_rows(
    path: Path, count: int, tokenizer: Tokenizer | None, turns: int = 1
) -> tuple[Row, ...]:
    """The first usable rows, `count` at most."""
    return _read_rows(path, count, tokenizer, version_of(path))


@lru_cache(maxsize=1)
def _read_rows(
    path: Path, count: int, tokenizer: Tokenizer | None, _version: object
) -> tuple[Row, ...]:
    rows: list[Row] = []
    for number, value in enumerate(json_rows(path), start=1):
        try:
            row = _row_of(value, tokenizer)
            if row and rows:
                _check_time(row, rows[0])
        except ValueError as error:
            raise BadInput(f"{path}: row {number}: {error}.") from error
        rows += [row] if row else []
        if len(rows) == count:
            break
    if not rows:
        raise BadInput(
            f"{path}: holds no usable row. Give a JSON-lines trace, or ShareGPT conversations "
            f"whose first two turns have {_MIN_TURN_TOKENS} to {_MAX_QUESTION_TOKENS} tokens each."
        )
    return tuple(rows)


def _check_time(row: Row, first: Row) -> None:
    if (row.time_s is None) != (first.time_s is None):
        raise ValueError('give "timestamp" in every row or in none')
    if abs((row.time_s or 0) - (first.time_s or 0)) > _MAX_TRACE_S:
        raise ValueError('"timestamp" is more than a day from the first; give it in milliseconds')


def _row_of(value: Any, tokenizer: Tokenizer | None) -> Row | None:
    if not isinstance(value, dict):
        raise ValueError('is not an object; write it like {"prompt": "...", "output_tokens": 64}')
    fields = {key.strip().lower(): item for key, item in value.items() if item is not None}
    if "conversations" in fields:
        return _row_of_conversation(fields["conversations"], tokenizer)
    prompt = _text(fields["prompt"], "prompt") if "prompt" in fields else None
    length = (
        _count(prompt, tokenizer) if prompt else _tokens(fields, "prompt_tokens", "input_length")
    )
    if not length:
        raise ValueError('has no "prompt", "prompt_tokens" or "conversations"; add one')
    blocks = _blocks(fields.get("hash_ids", []))
    time_s = _number(fields, "timestamp") / 1000 if "timestamp" in fields else None
    output_tokens = _tokens(fields, "output_tokens", "output_length")
    return Row(prompt, length, output_tokens, time_s, blocks)


def _blocks(given: Any) -> tuple[int | str, ...]:
    if isinstance(given, list):
        # pandas writes 1.0 for 1.
        names = [int(n) if isinstance(n, float) and n.is_integer() else n for n in given]
        if all(isinstance(name, int | str) for name in names):
            return tuple(names)
    raise ValueError('"hash_ids" must be a list of whole numbers')


def _row_of_conversation(turns: Any, tokenizer: Tokenizer | None) -> Row | None:
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise ValueError('"conversations" must be a list of turns, each with "from" and "value"')
    turns = [{key.lower(): item for key, item in turn.items()} for turn in turns]
    spoken = [turn for turn in turns if str(turn.get("from")).lower() != "system"]
    if len(spoken) < 2:
        return None
    question, answer = (_text(turn.get("value"), "value") for turn in spoken[:2])
    asked, answered = _count(question, tokenizer), _count(answer, tokenizer)
    fits = asked <= _MAX_QUESTION_TOKENS and asked + answered <= _MAX_CONVERSATION_TOKENS
    usable = fits and min(asked, answered) >= _MIN_TURN_TOKENS
    return Row(question, asked, answered) if usable else None


def _text(value: Any, key: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f'"{key}" must be text')
    # JSON can spell half a character, which cannot be sent.
    return value.encode(errors="replace").decode()


def _count(text: str, tokenizer: Tokenizer | None) -> int:
    return tokenizer.count([text])[0] if tokenizer else len(text.split())


def _tokens(fields: dict[str, Any], *keys: str) -> int | None:
    for key in keys:
        if key in fields:
            number = _number(fields, key)
            if not (number.is_integer() and 1 <= number <= _MAX_TOKENS):
                raise ValueError(f'"{key}" must be a whole number from 1 to {_MAX_TOKENS:,}')
            return int(number)
    return None


def _number(fields: dict[str, Any], key: str) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(fields[key], bool) and math.isfinite(number := float(fields[key])):
            return number
    raise ValueError(f'"{key}" must be a number')
