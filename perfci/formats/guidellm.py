"""GuideLLM's benchmarks.json, from version 0.2 on."""

from perfci.formats.documents import Document, dig, number_of
from perfci.formats.result import BenchmarkResult, Settings, error_rate, unread_note, workload_of
from perfci.formats.settings import mean_lengths, settings_of

# Its "inter-token latency" is TPOT. Its "time per output token" includes TTFT, and is left out.
_LATENCIES = {
    "time_to_first_token_ms": ("ttft", 1),
    "inter_token_latency_ms": ("tpot", 1),
    "request_latency": ("e2e", 1000),
}
_STATISTICS = {"mean": "mean", "p50": "median", "p90": "percentiles.p90", "p99": "percentiles.p99"}
_RATES = {
    "output_tokens_per_second": "output_tokens_per_s",
    "requests_per_second": "requests_per_s",
}


def read(document: Document, source: str) -> list[BenchmarkResult]:
    benchmarks = document.get("benchmarks")
    if not isinstance(benchmarks, list):
        return []
    if not any(dig(each, "metrics", "request_latency", "successful") for each in benchmarks):
        return []
    return [
        _result(each, step, f"{source}, benchmark {step}" if len(benchmarks) > 1 else source)
        for step, each in enumerate(benchmarks, 1)
    ]


def _result(benchmark: object, step: int, source: str) -> BenchmarkResult:
    figures = dig(benchmark, "metrics")

    def figure(key: str, path: str) -> float | None:
        return number_of(dig(figures, key, "successful", *path.split(".")), f"{source}: {key}")

    metrics = {}
    for key, (latency, scale) in _LATENCIES.items():
        for statistic, path in _STATISTICS.items():
            if (value := figure(key, path)) is not None:
                metrics[f"{latency}_{statistic}_ms"] = value * scale
    for key, name in _RATES.items():
        if (rate := figure(key, "mean")) is not None:
            metrics[name] = rate
    totals = dig(figures, "request_totals") or dig(benchmark, "request_totals")
    # "Incomplete" requests were cut off by the end of the run. They did not fail.
    completed, failed = (
        number_of(dig(totals, key), f"{source}: request_totals")
        for key in ("successful", "errored")
    )
    given = figures if isinstance(figures, dict) else {}
    read_keys = {*_LATENCIES, *_RATES}
    unread = [key for key in given if key.endswith(("_ms", "_second")) and key not in read_keys]
    return BenchmarkResult(
        format="guidellm-json",
        source=source,
        metrics=metrics | error_rate(completed, failed),
        notes=unread_note(unread),
        workload=_workload(benchmark, step),
        settings=_settings(benchmark),
    )


def _settings(benchmark: object) -> Settings:
    strategy = dig(benchmark, "config", "strategy") or dig(benchmark, "args", "strategy")
    load = {"strategy": dig(strategy, "type_"), "max_concurrency": dig(strategy, "max_concurrency")}
    lengths = [
        dig(benchmark, "metrics", f"{side}_token_count", "successful", "mean")
        for side in ("prompt", "output")
    ]
    return settings_of(load, mean_lengths(*lengths))


def _workload(benchmark: object, step: int) -> str:
    config = dig(benchmark, "config") or dig(benchmark, "args")
    model = dig(config, "backend", "model") or dig(benchmark, "worker", "backend_model")
    # A sweep finds its own rates, which differ from run to run.
    if "sweep" in (dig(config, "profile", "kind"), dig(config, "profile", "type_")):
        return workload_of(model, step=step)
    strategy = dig(config, "strategy")
    streams = 1 if dig(strategy, "type_") == "synchronous" else dig(strategy, "streams")
    return workload_of(model, concurrency=streams, rate=dig(strategy, "rate"))
