"""inference-perf's `*_lifecycle_metrics.json`, of one stage or of all. Its times are in seconds."""

from perfci.formats.documents import Document, dig, number_of
from perfci.formats.labels import STATISTICS
from perfci.formats.result import BenchmarkResult, error_rate, unread_note, workload_of
from perfci.formats.settings import mean_lengths, settings_of

# Its "normalized" time per output token includes TTFT, and is left out.
_LATENCIES = {
    "time_to_first_token": "ttft",
    "time_per_output_token": "tpot",
    "inter_token_latency": "itl",
    "request_latency": "e2e",
}
_RATES = {"output_tokens_per_sec": "output_tokens_per_s", "requests_per_sec": "requests_per_s"}


def read(document: Document, source: str) -> list[BenchmarkResult]:
    successes = document.get("successes")
    if "load_summary" not in document or not isinstance(successes, dict):
        return []

    def figure(*path: str) -> float | None:
        return number_of(dig(document, *path), f"{source}: {'.'.join(path)}")

    metrics = error_rate(figure("successes", "count"), figure("failures", "count"))
    for key, latency in _LATENCIES.items():
        for word, statistic in STATISTICS.items():
            if (seconds := figure("successes", "latency", key, word)) is not None:
                metrics[f"{latency}_{statistic}_ms"] = 1000 * seconds
    for key, name in _RATES.items():
        if (rate := figure("successes", "throughput", key)) is not None:
            metrics[name] = rate
    tables = [successes.get("latency"), successes.get("throughput")]
    given = [key for table in tables if isinstance(table, dict) for key in table]
    concurrency = dig(document, "load_summary", "concurrency")
    # A stage with a fixed concurrency states a rate only so that all its requests are ready.
    asked_rate = None if concurrency else dig(document, "load_summary", "requested_rate")
    lengths = [dig(successes, key, "mean") for key in ("prompt_len", "output_len")]
    result = BenchmarkResult(
        format="inference-perf-json",
        source=source,
        metrics=metrics,
        notes=unread_note(key for key in given if key not in _LATENCIES | _RATES),
        workload=workload_of(concurrency=concurrency, rate=asked_rate),
        settings=settings_of(labels=mean_lengths(*lengths)),
    )
    return [result]
