"""One record of a data set becomes requests. A faulty record raises ValueError."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from perfci.suite.request_parts import check_json
from workers.load.records import Message
from workers.load.tokenizer import Tokenizer

# Common tools use these names for each field. The first that a record has is used.
PROMPT_KEYS = ("prompt", "text_input")
PROMPT_LENGTH_KEYS = (
    *("prompt_tokens", "input_length", "input_len", "prompt_len", "input_tokens"),
    "prompt_tokens_count",
)
OUTPUT_KEYS = (
    *("output_tokens", "output_length", "output_len", "output_tokens_count"),
    *("expected_output_len", "completion_tokens"),
    *("max_tokens", "max_completion_tokens", "max_new_tokens", "max_output_tokens"),
)
MIN_TURN_TOKENS, MAX_QUESTION_TOKENS = 4, 1024
# With the two limits above, this keeps the ShareGPT conversations that `vllm bench serve` keeps.
_MAX_CONVERSATION_TOKENS = 2048
# Each of a trace's `hash_ids` stands for a block of this many tokens.
_MOONCAKE_BLOCK_TOKENS, _BAILIAN_BLOCK_TOKENS = 512, 16
_MAX_TOKENS = 1_000_000
_MAX_DELAY_MS = 3_600_000
_LOOKS_LIKE_A_LENGTH = re.compile(r"(out|max|gen|resp|compl|decode|answer).*(len|tok)|^osl$")

RowFields = dict[str, Any]


@dataclass(frozen=True)
class DatasetRow:
    # None: text of this length is made up.
    prompt: str | None
    prompt_tokens: int
    output_tokens: int | None
    time_s: float | None = None
    blocks: tuple[int | str, ...] = ()
    block_tokens: int = _MOONCAKE_BLOCK_TOKENS
    messages: tuple[Message, ...] = ()
    # The rows of one session are the turns of a conversation.
    session: str | None = None
    pause_s: float | None = None
    # A field that may be the output length, in a record that gives none by a known name.
    unread_length: str | None = None


def is_unanswered(record: Any) -> bool:
    """Whether it is a trace's row whose length is blank, as traces record a request that failed."""
    if not isinstance(record, dict):
        return False
    fields = {key.strip().lower(): item for key, item in record.items()}
    if any(fields.get(key) for key in (*PROMPT_KEYS, "messages", "conversations")):
        return False
    lengths = [
        [fields[k] for k in keys if k in fields] for keys in (PROMPT_LENGTH_KEYS, OUTPUT_KEYS)
    ]
    # NaN, which pandas writes for a blank, is the one value that differs from itself.
    return any(given and all(n is None or n != n for n in given) for given in lengths)


def rows_of(record: Any, number: int, tokenizer: Tokenizer | None, turns: int) -> list[DatasetRow]:
    """Convert a record to rows, taking at most `turns` turns of a ShareGPT conversation."""
    if not isinstance(record, dict):
        raise ValueError('is not an object; write it like {"prompt": "...", "output_tokens": 64}')
    fields = {key.strip().lower(): item for key, item in record.items() if item is not None}
    if "conversations" in fields:
        rows = _sharegpt_rows(fields["conversations"], tokenizer, turns)
        return [replace(row, session=f"record {number}") for row in rows]
    row = _prompt_row(fields, tokenizer)
    output_tokens = _tokens(fields, *OUTPUT_KEYS) or row.output_tokens
    lengths = (key[:40] for key in fields if _LOOKS_LIKE_A_LENGTH.search(key[:40]))
    # Alibaba's Bailian traces have times in seconds, and small blocks.
    is_bailian = "chat_id" in fields
    block_tokens = _BAILIAN_BLOCK_TOKENS if is_bailian else _MOONCAKE_BLOCK_TOKENS
    units_per_s = 1 if is_bailian else 1000
    row = replace(
        row,
        output_tokens=output_tokens,
        time_s=_number(fields, "timestamp") / units_per_s if "timestamp" in fields else None,
        blocks=_blocks(fields.get("hash_ids", [])),
        block_tokens=_tokens(fields, "block_size") or block_tokens,
        session=f"session {fields['session_id']}" if "session_id" in fields else None,
        pause_s=_pause_s(fields) if "session_id" in fields else None,
        unread_length=None if output_tokens else next(filter(str.isprintable, lengths), None),
    )
    return [row]


