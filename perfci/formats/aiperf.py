"""The JSON and CSV summaries of AIPerf, and of GenAI-Perf, which it succeeds."""

import re
from dataclasses import dataclass, replace

from perfci.errors import BadInput
from perfci.formats.documents import Document, dig, number_of
from perfci.formats.labels import STATISTICS, key_of
from perfci.formats.numbers import scale_of
from perfci.formats.result import BenchmarkResult, Settings, error_rate, unread_note, workload_of
from perfci.formats.settings import mean_lengths, settings_of
from perfci.formats.tables import find_table, numbers_in

# Their "inter-token latency" is TPOT. The gap between chunks has a name of its own.
LATENCIES = {
    **{"time_to_first_token": "ttft", "ttft": "ttft", "request_latency": "e2e"},
    **{"inter_token_latency": "tpot", "inter_chunk_latency": "itl"},
}
RATES = {"output_token_throughput": "output_tokens_per_s", "request_throughput": "requests_per_s"}
_READ = {*LATENCIES, *RATES, "request_count", "error_request_count"}
_AIPERF_ONLY = {
    *("aiperf_version", "was_cancelled", "benchmark_duration", "inter_chunk_latency"),
    "error_request_count",
}
# GenAI-Perf dropped this row in June 2024, as it redefined inter-token latency from a gap to TPOT.
_EARLY_GENAI_PERF = "num_output_token"
_LABEL = re.compile(r"([^(]*)(?:\((.*)\))?.*", re.S)


@dataclass(frozen=True)
class _Figure:
    unit: str
    # Keys are perfci's names for the statistics.
    values: dict[str, float]


def read_json(document: Document, source: str) -> list[BenchmarkResult]:
    records = document["records"] if isinstance(document.get("records"), dict) else document
    figures = {
        key: _Figure(
            str(record["unit"]),
            {
                statistic: value
                for word, statistic in STATISTICS.items()
                if (value := number_of(record.get(word), f"{source}: {key}.{word}")) is not None
            },
        )
        for key, record in records.items()
        if key in _READ and isinstance(record, dict) and "unit" in record
    }
    if not figures:
        return []
    result = _result(figures, {*document, *records}, "json", source)
    cancelled = ("The benchmark was cancelled early.",) if document.get("was_cancelled") else ()
    given = [key for key, record in records.items() if dig(record, "unit")]
    config = document.get("input_config")
    notes = result.notes + cancelled + unread_note(key for key in given if key not in _READ)
    settings = _settings(config, records)
    return [replace(result, workload=_workload(config), settings=settings, notes=notes)]


def read_csv(text: str, source: str) -> list[BenchmarkResult]:
    rows = find_table(text, source, _is_header)
    numbers = numbers_in(rows)
    figures: dict[str, _Figure] = {}
    keys, header = set(), list[str]()
    for row in rows:
        if "metric" in (words := [key_of(cell) for cell in row.cells]):
            header = words
            continue
        label = _LABEL.fullmatch(row.at(header.index("metric")))
        assert label
        key = key_of(label[1])
        keys.add(key)
        if key not in _READ:
            continue
        where = f"{source}: line {row.line}"
        if any(row.cells[len(header) :]) or len(row.cells) < len(list(filter(None, header))):
            raise BadInput(f"{where}: its cells do not match the header's. Is the file cut short?")
        values = {
            STATISTICS.get(word, "mean"): value
            for word, cell in zip(header, row.cells, strict=False)
            if word in (*STATISTICS, "value") and (value := numbers.read(cell, where)) is not None
        }
        figure = _Figure(label[2] or "", values)
        if figures.setdefault(key, figure) != figure:
            raise BadInput(f"{where}: a second {label[1].strip()}. Give each run its own file.")
    if not figures:
        return []
    result = _result(figures, keys, "csv", source)
    return [replace(result, notes=result.notes + unread_note(sorted(keys - _READ)))]


def _is_header(cells: list[str]) -> bool:
    words = set(map(key_of, cells))
    return "metric" in words and ("avg" in words or words - {""} == {"metric", "value"})


def _result(figures: dict[str, _Figure], keys: set[str], kind: str, source: str) -> BenchmarkResult:
    latencies = LATENCIES | ({"inter_token_latency": "itl"} if _EARLY_GENAI_PERF in keys else {})
    notes = []
    if "request_latency" in figures and (
        figures.get("time_to_first_token") == figures["request_latency"]
    ):
        del latencies["time_to_first_token"]
        notes.append("Its TTFT is left out: without streaming, that is the whole request's time.")
    metrics: dict[str, float] = {}
    for key in latencies.keys() & figures.keys():
        figure = figures[key]
        if (scale := scale_of(figure.unit, "ms")) is None:
            raise BadInput(f"{source}: {key} is in {figure.unit[:20]!r}, not in ns, us, ms or s.")
        metrics |= {f"{latencies[key]}_{word}_ms": v * scale for word, v in figure.values.items()}
    means = {key: each.values["mean"] for key, each in figures.items() if "mean" in each.values}
    metrics |= {name: means[key] for key, name in RATES.items() if key in means}
    is_aiperf = bool(_AIPERF_ONLY & keys)
    if is_aiperf:
        # AIPerf leaves out a count that is zero.
        counts = ("request_count", "error_request_count")
        metrics |= error_rate(*(means.get(key) if key in keys else 0 for key in counts))
    tool = "aiperf" if is_aiperf else "genai-perf"
    return BenchmarkResult(
        format=f"{tool}-{kind}", source=source, metrics=metrics, notes=tuple(notes)
    )


def _workload(config: object) -> str:
    """Each generation of these tools keeps its settings somewhere else."""
    models = [dig(config, "endpoint", "model_names"), dig(config, "model_names")]
    model = next((dig(each, 0) for each in (*models, dig(config, "model")) if each), None)
    model = model or dig(config, "models", "items", 0, "name")
    load = (
        _measured_phase(config)
        or dig(config, "loadgen")
        or dig(config, "perf_analyzer", "stimulus")
        or config
    )
    rate = dig(load, "request_rate") or dig(load, "rate")
    return workload_of(model, concurrency=dig(load, "concurrency"), rate=rate)


def _measured_phase(config: object) -> object:
    """From AIPerf 0.11 on, the load is a list of phases, of which the warm-up is one."""
    phases = dig(config, "phases")
    for phase in phases if isinstance(phases, list) else []:
        if not dig(phase, "exclude_from_results") and dig(phase, "name") != "warmup":
            return phase
    return None


def _settings(config: object, records: Document) -> Settings:
    lengths = [dig(records, f"{side}_sequence_length", "avg") for side in ("input", "output")]
    load = {
        "endpoint": dig(config, "endpoint", "type"),
        "streaming": dig(config, "endpoint", "streaming"),
        "arrivals": dig(_measured_phase(config), "type"),
    }
    return settings_of(load, mean_lengths(*lengths))
