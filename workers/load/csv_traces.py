"""Request traces in CSV, such as Azure's and BurstGPT's, as records like those of JSON traces."""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any

from dateutil.parser import parse as parse_date

from perfci.errors import BadInput
from perfci.formats.labels import key_of
from perfci.formats.tables import numbers_in, table_rows
from workers.load.dataset_rows import OUTPUT_KEYS, PROMPT_KEYS, PROMPT_LENGTH_KEYS

# Azure's, then BurstGPT's.
_RENAMED = {
    **dict.fromkeys(("context_tokens", "contexttokens", "request_tokens"), "input_length"),
    **dict.fromkeys(("generated_tokens", "generatedtokens", "response_tokens"), "output_length"),
}
_LENGTHS = (*PROMPT_LENGTH_KEYS, *OUTPUT_KEYS)
_NUMERIC = (*_LENGTHS, "delay")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.])\d{3}(?:\1\d{3})*")
_ROWS_THAT_SHOW_THE_DECIMAL_MARK = 1000


def csv_records(text: str, source: str) -> Iterator[dict[str, Any]]:
    rows = table_rows(text, source, _is_header)
    header = next(rows, None)
    if header is None:
        raise BadInput(
            f"{source}: neither JSON nor a CSV trace. A CSV needs a header with a column such as "
            '"prompt", "input_length", "ContextTokens" or "Request tokens".'
        )
    names = _names(header.cells)
    # BurstGPT's times are in seconds.
    ms_per_unit = 1000 if "request_tokens" in map(key_of, header.cells) else 1
    first = list(islice(rows, _ROWS_THAT_SHOW_THE_DECIMAL_MARK))
    figures = [at for at, name in enumerate(names) if name in (*_NUMERIC, "timestamp")]
    numbers = numbers_in([header, *first], figures)
    lengths = [row.at(at) for row in first for at in figures if names[at] in _LENGTHS]
    marks = _grouping_marks(lengths, header.separator)
    at_time = names.index("timestamp") if "timestamp" in names else None
    day_first = _has_day_first([row.at(at_time) for row in first])
    for row in chain(first, rows):
        if row.cells == header.cells or row.is_sum:
            continue
        where = f"{source}: line {row.line}"
        if any(row.cells[len(names) :]):
            raise BadInput(f"{where}: more cells than the header has. Quote any that hold a comma.")
        cells = {name: cell for name, cell in zip(names, row.cells, strict=False) if cell}
        record: dict[str, Any] = dict(cells)
        for name in {*names} & {*_NUMERIC}:
            # These traces record a request that failed with no tokens, or with none given.
            cell = cells.get(name, "")
            if name != "delay" and (grouped := _GROUPED.fullmatch(cell)) and grouped[1] in marks:
                cell = cell.replace(grouped[1], "")
            number = numbers.read(cell, where)
            record[name] = number if name == "delay" else number or None
        if "timestamp" in cells:
            cell = cells["timestamp"]
            record["timestamp"] = (
                _moment_ms(cell, day_first, where)
                if ":" in cell
                else numbers.read(cell, where, "ms", ms_per_unit)
            )
        yield record


def _names(header: list[str]) -> list[str]:
    return [_RENAMED.get(key, key) for key in map(key_of, header)]


def _is_header(cells: list[str]) -> bool:
    return not {*PROMPT_KEYS, *PROMPT_LENGTH_KEYS}.isdisjoint(_names(cells))


def _grouping_marks(lengths: list[str], separator: str) -> set[str]:
    """A length is a whole number, so the mark in one such as 1,374 can only group thousands."""
    grouped = (_GROUPED.fullmatch(cell) for cell in lengths if not cell.endswith("000"))
    return {each[1] for each in grouped if each} | ({","} if separator == "," else set())


def _has_day_first(cells: list[str]) -> bool:
    """Read a date such as 03/04/2024 in the way that keeps a trace's days closest together."""
    dates = {cell.split()[0] for cell in cells if ":" in cell and not cell[:4].isdigit()}

    def span_ms(day_first: bool) -> float:
        try:
            times_ms = [_moment_ms(date, day_first, "") for date in dates] or [0]
        except BadInput:
            return math.inf
        return max(times_ms) - min(times_ms)

    return span_ms(True) < span_ms(False)


def _moment_ms(cell: str, day_first: bool, where: str) -> float:
    try:
        moment: datetime = parse_date(
            cell, dayfirst=day_first, tzinfos=lambda _, offset_s: offset_s or 0
        )
        return 1000 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        raise BadInput(
            f"{where}: {cell[:40]!r} is not a time. Write it like 2024-01-31 10:00:00.5."
        ) from None
