"""A table of commits and metrics: a column for each metric, or `metric` and `value` columns."""

import json
import re
from dataclasses import replace

from perfci.errors import BadInput
from perfci.formats.export import PLACE_FIELDS, unguarded
from perfci.formats.labels import COMMIT_KEYS, key_of, metric_of
from perfci.formats.numbers import Numbers, scale_of
from perfci.formats.result import MAX_RESULTS, BenchmarkResult, listing_note, validated, workload_of
from perfci.formats.serving_json import SWEEP_KEYS, settings_in
from perfci.formats.tables import TableRow, find_table, numbers_in
from perfci.metrics import METRICS

_SYNONYMS = {
    **dict.fromkeys(COMMIT_KEYS, "commit"),
    **{"max_concurrency": "concurrency", "request_rate": "rate", "model_id": "model"},
}
_FIELDS = {*PLACE_FIELDS, "rounds", "model", "concurrency", "rate", "metric", "value"}


def read(text: str, source: str) -> list[BenchmarkResult]:
    rows = find_table(text, source, _is_header)
    if not rows:
        return []
    header = rows[0].cells
    _refuse_if_transposed(rows, source)
    if len(rows) > MAX_RESULTS + 1:
        raise BadInput(f"{source}: one import takes {MAX_RESULTS:,} results. Import it in parts.")
    columns = _columns(header, source)
    figures = [at for name, at in columns.items() if name in METRICS or name == "value"]
    numbers = numbers_in(rows, figures)
    results, blank_rows, skipped = [], [], []
    # Each row is freed once it is read, so that a long table is not in memory twice.
    rows.reverse()
    while rows:
        row = rows.pop()
        if row.cells == header or _holds_units(row, columns):
            continue
        is_aside = row.is_sum or row.cells[0].startswith("#")
        result = None if is_aside else _result(row, header, columns, numbers, source)
        if result and result.metrics:
            results.append(result)
            continue
        skipped.append(str(row.line))
        if result and result.commit and result.blank:
            blank_rows.append(result)
    if not results:
        raise BadInput(
            f"{source}: no row under the header has a figure of one of perfci's metrics."
        )
    settings = {key for each in results for key in each.settings.load | each.settings.labels}
    unused = [
        cell
        for at, cell in enumerate(header)
        if cell and at not in columns.values() and key_of(cell) not in settings
    ]
    notes = listing_note("Columns not read", unused) + listing_note("Lines with no result", skipped)
    return [replace(results[0], notes=notes), *results[1:], *blank_rows]


def _refuse_if_transposed(rows: list[TableRow], source: str) -> None:
    """Refuse a table with metrics in rows, whose first row would be mistaken for the header."""
    label, *others = filter(None, rows[0].cells)
    at = rows[0].cells.index(label)
    below = [row.at(at) for row in rows[1:10] if row.at(at) != label]
    has_figures = all(re.fullmatch(r"[-+]?[\d.,' ]+ ?\S*", cell) for cell in others)
    if metric_of(label) and (has_figures or any(map(metric_of, below))):
        raise BadInput(
            f"{source}, line {rows[0].line}: this table has its metrics in rows. Transpose it, so "
            "that each metric is a column, or write one figure a row under commit,metric,value."
        )


def _name_of(label: str) -> str:
    key = key_of(label)
    return metric[0] if (metric := metric_of(label)) else _SYNONYMS.get(key, key)


def _is_header(cells: list[str]) -> bool:
    names = set(map(_name_of, cells))
    if {"metric", "value"} <= names:
        return "commit" in names
    return bool(names & METRICS.keys()) and len(names - {""}) > 1


def _holds_units(row: TableRow, columns: dict[str, int]) -> bool:
    cells = [(METRICS[name].unit, row.at(at)) for name, at in columns.items() if name in METRICS]
    given = [(unit, cell.strip("()[]")) for unit, cell in cells if cell]
    return bool(given) and all(scale_of(cell, unit) == 1 for unit, cell in given)


def _columns(header: list[str], source: str) -> dict[str, int]:
    columns: dict[str, int] = {}
    for at, label in enumerate(header):
        if (name := _name_of(label)) in _FIELDS or name in METRICS:
            first = header[columns.setdefault(name, at)]
            # vLLM's own keys give the median twice, as median_ and as p50_.
            if columns[name] != at and not ("p50" in name and key_of(first) != key_of(label)):
                raise BadInput(f'{source}: "{first}" and "{label}" are both {name}. Remove one.')
    return columns


def _result(
    row: TableRow, header: list[str], columns: dict[str, int], numbers: Numbers, source: str
) -> BenchmarkResult:
    where = f"{source}, line {row.line}"
    if any(row.cells[len(header) :]):
        raise BadInput(
            f"{where}: more cells than the header's {len(header)}. Quote any that hold a comma."
        )
    cells = {name: row.at(at) for name, at in columns.items()}
    labelled = [(header[at], row.at(at)) for name, at in columns.items() if name in METRICS]
    metrics: dict[str, float] = {}
    blank = []
    for label, cell in (*labelled, (cells.get("metric", ""), cells.get("value", ""))):
        if metric := metric_of(label):
            name, scale = metric
            value = numbers.read(cell, f"{where}: {label}", METRICS[name].unit, scale)
            if value is None:
                blank.append(name)
            else:
                metrics[name] = value
    fields: dict[str, object] = {
        name: cells[name].lower() if name == "role" else unguarded(cells[name])
        for name in PLACE_FIELDS
        if cells.get(name)
    }
    # In anyone else's table, a column of this name is a count.
    if cells.get("fingerprint") and cells.get("rounds"):
        try:
            fields["rounds"] = json.loads(cells["rounds"])
        except (ValueError, RecursionError):
            raise BadInput(f"{where}: rounds is not as it was exported. Empty it.") from None
    load = {name: cells.get(name, "").replace(",", ".") for name in ("concurrency", "rate")}
    fields["workload"] = workload_of(cells.get("model"), **load)
    if SWEEP_KEYS.issubset(map(key_of, header)):
        fields["settings"] = settings_in(_as_document(header, row))
    fields |= {"format": "csv", "source": where, "metrics": metrics, "blank": blank}
    return validated(fields, where)


def _as_document(header: list[str], row: TableRow) -> dict[str, object]:
    """Undo what `vllm bench sweep` did when it wrote its JSON results as summary.csv."""

    def value_of(cell: str) -> object:
        if cell.startswith("{"):
            return {"": cell}
        if cell.startswith("["):
            return [cell]
        return float(cell.replace(",", ".")) if re.fullmatch(r"-?\d+([.,]\d+)?", cell) else cell

    named = zip(map(key_of, header), row.cells, strict=False)
    # The first column is pandas's index, which has no name until it is read and saved again.
    return {key: value_of(cell) for key, cell in named if cell and key and key != "unnamed_0"}
