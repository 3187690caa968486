"""The one table of metrics."""

from dataclasses import dataclass

# A healthy gap can be zero, so its percentages are of the device's step plus the gap.
STEP_GAP = "step_gap_ms"
GPU_UTILIZATION = "gpu_util_mean_pct"


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: str
    higher_is_worse: bool
    # How a change for the worse, and for the better, reads after a percentage.
    worse_word: str
    better_word: str

    def worsening_pct(self, base: float, head: float, offset: float = 0) -> float | None:
        """How much worse head is than base; None when base is zero. See Scenario.offset_of."""
        if base + offset == 0:
            return None
        change_pct = ((head + offset) / (base + offset) - 1) * 100
        return change_pct if self.higher_is_worse else -change_pct


_LATENCIES = {"ttft": "TTFT", "tpot": "TPOT", "itl": "ITL", "e2e": "end-to-end latency"}
_STATISTICS = {"mean": "mean", "p50": "median", "p90": "p90", "p99": "p99"}

_TABLE = [
    *(
        Metric(f"{latency}_{statistic}_ms", f"{word} {label}", "ms", True, "slower", "faster")
        for latency, label in _LATENCIES.items()
        for statistic, word in _STATISTICS.items()
    ),
    Metric("output_tokens_per_s", "output throughput", "tokens/s", False, "lower", "higher"),
    Metric("requests_per_s", "request throughput", "requests/s", False, "lower", "higher"),
    Metric("goodput_per_s", "goodput", "requests/s", False, "lower", "higher"),
    Metric("error_rate_pct", "failed requests", "%", True, "higher", "lower"),
    Metric(GPU_UTILIZATION, "GPU utilization", "%", False, "lower", "higher"),
    Metric("gpu_memory_peak_mib", "peak GPU memory", "MiB", True, "higher", "lower"),
    Metric("gpu_clock_mean_mhz", "GPU clock", "MHz", False, "lower", "higher"),
    Metric("joules_per_token", "energy per token", "J", True, "higher", "lower"),
    Metric("server_cpu_ms_per_token", "server CPU per token", "ms", True, "higher", "lower"),
    Metric("server_memory_peak_mib", "peak server memory", "MiB", True, "higher", "lower"),
    Metric(STEP_GAP, "gap between steps", "ms", True, "longer", "shorter"),
    Metric("startup_s", "start-up time", "s", True, "slower", "faster"),
    # From vLLM's own /metrics.
    Metric("queue_mean_requests", "waiting requests", "requests", True, "higher", "lower"),
    Metric("preemptions", "preemptions", "requests", True, "higher", "lower"),
    Metric("prefix_hit_pct", "prefix cache hits", "%", False, "lower", "higher"),
]

METRICS = {metric.name: metric for metric in _TABLE}


def worse_sign(metric: str) -> int:
    """Return +1 where higher is worse, as is assumed of a metric that perfci does not know."""
    return 1 if metric not in METRICS or METRICS[metric].higher_is_worse else -1
