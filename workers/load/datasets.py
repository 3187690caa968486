"""Requests from a file: conversations, prompts, or a trace of lengths and times."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from perfci.errors import BadInput
from workers.load.dataset_files import records_in
from workers.load.dataset_rows import (
    MAX_QUESTION_TOKENS,
    MIN_TURN_TOKENS,
    DatasetRow,
    is_unanswered,
    rows_of,
)
from workers.load.tokenizer import Tokenizer, version_of

_MAX_TRACE_S = 86_400


def read_rows(
    path: Path, count: int, tokenizer: Tokenizer | None, turns: int = 1
) -> tuple[tuple[DatasetRow, ...], int]:
    """Return the first usable rows, `count` at most, and how many among them were skipped."""
    return _read_rows(path, count, tokenizer, turns, version_of(path))


@lru_cache(maxsize=1)
def _read_rows(
    path: Path, count: int, tokenizer: Tokenizer | None, turns: int, _version: object
) -> tuple[tuple[DatasetRow, ...], int]:
    rows: list[DatasetRow] = []
    skipped = 0
    sessions: set[str] = set()
    for number, record in enumerate(records_in(path), start=1):
        if is_unanswered(record):
            skipped += 1
            continue
        try:
            for row in rows_of(record, number, tokenizer, turns):
                is_later_turn = row.session in sessions
                # A row with a time of its own, and no delay, waits for no answer.
                if is_later_turn and row.time_s is not None and row.pause_s is None:
                    row, is_later_turn = replace(row, session=f"record {number}"), False
                if rows and not is_later_turn:
                    _check_time(row, rows[0])
                if row.session:
                    sessions.add(row.session)
                rows.append(row)
        except ValueError as error:
            raise BadInput(f"{path}: row {number}: {error}.") from error
        if len(rows) >= count:
            break
    if not rows:
        raise BadInput(
            f"{path}: holds no usable row. Give a trace, or ShareGPT conversations whose "
            f"first two turns have {MIN_TURN_TOKENS} to {MAX_QUESTION_TOKENS} tokens each."
        )
    return tuple(rows[:count]), skipped


def _check_time(row: DatasetRow, first: DatasetRow) -> None:
    if (row.time_s is None) != (first.time_s is None):
        raise ValueError('give "timestamp" in every row or in none, later turns aside')
    if abs((row.time_s or 0) - (first.time_s or 0)) > _MAX_TRACE_S:
        raise ValueError(
            '"timestamp" is more than a day from the first; check its unit, or send fewer requests'
        )
