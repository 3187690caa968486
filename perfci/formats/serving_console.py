"""The table that vLLM's and SGLang's serving benchmarks print, anywhere in a log."""

import re
from itertools import pairwise

from perfci.errors import BadInput
from perfci.formats.labels import key_of, metric_of
from perfci.formats.numbers import Numbers
from perfci.formats.result import BenchmarkResult, error_rate, unread_note, workload_of
from perfci.formats.settings import mean_lengths, settings_of

_TITLE = re.compile(r"Serving\sBenchmark\sResult\s*=", re.I)
_END = re.compile(r"={30}")
# This may match anywhere in a line, since CI systems and loggers add prefixes.
_FIGURE = re.compile(
    r"\b((?:Mean|Median|P\d+) (?:TTFT|TPOT|ITL|E2EL|E2E Latency) \(\w+\)"
    r"|Request throughput \(req/s\)|Successful requests|Failed requests"
    r"|Total (?:input|generated) tokens(?= *:)"
    r"|(?<!peak )Output token throughput \(tok/s\)) *:[ \t]*(\S*)",
    re.I,
)
_CONCURRENCY = re.compile(r"Max(?:imum)? req[ue]+st concurrency: +(\S+)", re.I)
_RATE = re.compile(r"(?:Traffic request rate|Request rate configured \(RPS\)): +(\S+)", re.I)
_SGLANG_ONLY = re.compile(r"\(retokenized\)|E2E Latency \(", re.I)


def read(text: str, source: str) -> list[BenchmarkResult]:
    if not _TITLE.search(text):
        return []
    log = text.replace("\t", " ")
    starts = [title.start() for title in _TITLE.finditer(log)]
    results, previous_end = [], 0
    for number, (start, limit) in enumerate(pairwise([*starts, len(log)]), 1):
        where = f"{source}, table {number}" if len(starts) > 1 else source
        closing = _END.search(log, start, limit)
        if closing is None:
            raise BadInput(
                f'{where}: the table lacks its closing line of "=", so it may be cut short. '
                "Add the rest of it, or remove it."
            )
        # Older versions print the load before the table.
        before, table = log[previous_end : closing.start()], log[start : closing.start()]
        results.append(_result(table, _workload(before), where))
        previous_end = closing.end()
    return results


def _workload(text: str) -> str:
    concurrency, rate = ([None, *each.findall(text)][-1] for each in (_CONCURRENCY, _RATE))
    return workload_of(concurrency=concurrency, rate=rate)


def _result(table: str, workload: str, source: str) -> BenchmarkResult:
    printed = _FIGURE.findall(table)
    numbers = Numbers(cell for _, cell in printed)
    figures: dict[str, float] = {}
    for label, cell in printed:
        if (value := numbers.read(cell, f"{source}: {label}")) is not None:
            figures.setdefault(key_of(label), value)
    metrics = {found[0]: figures[key] * found[1] for key in figures if (found := metric_of(key))}
    metrics |= error_rate(figures.get("successful_requests"), figures.get("failed_requests"))
    totals = map(
        figures.get, ("total_input_tokens", "total_generated_tokens", "successful_requests")
    )
    return BenchmarkResult(
        format="sglang-console" if _SGLANG_ONLY.search(table) else "vllm-console",
        source=source,
        metrics=metrics,
        notes=unread_note(label for label, _ in printed if "(" in label and not metric_of(label)),
        workload=workload,
        settings=settings_of(labels=mean_lengths(*totals)),
    )
