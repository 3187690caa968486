"""Request traces in CSV, such as Azure's and BurstGPT's, as records like those of JSON traces."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any

from perfci.errors import BadInput
from perfci.formats.labels import key_of
from perfci.formats.numbers import Numbers
from perfci.formats.tables import numbers_in, table_rows
from workers.load.dataset_rows import OUTPUT_KEYS, PROMPT_KEYS, PROMPT_LENGTH_KEYS

# Azure's, then BurstGPT's.
_RENAMED = {
    **dict.fromkeys(("context_tokens", "contexttokens", "request_tokens"), "input_length"),
    **dict.fromkeys(("generated_tokens", "generatedtokens", "response_tokens"), "output_length"),
}
_NUMERIC = (*PROMPT_LENGTH_KEYS, *OUTPUT_KEYS, "delay")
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
    for row in chain(first, rows):
        if row.cells == header.cells or row.is_sum:
            continue
        where = f"{source}: line {row.line}"
        if any(row.cells[len(names) :]):
            raise BadInput(f"{where}: more cells than the header has. Quote any that hold a comma.")
        cells = {name: cell for name, cell in zip(names, row.cells, strict=False) if cell}
        record: dict[str, Any] = dict(cells)
        for name in cells.keys() & _NUMERIC:
            record[name] = numbers.read(cells[name], where)
        if "timestamp" in cells:
            record["timestamp"] = _time_ms(cells["timestamp"], ms_per_unit, numbers, where)
        # These traces record a request that failed with no tokens.
        if all(record.get(name) != 0 for name in (*PROMPT_LENGTH_KEYS, *OUTPUT_KEYS)):
            yield record


def _names(header: list[str]) -> list[str]:
    return [_RENAMED.get(key, key) for key in map(key_of, header)]


def _is_header(cells: list[str]) -> bool:
    return not {*PROMPT_KEYS, *PROMPT_LENGTH_KEYS}.isdisjoint(_names(cells))


def _time_ms(cell: str, ms_per_unit: int, numbers: Numbers, where: str) -> float | None:
    if ":" not in cell:
        return numbers.read(cell, where, "ms", ms_per_unit)
    try:
        moment = datetime.fromisoformat(cell.replace("/", "-"))
    except ValueError:
        raise BadInput(
            f"{where}: {cell[:40]!r} is not a time. Write it like 2024-01-31 10:00:00.5."
        ) from None
    return 1000 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