def _prompt_row(fields: RowFields, tokenizer: Tokenizer | None) -> DatasetRow:
    prompt = next((_text(fields[key], key) for key in PROMPT_KEYS if key in fields), None)
    if prompt and (length := _count(prompt, tokenizer)):
        return DatasetRow(prompt, length, None)
    if "messages" in fields:
        return _messages_row(fields["messages"], tokenizer)
    if stated_length := _tokens(fields, *PROMPT_LENGTH_KEYS):
        return DatasetRow(None, stated_length, None)
    raise ValueError('has no "prompt", "prompt_tokens", "messages" or "conversations"; add one')


def _messages_row(given: Any, tokenizer: Tokenizer | None) -> DatasetRow:
    """If the last message is the assistant's, it is not sent, and sets the output length."""
    if not isinstance(given, list) or not all(isinstance(each, dict) for each in given):
        raise ValueError('"messages" must be a list, each with "role" and "content"')
    check_json(given)
    messages = [{key.lower(): item for key, item in each.items()} for each in given]
    output_tokens = None
    if len(messages) > 1 and messages[-1].get("role") == "assistant":
        output_tokens = _count(_text_of_message(messages.pop()), tokenizer) or None
    if not any(message.get("content") for message in messages):
        raise ValueError('"messages" has no "content"; add some')
    prompt = "\n".join(map(_text_of_message, messages)) or " "
    return DatasetRow(
        prompt, max(1, _count(prompt, tokenizer)), output_tokens, messages=tuple(messages)
    )


def _text_of_message(message: Message) -> str:
    content = message.get("content") or ""
    if not isinstance(content, list):
        return _text(content, "content")
    parts = [part for part in content if isinstance(part, dict) and "text" in part]
    return " ".join(_text(part["text"], "text") for part in parts)


def _sharegpt_rows(given: Any, tokenizer: Tokenizer | None, turns: int) -> list[DatasetRow]:
    """Pair each question with its answer's length, and stop at the first that is unusable."""
    if not isinstance(given, list) or not all(isinstance(turn, dict) for turn in given):
        raise ValueError('"conversations" must be a list of turns, each with "from" and "value"')
    given = [{key.lower(): item for key, item in turn.items()} for turn in given]
    spoken = [turn for turn in given if str(turn.get("from")).lower() != "system"][: 2 * turns]
    rows, total = [], 0
    for pair in zip(spoken[::2], spoken[1::2], strict=False):
        question, answer = (_text(turn.get("value"), "value") for turn in pair)
        asked, answered = _count(question, tokenizer), _count(answer, tokenizer)
        total += asked + answered
        fits = asked <= MAX_QUESTION_TOKENS and total <= _MAX_CONVERSATION_TOKENS
        if not fits or min(asked, answered) < MIN_TURN_TOKENS:
            break
        rows.append(DatasetRow(question, asked, answered))
    return rows


def _blocks(given: Any) -> tuple[int | str, ...]:
    if isinstance(given, list):
        # pandas writes 1.0 for 1.
        names = [int(n) if isinstance(n, float) and n.is_integer() else n for n in given]
        if all(isinstance(name, int | str) for name in names):
            return tuple(names)
    raise ValueError('"hash_ids" must be a list of whole numbers')


def _pause_s(fields: RowFields) -> float | None:
    if "delay" not in fields:
        return None
    delay_ms = _number(fields, "delay")
    if not 0 <= delay_ms <= _MAX_DELAY_MS:
        raise ValueError('"delay" must be from 0 to an hour, in milliseconds')
    return delay_ms / 1000


def _text(value: Any, key: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f'"{key}" must be text')
    # JSON can spell half a character, which cannot be sent.
    return value.encode(errors="replace").decode()


def _count(text: str, tokenizer: Tokenizer | None) -> int:
    return tokenizer.count([text])[0] if tokenizer else len(text.split())


def _tokens(fields: RowFields, *keys: str) -> int | None:
    for key in keys:
        if key in fields:
            number = _number(fields, key)
            if not (number.is_integer() and 1 <= number <= _MAX_TOKENS):
                raise ValueError(f'"{key}" must be a whole number from 1 to {_MAX_TOKENS:,}')
            return int(number)
    return None


def _number(fields: RowFields, key: str) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(fields[key], bool) and math.isfinite(number := float(fields[key])):
            return number
    raise ValueError(f'"{key}" must be a number')
