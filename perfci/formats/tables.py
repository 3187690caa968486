"""Read CSV with any common separator, skipping title rows above the header."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, tee
from typing import Any

from perfci.errors import BadInput
from perfci.formats.numbers import Numbers

_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 100
MAX_ROWS = 1_000_000
_SUMS = {"total", "totals", "grand total", "sum", "average"}


@dataclass(frozen=True, slots=True)
class TableRow:
    line: int
    cells: list[str]
    separator: str = ","

    @property
    def is_sum(self) -> bool:
        """A spreadsheet's last row often sums up the others."""
        return next(filter(None, self.cells)).casefold().rstrip(":") in _SUMS

    def at(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


def find_table(text: str, source: str, is_header: Callable[[list[str]], bool]) -> list[TableRow]:
    """Return the header and every later row that is not blank, or [] if there is no header."""
    rows = list(islice(table_rows(text, source, is_header), MAX_ROWS + 2))
    if len(rows) > MAX_ROWS + 1:
        raise BadInput(f"{source}: a table may have {MAX_ROWS:,} rows. Import it in parts.")
    return rows


def table_rows(
    text: str, source: str, is_header: Callable[[list[str]], bool]
) -> Iterator[TableRow]:
    """Yield the rows that `find_table` returns, reading no further than the caller does."""
    found = []
    for separator in _SEPARATORS:
        try:
            first = islice(_rows(text[: 2**18], source, separator), _MAX_TITLE_ROWS)
            header = next((row for row in first if is_header(row.cells)), None)
        except BadInput:
            continue
        if header:
            found.append((len(header.cells), header.line, separator))
    if not found:
        return iter(())
    _, line, separator = max(found, key=lambda each: each[0])
    return (row for row in _rows(text, source, separator) if row.line >= line)


def numbers_in(rows: Sequence[TableRow], columns: Sequence[int | None] | None = None) -> Numbers:
    """Return a reader for the figures in these columns, or in all columns."""
    cells = (c for row in rows for c in (row.cells if columns is None else map(row.at, columns)))
    # Spreadsheets use semicolons in just those locales where the comma is the decimal mark.
    return Numbers(cells, comma_is_decimal=bool(rows) and rows[0].separator == ";")


def _rows(text: str, source: str, separator: str) -> Iterator[TableRow]:
    # The default limit would reject a long prompt. Callers limit the text's size.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
    lines, again = tee(io.StringIO(text))
    reader, start = csv.reader(lines, **dialect), 1
    try:
        for cells in reader:
            own = list(islice(again, reader.line_num - start + 1))
            if len(own) > 1 or any("\n" in cell for cell in cells[-1:]):
                # A quote that is left open swallows the lines up to the next quote, or all of them.
                list(csv.reader(own, strict=True, **dialect))
            stripped = [cell.strip() for cell in cells]
            if any(stripped):
                yield TableRow(reader.line_num, stripped, separator)
            start = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(
            f"{source}: line {start}: a quote is opened and never closed. Close it, and write a "
            'quote inside a cell as "".'
        ) from error
