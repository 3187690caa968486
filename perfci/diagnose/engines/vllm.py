"""vLLM, from 0.6 on."""

import re
from collections.abc import Mapping
from statistics import median

from perfci.diagnose.engines.engine import Engine, EngineMetric

DEFAULT_BLOCK_SIZE = 16
# The logged hit rate is a running average, so only the last few reflect the steady load.
LAST_HIT_RATES = 3


def _cache_tokens_in_labels(labels: Mapping[str, str]) -> float:
    if labels.get("kv_cache_size_tokens", "").isdecimal():
        return float(labels["kv_cache_size_tokens"])
    return float(labels["num_gpu_blocks"]) * float(labels["block_size"])


def _kv_cache_tokens(log: str) -> float | None:
    if sizes := re.findall(r"KV cache size: (\d[\d,]{0,15}) tokens", log):
        return min(float(size.replace(",", "")) for size in sizes)
    blocks = re.findall(r"# (?:GPU|cuda) blocks: (\d{1,12})", log)
    block_size = re.search(r"\bblock_size=(\d{1,6})", log)
    tokens_per_block = int(block_size[1]) if block_size else DEFAULT_BLOCK_SIZE
    return min(map(int, blocks)) * tokens_per_block if blocks else None


def _preemptions(log: str) -> float | None:
    # 0.6 logs a running total; later versions, the count since their last line of statistics.
    totals = re.findall(r"total_num_cumulative_preemption=(\d{1,9})", log)
    counts = re.findall(r"Preemptions: (\d{1,9})", log)
    return max(map(int, totals), default=0) + sum(map(int, counts)) or None


def _prefix_hit_pct(log: str) -> float | None:
    rates = re.findall(r"(?<!External )Prefix cache hit rate: (?:GPU: )?(\d{1,3}\.\d+)%", log)
    return median(map(float, rates[-LAST_HIT_RATES:])) if rates else None


VLLM = Engine(
    metric_prefix="vllm",
    series={
        "num_requests_waiting": EngineMetric.WAITING_REQUESTS,
        "num_preemptions": EngineMetric.PREEMPTIONS,
        "prefix_cache_hits": EngineMetric.PREFIX_HITS,
        "prefix_cache_queries": EngineMetric.PREFIX_QUERIES,
        "gpu_prefix_cache_hit_rate": EngineMetric.PREFIX_HIT_RATE,
        "cache_config_info": EngineMetric.KV_CACHE_TOKENS,
        "spec_decode_num_drafts": EngineMetric.DRAFTS,
        "spec_decode_num_accepted_tokens": EngineMetric.ACCEPTED_DRAFT_TOKENS,
        "iteration_tokens_total_count": EngineMetric.STEPS,
        "request_queue_time_seconds_sum": EngineMetric.QUEUE_SECONDS,
        "request_queue_time_seconds_count": EngineMetric.QUEUE_COUNT,
        "request_prefill_time_seconds_sum": EngineMetric.PREFILL_SECONDS,
        "request_prefill_time_seconds_count": EngineMetric.PREFILL_COUNT,
        "time_to_first_token_seconds_sum": EngineMetric.TTFT_SECONDS,
        "time_to_first_token_seconds_count": EngineMetric.TTFT_COUNT,
        "e2e_request_latency_seconds_sum": EngineMetric.E2E_SECONDS,
        "e2e_request_latency_seconds_count": EngineMetric.E2E_COUNT,
    },
    read_labels={"cache_config_info": _cache_tokens_in_labels},
    config_line=r"Initializing an? (?:V\d )?LLM engine \(v?[^)\s]*\) with config: (.*)",
    announcements=(
        (r"Async output processing [^\n]{0,200}(?i:disabling)", "use_async_output_proc", "False"),
        (r"Asynchronous scheduling is enabled", "async_scheduling", "True"),
        (r"Async(?:hronous)? scheduling (?:is|will be) disabled", "async_scheduling", "False"),
        (r"Disabling asynchronous scheduling", "async_scheduling", "False"),
        (r"fall(?:ing )?back to the eager mode", "enforce_eager", "True"),
    ),
    negated_flags={"disable_async_output_proc": "use_async_output_proc"},
    overlap_off={"async_scheduling": "False", "use_async_output_proc": "False"},
    prefix_caching_off={"enable_prefix_caching": "False"},
    graphs_off={"enforce_eager": "True", "cudagraph_mode": "NONE"},
    backends={
        "attention back end": r"Using (?:AttentionBackendEnum\.)?(\w+(?= attention backend)|"
        r"[\w -]{0,30}(?i:attn|attention|flashinfer|xformers|triton|sdpa|mla)[\w-]{0,20}"
        r"(?= backend(?:\.| on V1)))",
        "expert back end": r"Using ([\w' -]{1,60}?) (?:MoE backend|backend for [\w ]{0,30}MoE)",
    },
    backend_settings={
        "attention back end": (
            "attention_backend",
            "attention_config.backend",
            "VLLM_ATTENTION_BACKEND",
        )
    },
    limits={
        "max_num_batched_tokens": r"max_num_batched_tokens(?:=|': )(\d{1,9})",
        "max_num_seqs": r"max_num_seqs(?:=|': )(\d{1,9})",
    },
    graphs_captured=r"Graph capturing finished",
    custom_scheduler=r"Using custom scheduler class (?:<class ')?([\w.:]{0,200}\w)",
    custom_scheduler_setting="scheduler_cls",
    kv_cache_tokens=_kv_cache_tokens,
    preemptions=_preemptions,
    prefix_hit_pct=_prefix_hit_pct,
    acceptance_length=r"Mean acceptance length: (\d{1,3}\.\d+)",
    overlapped_step="step_with_batch_queue",
    plain_step="step",
    processes_outputs="update_from_output",
    sizes_cache=r"gpu_blocks|memory_utilization|kv_cache",
    limits_streams=r"max_num_seqs",
)
