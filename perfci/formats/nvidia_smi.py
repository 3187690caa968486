"""Logs of `nvidia-smi --query-gpu=... --format=csv` and of `nvidia-smi dmon`."""

import re
from statistics import fmean

from perfci.errors import BadInput
from perfci.formats.labels import COMMIT_KEYS, key_of
from perfci.formats.result import BenchmarkResult
from perfci.formats.tables import TableRow, find_table, numbers_in

# nvidia-smi's own names, and those that shell loops give the same columns.
_UTILIZATION = re.compile(
    r"(util(i[sz]ation)?_gpu|(gpu|sm)_util(i[sz]ation)?|utili[sz]ation)(_pct|_percent)?"
)
_MEMORY = re.compile(r"(gpu_)?mem(ory)?_used(_mi_?b|_mb)?")
# Memory comes in whole MiB, so a mark before its last three digits is a spreadsheet's grouping.
_THOUSANDS = re.compile(r"^([1-9]\d{0,2})[.,](\d{3}(?: MiB)?)$")
_SAMPLE = re.compile(r"\d[\d.,' ]*(%|[MG]i?B)?|\[?N/A\]?|\[Not Supported\]", re.I)
_DMON_HEADER = re.compile(r"^ *#[\s,]*(?:(?:date|time)[\s,]+)*gpu[\s,].*", re.I | re.M)


def read_csv(text: str, source: str) -> list[BenchmarkResult]:
    rows = find_table(text, source, _is_header)
    if not rows:
        return []
    header = rows[0].cells
    # A shell loop repeats the header, perhaps with a time of its own before it.
    named = next(column for column in _columns(header) if column is not None)
    titles = {cell for cell in {row.at(named) for row in rows} if _is_header([cell])}
    samples = [row for row in rows if row.at(named) not in titles and row.cells[0][:1] != "#"]
    while not header[-1]:
        header = header[:-1]
    # A lone column name may be a heading, or a key in YAML or TOML, so most rows must be readings.
    readings = (row for row in samples if _SAMPLE.fullmatch(row.at(0)))
    if len(header) == 1 and 2 * len(list(readings)) <= len(samples):
        return []
    return [_result("nvidia-smi-csv", samples, len(header), *_columns(header), source)]


def read_dmon(text: str, source: str) -> list[BenchmarkResult]:
    found = _DMON_HEADER.search(text)
    header = re.findall(r"\w+", found[0].lower()) if found else []
    if not found or not {"sm", "fb"} & set(header):
        return []
    if "pid" in header:
        raise BadInput(
            f"{source}: this is `nvidia-smi pmon`, which measures processes and not GPUs. "
            "Log with `nvidia-smi dmon` instead."
        )
    lines = enumerate(text[found.start() :].split("\n"), text.count("\n", 0, found.start()) + 1)
    rows = [TableRow(number, line.replace(",", " ").split()) for number, line in lines]
    samples = [row for row in rows if row.cells and not row.cells[0].startswith("#")]
    sm, fb = (header.index(name) if name in header else None for name in ("sm", "fb"))
    return [_result("nvidia-smi-dmon", samples, len(header), sm, fb, source)]


def _is_header(cells: list[str]) -> bool:
    is_the_command = any("--query-gpu" in cell for cell in cells)
    # Rows of different commits must not be averaged as if they were one log.
    is_history = not COMMIT_KEYS.isdisjoint(map(key_of, cells))
    is_a_mapping = any(cell.endswith(":") for cell in cells)
    return not (is_the_command or is_history or is_a_mapping) and _columns(cells) != (None, None)


def _columns(header: list[str]) -> tuple[int | None, int | None]:
    utilization, memory = (
        next((at for at, cell in enumerate(header) if name.fullmatch(key_of(cell))), None)
        for name in (_UTILIZATION, _MEMORY)
    )
    return utilization, memory


def _result(
    name: str,
    rows: list[TableRow],
    width: int,
    utilization: int | None,
    memory: int | None,
    source: str,
) -> BenchmarkResult:
    # A logger that is killed leaves half a line, and the driver's complaints land in the log too.
    whole = [row for row in rows if len(row.cells) >= width and not any(row.cells[width:])]
    whole = whole[:-1] if whole and whole[-1].is_sum else whole
    if not whole or 2 * len(whole) < len(rows):
        raise BadInput(
            f"{source}: {len(whole)} of {len(rows)} rows have the {width} cells that the header "
            "names. Check the header, or the columns that you named."
        )
    numbers = numbers_in(whole, (utilization, memory))

    def values(column: int | None, unit: str, most: float) -> list[float]:
        # A long log repeats few cells, so each is read once.
        known: dict[str, float | None] = {}
        for row in whole:
            if (cell := row.at(column)) not in known:
                where = f"{source}: line {row.line}"
                whole_mib = _THOUSANDS.sub(r"\1\2", cell) if unit == "MiB" else cell
                known[cell] = numbers.read(whole_mib, where, unit)
                if not 0 <= (known[cell] or 0) <= most:
                    raise BadInput(
                        f"{where}: no GPU reads {cell} {unit}. Check the columns' order."
                    )
        return [value for row in whole if (value := known[row.at(column)]) is not None]

    metrics, notes = {}, []
    if busy := values(utilization, "%", 100):
        metrics["gpu_util_mean_pct"] = fmean(busy)
    elif utilization is not None:
        notes.append("The log has no GPU utilization, as happens under MIG.")
    if used := values(memory, "MiB", 2**24):
        metrics["gpu_memory_peak_mib"] = max(used)
    if skipped := len(rows) - len(whole):
        notes.append(f"Lines that are not whole samples were skipped: {skipped}.")
    return BenchmarkResult(format=name, source=source, metrics=metrics, notes=tuple(notes))
