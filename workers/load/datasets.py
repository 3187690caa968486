"""Read the start of a data set of any size: a JSON array, JSON lines or CSV."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from perfci.errors import BadInput
from perfci.system.text_files import decode_text, read_start, without_a_cut_character
from workers.load.csv_traces import csv_records
from workers.load.dataset_rows import (
    MAX_QUESTION_TOKENS,
    MIN_TURN_TOKENS,
    DatasetRow,
    is_unanswered,
    rows_of,
)
from workers.load.tokenizer import Tokenizer, version_of

_MAX_TRACE_S = 86_400
MAX_BYTES_READ = 2**26

_FORMS = "Give ShareGPT JSON, one JSON object on each line, or a CSV trace."
# This includes the byte-order and end-of-file marks that concatenating files leaves.
_BETWEEN_RECORDS = " \t\n,\ufeff\x1a"
_AN_OBJECT_ON_ONE_LINE = re.compile(r"\{.*\}[ \t,\x1a]*$", re.M)
# A cut inside one of JSON's words or escapes shows as a fault this close to the end.
_LONGEST_WORD = len("false")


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
    for number, record in enumerate(_records_in(path), start=1):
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


def _records_in(path: Path) -> Iterator[Any]:
    text, is_whole = _start_of(path)
    start = text.lstrip(_BETWEEN_RECORDS)
    if _AN_OBJECT_ON_ONE_LINE.match(start):
        yield from _json_lines(text, path, is_whole)
    elif start.startswith(("[", "{")):
        yield from _json_values(start, path, is_whole)
    elif start:
        yield from csv_records(text if is_whole else text[: text.rfind("\n")], str(path))
    if not is_whole:
        raise BadInput(
            f"{path}: only its first {MAX_BYTES_READ // 2**20} MiB are read, and they hold too "
            "few usable rows. Send fewer requests."
        )


def _json_lines(text: str, path: Path, is_whole: bool) -> Iterator[Any]:
    """Use Python's parser, which locates errors and accepts the NaN that pandas writes."""
    for number, line in enumerate(io.StringIO(text), start=1):
        if not (is_whole or line.endswith("\n")):
            return
        try:
            # Parse the line as a list, since several objects may share it.
            yield from json.loads(f"[{line.strip(_BETWEEN_RECORDS)}]", strict=False)
        except json.JSONDecodeError as error:
            place = f"line {number}, column {error.colno - 1}"
            raise BadInput(f"{path}: {place}: not JSON ({error.msg}). {_FORMS}") from error
        except (RecursionError, ValueError) as error:
            raise BadInput(
                f"{path}: line {number}: a value is too deep or too long. Remove it."
            ) from error


def _json_values(text: str, path: Path, is_whole: bool) -> Iterator[Any]:
    """Yield the items of an array, or objects that span lines, read as JSON lines are."""
    if re.match(r"(\[\s*){100}", text):
        raise BadInput(f"{path}: its lists are nested too deep. {_FORMS}")
    decoder, text = json.JSONDecoder(strict=False), text.rstrip(_BETWEEN_RECORDS)
    at, is_in_array, was_cut = 0, False, False
    while at < len(text) and not was_cut:
        if text[at] in _BETWEEN_RECORDS:
            at += 1
        elif text[at] == ("]" if is_in_array else "["):
            at, is_in_array = at + 1, not is_in_array
        else:
            try:
                record, at = decoder.raw_decode(text, at)
            except json.JSONDecodeError as error:
                was_cut = "Unterminated" in error.msg or error.pos > len(text) - _LONGEST_WORD
                if not was_cut:
                    place = f"line {error.lineno}, column {error.colno}"
                    raise BadInput(f"{path}: {place}: not JSON ({error.msg}). {_FORMS}") from error
            except (RecursionError, ValueError) as error:
                raise BadInput(f"{path}: a value is too deep or too long. Remove it.") from error
            else:
                yield record
    if is_whole and (was_cut or is_in_array):
        raise BadInput(f"{path}: ends before its closing bracket. Copy or download it again.")


def _start_of(path: Path) -> tuple[str, bool]:
    data, is_whole = read_start(path, MAX_BYTES_READ)
    return decode_text(data if is_whole else without_a_cut_character(data), str(path)), is_whole
