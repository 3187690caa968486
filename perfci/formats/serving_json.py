"""The JSON of `vllm bench serve`, benchmark_serving.py, and SGLang's descendant of it."""

import hashlib
import json
import re

from perfci.formats.documents import Document, number_of
from perfci.formats.labels import key_of, metric_of
from perfci.formats.result import BenchmarkResult, Settings, error_rate, unread_note, workload_of
from perfci.formats.settings import mean_lengths, settings_of

_SGLANG_ONLY = {"total_output_tokens_retokenized", "mean_e2e_latency_ms", "median_e2e_latency_ms"}
_FIGURE = re.compile(r"(^|_)(ttft|tpot|itl|e2el?|latency|throughput|goodput|tput|intvty)(_|$)")
# The tools write these keys themselves. Other text came from --metadata, --label or --tag.
_OWN_KEY = re.compile(
    r"total_.*|max_(concurren|output_tokens_per).*|num_prompts|completed|failed|duration"
    r"|request_rate|burstiness|concurrency|accept.*|rtfx|endpoint_type|dataset_name"
    r"|(mean|median|std|p[\d.]+)_.*|(spec_decode|diffusion|probe)_.*|run_number"
)
# `vllm bench sweep` adds the run's number to each result, and then the parameters that it swept.
SWEEP_KEYS = frozenset({"run_number", "num_prompts", "completed"})
_LOAD_KEYS = ("burstiness", "dataset_name", "sharegpt_output_len", "ramp_up_strategy")
_RANDOM_LOAD_KEYS = ("random_input_len", "random_output_len", "random_range_ratio")
# A typical time per token above this is not in seconds.
_MAX_S_PER_TOKEN = 2


def read(document: Document, source: str) -> list[BenchmarkResult]:
    if not {"request_throughput", "output_throughput", "mean_ttft_ms"} & document.keys():
        return []
    in_seconds = _bare_latencies_are_seconds(document, source)
    metrics, unread = figures_in(document, source, in_seconds)
    notes = unread_note(unread)
    if in_seconds and any(metric_of(f"{key}_s") for key in document if not metric_of(key)):
        notes = ("Latencies that name no unit are read as seconds.", *notes)
    completed, failed = _counts(document, source)
    commit = document.get("commit")
    result = BenchmarkResult(
        # Both write "backend", and SGLang's may well say "vllm".
        format="sglang-jsonl" if _SGLANG_ONLY & document.keys() else "vllm-json",
        source=source,
        metrics=metrics | error_rate(completed, failed),
        notes=notes,
        workload=workload_of(
            document.get("model_id"),
            concurrency=document.get("max_concurrency"),
            rate=document.get("request_rate"),
        ),
        settings=settings_in(document),
        # From vLLM's --metadata commit=SHA.
        commit=commit if isinstance(commit, str) else "",
    )
    return [result]


def figures_in(
    document: Document, source: str, bare_latencies_in_s: bool
) -> tuple[dict[str, float], list[str]]:
    """Return the metrics and the keys of unread figures. A key with a unit beats one without."""
    metrics: dict[str, float] = {}
    unread = []
    for key, given in document.items():
        named = metric_of(key)
        is_scalar = isinstance(given, float | str)
        bare = metric_of(f"{key}_s") if bare_latencies_in_s and is_scalar else None
        if found := named or bare:
            name, scale = found
            value = number_of(given, f"{source}: {key}")
            if value is not None and (named or name not in metrics):
                metrics[name] = value * scale
        elif is_scalar and _FIGURE.search(key_of(key)):
            unread.append(key)
    return metrics, unread


def _bare_latencies_are_seconds(document: Document, source: str) -> bool:
    keys = ("mean_tpot", "median_tpot", "mean_itl", "median_itl")
    per_token = [number_of(document.get(key), f"{source}: {key}") or 0 for key in keys]
    return max(per_token) <= _MAX_S_PER_TOKEN


def settings_in(document: Document) -> Settings:
    # SGLang writes its random lengths whatever the data set.
    is_random = str(document.get("dataset_name", "random")).startswith("random")
    load_keys = _LOAD_KEYS + _RANDOM_LOAD_KEYS if is_random else _LOAD_KEYS
    labels = {
        key: value
        for key, value in document.items()
        if isinstance(value, str) and _is_users_key(key)
    }
    totals = map(document.get, ("total_input_tokens", "total_output_tokens", "completed"))
    load = {key: document.get(key) for key in load_keys} | _swept(document)
    return settings_of(load, mean_lengths(*totals) | labels)


def _is_users_key(key: str) -> bool:
    return not (metric_of(key) or _FIGURE.search(key_of(key)) or _OWN_KEY.fullmatch(key))


def _swept(document: Document) -> dict[str, object]:
    """A swept parameter may be of any type. Each of its values makes a scenario."""
    if "run_number" not in document:
        return {}
    keys = list(document)
    added_last = keys[keys.index("run_number") + 1 :]
    swept: dict[str, object] = {"num_prompts": document.get("num_prompts")}
    for key in filter(_is_users_key, keys):
        value = document[key]
        # Text is a label already, and the tool's own lists hold a value for each request.
        if isinstance(value, bool | float):
            swept[key] = value
        elif isinstance(value, dict) or (isinstance(value, list) and key in added_last):
            # A digest tells values apart without showing them, since they may hold secrets.
            swept[key] = hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
    return swept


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
