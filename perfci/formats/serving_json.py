"""The JSON of `vllm bench serve`, benchmark_serving.py, and SGLang's descendant of it."""

from perfci.formats.documents import Document, number_of
from perfci.formats.labels import metric_of
from perfci.formats.result import Result, error_rate, workload_of

_SGLANG_ONLY = {"total_output_tokens_retokenized", "mean_e2e_latency_ms", "median_e2e_latency_ms"}


def read(document: Document, source: str) -> list[Result]:
    named = {key: found for key in document if (found := metric_of(key))}
    if not {"request_throughput", "output_throughput", "mean_ttft_ms"} & named.keys():
        return []
    metrics = {
        name: value * scale
        for key, (name, scale) in named.items()
        if (value := number_of(document[key], f"{source}: {key}")) is not None
    }
    completed, failed = _counts(document, source)
    commit = document.get("commit")
    result = Result(
        # Both write "backend", and SGLang's may well say "vllm".
        format="sglang-jsonl" if _SGLANG_ONLY & document.keys() else "vllm-json",
        source=source,
        metrics=metrics | error_rate(completed, failed),
        workload=workload_of(
            document.get("model_id"),
            concurrency=document.get("max_concurrency"),
            rate=document.get("request_rate"),
        ),
        # From vLLM's --metadata commit=SHA.
        commit=commit if isinstance(commit, str) else "",
    )
    return [result]


def _counts(document: Document, source: str) -> tuple[float | None, float | None]:
    completed, failed, asked = (
        number_of(document.get(key), f"{source}: {key}")
        for key in ("completed", "failed", "num_prompts")
    )
    # Older versions do not count failures. Their detailed arrays have a place for every request.
    if isinstance(errors := document.get("errors"), list) and errors:
        asked = len(errors)
    if failed is None and completed is not None and asked is not None:
        failed = asked - completed
    return completed, failed
