"""Which metric a label means, in the words of vLLM, SGLang and perfci itself."""

import re
from functools import lru_cache

from perfci.formats.numbers import scale_of
from perfci.metrics import METRICS

_LATENCIES = {"ttft": "ttft", "tpot": "tpot", "itl": "itl", "e2e": "e2e", "e2el": "e2e"}
STATISTICS = {
    **{"mean": "mean", "avg": "mean", "median": "p50"},
    **{"p50": "p50", "p90": "p90", "p99": "p99"},
}
COMMIT_KEYS = {
    *("commit", "sha", "hash", "rev", "revision", "commit_sha", "commit_id", "commit_hash"),
    *("git_sha", "git_commit", "git_hash"),
}
_SYNONYMS = {
    "output_throughput": "output_tokens_per_s",
    "output_throughput_tok_s": "output_tokens_per_s",
    "output_throughput_tokens_s": "output_tokens_per_s",
    "output_token_throughput_tok_s": "output_tokens_per_s",
    "request_throughput": "requests_per_s",
    "request_throughput_req_s": "requests_per_s",
    "request_throughput_requests_s": "requests_per_s",
}


@lru_cache(maxsize=4096)
def key_of(label: str) -> str:
    """Both "Mean TTFT (ms)" and "meanTtftMs" become mean_ttft_ms."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z0-9])|(?<=\d)(?=[A-Z][a-z])", " ", label[:200])
    return "_".join(re.findall(r"[^\W_]+", spaced.casefold()))


@lru_cache(maxsize=4096)
def metric_of(label: str) -> tuple[str, float] | None:
    """Return the label's metric and the factor to its unit. A latency's label must name a unit."""
    key = key_of(label)
    if (name := _SYNONYMS.get(key, key)) in METRICS:
        return name, 1.0
    words = [word for word in key.replace("end_to_end", "e2e").split("_") if word != "latency"]
    if len(words) == 3 and (scale := scale_of(words[2], "ms")):
        for latency, statistic in (words[:2], words[1::-1]):
            if latency in _LATENCIES and statistic in STATISTICS:
                return f"{_LATENCIES[latency]}_{STATISTICS[statistic]}_ms", scale
    return None
