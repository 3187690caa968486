"""What Llumnix's benchmark_serving.py prints, and its *_latency_info.json."""

import re
from itertools import pairwise

import numpy as np

from perfci.errors import BadInput
from perfci.formats.documents import Document, number_of
from perfci.formats.result import BenchmarkResult, workload_of

_SUMMARY = re.compile(r"\bdur_s\s+(\S+)\s+tokens_per_s\s+\S+\s+qps\s+(\S+)")
_OUTPUT_TOKENS = re.compile(r"\bresponse_token_count\s+(\d+)\s")
_MEDIAN = re.compile(r"\bmedian_e2e_latency=([^,\s]+),")
_LATENCIES = re.compile(r"\ball_e2e_latencies=\[([^\]\n]*)(\]?)")
_OFFERED_RATE = re.compile(r"\bqps=([\d.]+)")
# Each latency's array, and the factor that turns it into milliseconds.
_ARRAYS = {
    "e2e": ("request_latencies", 1000),
    "ttft": ("prefill_token_latencies", 1),
    "tpot": ("decode_token_latencies", 1),
    "itl": ("all_decode_token_latencies", 1),
}
_JSON_NOTES = (
    "Llumnix times TTFT, TPOT and ITL inside its server, so they do not compare with a client's.",
    "Its throughput counts prompt tokens, and is left out. The printed log has output throughput.",
)


def read_json(document: Document, source: str) -> list[BenchmarkResult]:
    if not {"request_latencies", "prefill_token_latencies"} <= document.keys():
        return []
    metrics: dict[str, float] = {}
    for latency, (key, scale) in _ARRAYS.items():
        samples = _samples(document.get(key, []), f"{source}: {key}") * scale
        # A request with one token has no TPOT, and Llumnix writes 0 for it.
        metrics |= _summary(latency, samples[samples != 0] if latency == "tpot" else samples)
    workload = workload_of(rate=document.get("qps"))
    result = BenchmarkResult(
        format="llumnix-json", source=source, metrics=metrics, workload=workload, notes=_JSON_NOTES
    )
    return [result]


def read_log(text: str, source: str) -> list[BenchmarkResult]:
    summaries = list(_SUMMARY.finditer(text))
    edges = pairwise([0, *(summary.start() for summary in summaries), len(text)])
    parts = [text[start:end] for start, end in edges]
    return [
        _run(summary, *around, f"{source}, run {number}" if len(summaries) > 1 else source)
        for number, (summary, around) in enumerate(zip(summaries, pairwise(parts), strict=True), 1)
    ]


def _run(summary: re.Match[str], before: str, after: str, source: str) -> BenchmarkResult:
    duration_s = number_of(summary[1], f"{source}: dur_s")
    tokens, latencies = _OUTPUT_TOKENS.search(after), _LATENCIES.search(after)
    if not duration_s or not tokens or (latencies and not latencies[2]):
        raise BadInput(f"{source}: the summary after dur_s is cut short. Import the whole log.")
    metrics = {
        "requests_per_s": number_of(summary[2], f"{source}: qps") or 0,
        # Its own tokens_per_s counts prompt tokens too.
        "output_tokens_per_s": float(tokens[1]) / duration_s,
    }
    if latencies:
        samples_s = _samples(latencies[1].split(","), f"{source}: all_e2e_latencies")
        metrics |= _summary("e2e", samples_s * 1000)
    elif median := _MEDIAN.search(after):
        metrics["e2e_p50_ms"] = (number_of(median[1], f"{source}: median_e2e_latency") or 0) * 1000
    workload = workload_of(rate=[None, *_OFFERED_RATE.findall(before)][-1])
    return BenchmarkResult(format="llumnix-log", source=source, metrics=metrics, workload=workload)


def _samples(given: object, where: str) -> np.ndarray:
    try:
        samples = np.array([] if given == [""] else given, dtype=float)
    except (TypeError, ValueError):
        raise BadInput(f"{where}: not a list of numbers. Import the file unedited.") from None
    # Clip huge values so that sums cannot overflow. They are still large enough to be refused.
    return np.asarray(samples[np.isfinite(samples)].clip(-1e100, 1e100))


def _summary(latency: str, samples_ms: np.ndarray) -> dict[str, float]:
    if not samples_ms.size:
        return {}
    percentiles = {f"{latency}_p{p}_ms": float(np.percentile(samples_ms, p)) for p in (50, 90, 99)}
    return {f"{latency}_mean_ms": float(samples_ms.mean()), **percentiles}
