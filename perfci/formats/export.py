"""perfci's own export, as JSON and as CSV. Both import again."""

import csv
import io
import json
from collections.abc import Iterable, Iterator

from perfci.errors import BadInput
from perfci.formats.documents import Document, number_of
from perfci.formats.result import BenchmarkResult, fields_of, validated
from perfci.metrics import METRICS

FORMAT = "perfci-json"
PLACE_FIELDS = ("commit", "scenario", "testbed", "role", "fingerprint", "simulated")

_VERSION = 1
# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_GUARDED = (*"=+-@'", *"\uff1d\uff0b\uff0d\uff20")


def as_json(results: Iterable[BenchmarkResult]) -> Iterator[str]:
    """Write one JSON value, with a result on each line."""
    yield f'{{"perfci_export": {_VERSION}, "results": ['
    for index, result in enumerate(results):
        line = json.dumps(fields_of(result), ensure_ascii=False, separators=(",", ":"))
        yield f"{',' if index else ''}\n{line}"
    yield "\n]}\n"


def as_csv(results: Iterable[BenchmarkResult]) -> Iterator[str]:
    yield _line([*PLACE_FIELDS, *METRICS, "rounds"])
    for result in results:
        place = [guarded(getattr(result, name) or "") for name in PLACE_FIELDS]
        rounds = json.dumps(result.rounds) if result.rounds else ""
        yield _line([*place, *(result.metrics.get(name, "") for name in METRICS), rounds])


def read(document: Document, source: str) -> list[BenchmarkResult]:
    if "perfci_export" not in document:
        return []
    if number_of(document["perfci_export"], f"{source}: perfci_export") != _VERSION:
        raise BadInput(f"{source}: exported by a newer perfci. Upgrade this one.")
    results = document.get("results")
    if not isinstance(results, list) or not results:
        raise BadInput(f"{source}: this export holds no results.")
    return [
        exported_result(fields, f"{source}, result {number}")
        for number, fields in enumerate(results, 1)
    ]


def exported_result(fields: object, source: str) -> BenchmarkResult:
    given = {"format": FORMAT, "source": source, **fields} if isinstance(fields, dict) else fields
    return validated(given, source)


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_guard(cell[1:]) else cell


def guarded(text: str) -> str:
    return f"'{text}" if _needs_guard(text) else text


def _needs_guard(text: str) -> bool:
    return text.lstrip().startswith(_GUARDED) or text.startswith(("\t", "\r"))


def _line(cells: list[object]) -> str:
    line = io.StringIO()
    # Text is always quoted, so that a spreadsheet that splits at ";" finds no formula inside it.
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return line.getvalue()
