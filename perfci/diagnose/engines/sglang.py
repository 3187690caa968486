"""SGLang."""

import re

from perfci.diagnose.engines.engine import Engine, EngineMetric


def _kv_cache_tokens(log: str) -> float | None:
    return min(map(int, re.findall(r"max_total_num_tokens=(\d{1,12})", log)), default=None)


def _preemptions(log: str) -> float | None:
    return sum(map(int, re.findall(r"#retracted_reqs: (\d{1,9})", log))) or None


def _prefix_hit_pct(log: str) -> float | None:
    batches = re.findall(r"#new-token: (\d{1,9}), #cached-token: (\d{1,9})", log)
    new = sum(int(tokens) for tokens, _ in batches)
    cached = sum(int(tokens) for _, tokens in batches)
    return 100 * cached / (new + cached) if new else None


SGLANG = Engine(
    metric_prefix="sglang",
    series={
        "num_queue_reqs": EngineMetric.WAITING_REQUESTS,
        "num_retracted_requests": EngineMetric.PREEMPTIONS,
        "cached_tokens": EngineMetric.PREFIX_HITS,
        "prompt_tokens": EngineMetric.PREFIX_QUERIES,
        "max_total_num_tokens": EngineMetric.KV_CACHE_TOKENS,
        "spec_accept_length": EngineMetric.ACCEPTANCE_LENGTH,
        "queue_time_seconds_sum": EngineMetric.QUEUE_SECONDS,
        "queue_time_seconds_count": EngineMetric.QUEUE_COUNT,
        "time_to_first_token_seconds_sum": EngineMetric.TTFT_SECONDS,
        "time_to_first_token_seconds_count": EngineMetric.TTFT_COUNT,
        "e2e_request_latency_seconds_sum": EngineMetric.E2E_SECONDS,
        "e2e_request_latency_seconds_count": EngineMetric.E2E_COUNT,
    },
    config_line=r"server_args=(?:ServerArgs\(|\{)(.*)",
    overlap_off={"disable_overlap_schedule": "True"},
    prefix_caching_off={"disable_radix_cache": "True"},
    graphs_off={
        "disable_cuda_graph": "True",
        "disable_decode_cuda_graph": "True",
        "cuda_graph_backend_decode": "disabled",
    },
    backends={
        "attention back end": r"(?:\battention_backend(?:=|': )'|specified\. Use |not set\. Use )"
        r"(\w{1,40})",
        "expert back end": r"\bmoe_runner_backend(?:=|': )'(\w{1,40})",
    },
    backend_settings={"attention back end": ("attention_backend",)},
    limits={
        "chunked_prefill_size": r"\bchunked_prefill_size=(-?\d{1,9})",
        "max_prefill_tokens": r"\bmax_prefill_tokens=(\d{1,9})",
        "max_running_requests": r"\bmax_running_requests=(\d{1,9})",
    },
    # Only decode graphs count: those for prefill or a draft model do not replace them.
    graphs_captured=r"Capture (?:target (?:decode|verify) )?(?i:cuda) graph end",
    kv_cache_tokens=_kv_cache_tokens,
    preemptions=_preemptions,
    prefix_hit_pct=_prefix_hit_pct,
    acceptance_length=r"accept len: (\d{1,3}\.\d+)",
    overlapped_step="event_loop_overlap",
    plain_step="event_loop_normal",
    processes_outputs="process_batch_result",
    sizes_cache=r"mem_fraction_static|max_total_tokens|kv_cache",
    limits_streams=r"max_running_requests",
)
