"""The summary of `genai-perf analyze`: a row for each run of a sweep, then a table of GPUs."""

import re
from itertools import takewhile

from perfci.errors import BadInput
from perfci.formats.aiperf import LATENCIES, RATES
from perfci.formats.labels import STATISTICS, key_of
from perfci.formats.numbers import Numbers, scale_of
from perfci.formats.result import BenchmarkResult, unread_note, workload_of
from perfci.formats.settings import settings_of
from perfci.formats.tables import TableRow, find_table, numbers_in
from perfci.metrics import METRICS

_SWEPT = ("isl", "num_prompts", "num_dataset_entries", "batch_size")
_NOT_FIGURES = ("config_name", "concurrency", "request_rate", *_SWEPT)
_RUN_NUMBER = re.compile(r"_run_config_\d+$")

# A metric, and the factor from the column's unit to the metric's.
Column = tuple[str, float]


def read(text: str, source: str) -> list[BenchmarkResult]:
    rows = find_table(text, source, _is_header)
    if not rows:
        return []
    header = rows[0].cells
    columns = {at: column for at, label in enumerate(header) if (column := _column(label))}
    runs = list(takewhile(lambda row: "gpu" not in map(key_of, row.cells), rows[1:]))
    unread = [label for label in header if not _column(label) and key_of(label) not in _NOT_FIGURES]
    if len(runs) < len(rows) - 1:
        unread.append("the table of GPUs")
    runs = [row for row in runs if row.cells != header and not row.is_sum]
    numbers, notes = numbers_in(runs, list(columns)), unread_note(filter(None, unread))
    return [_result(row, header, columns, numbers, notes, source) for row in runs]


def _is_header(cells: list[str]) -> bool:
    return "config_name" in map(key_of, cells) and any(map(_column, cells))


def _column(label: str) -> Column | None:
    name, _, unit = label.partition("(")
    statistic, _, rest = key_of(name).partition("_")
    if rate := RATES.get(rest if statistic == "avg" else key_of(name)):
        return rate, 1
    scale = scale_of(unit.strip(") "), "ms")
    if statistic in STATISTICS and rest in LATENCIES and scale:
        return f"{LATENCIES[rest]}_{STATISTICS[statistic]}_ms", scale
    return None


def _result(
    row: TableRow,
    header: list[str],
    columns: dict[int, Column],
    numbers: Numbers,
    notes: tuple[str, ...],
    source: str,
) -> BenchmarkResult:
    where = f"{source}, line {row.line}"
    if any(row.cells[len(header) :]) or len(row.cells) <= max(columns):
        raise BadInput(f"{where}: its cells do not match the header's. Is the file cut short?")
    metrics = {}
    for at, (name, scale) in columns.items():
        value = numbers.read(row.at(at), f"{where}: {header[at]}", METRICS[name].unit, scale)
        if value is not None:
            metrics[name] = value
    cells = {key_of(label): row.at(at) for at, label in enumerate(header)}
    load = {
        key: numbers.read(cells[key], f"{where}: {key}")
        for key in ("concurrency", "request_rate", *_SWEPT)
        if key in cells
    }
    model = _RUN_NUMBER.sub("", cells["config_name"])
    return BenchmarkResult(
        format="genai-perf-sweep",
        source=where,
        metrics=metrics,
        notes=notes,
        workload=workload_of(
            model, concurrency=load.get("concurrency"), rate=load.get("request_rate")
        ),
        settings=settings_of({key: load.get(key) for key in _SWEPT}),
    )
