"""The one table of metrics, and the scale on which each one changes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Literal

ERROR_RATE = "error_rate_pct"
STEP_GAP = "step_gap_ms"
GPU_UTILIZATION = "gpu_util_mean_pct"
INSTRUCTIONS = "instructions_per_token"
GAP_INSTRUCTIONS = "gap_instructions"
STEP_INSTRUCTIONS = "step_instructions"
HOST_SHARE = "host_share_pct"
POLLING = "polling_pct"
HOST_LIMIT = "host_limit_streams"
PEAK_STREAMS = "peak_streams"
# The search for a cap ends here, since Linux has 28,000 ports for the connections to one server.
MAX_STREAMS = 24_000

Role = Literal["api_server", "engine_core", "worker", "layer"]
ROLE_LABELS: dict[Role, str] = {
    "api_server": "API server",
    "engine_core": "engine core",
    "worker": "worker",
    "layer": "layer",
}
# Stands in for a step's instructions where a caller has only the gap. It is about a millisecond.
_USUAL_STEP_INSTRUCTIONS = 3e6


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: str
    higher_is_worse: bool
    # How a change for the worse, and for the better, reads after a percentage.
    worse_word: str
    better_word: str
    # The metric is usually zero, so it changes in percentage points.
    in_points: bool = False
    # The metric is the device's wait between steps. A healthy one can be zero, so its percentages
    # are of a whole step.
    is_gap: bool = False
    # A value that is too small to matter. Percentages are of this plus the value.
    floor: float = 0.0
    # The metric comes from a launch under the instruction counter, which is never timed.
    is_counted: bool = False
    # A whole number that launches repeat, so that two sides which agree need no further round.
    is_exact: bool = False
    # The metric of which this is one process's share.
    part_of: str | None = None

    def offset(self, step_ms: float, figures: Mapping[str, float] | None = None) -> float:
        """Return what is added to both values before a percentage is taken of them.

        `figures` are base's other metrics, from which a counted gap learns the size of a step.
        """
        if not self.is_gap:
            return self.floor
        if not self.is_counted:
            return step_ms
        known = figures or {}
        step = known.get(STEP_INSTRUCTIONS, _USUAL_STEP_INSTRUCTIONS)
        return max(step - known.get(self.name, 0.0), step / 100)

    def change_pct(self, before: float, after: float, offset: float = 0) -> float | None:
        """Return the change in the metric's own direction and scale; None for one from zero."""
        if self.in_points or before == after:
            return after - before
        if before + offset == 0:
            return None
        return 100 * ((after + offset) / (before + offset) - 1)

    def typical(self, values: Sequence[float]) -> float:
        # The median of a rate that is mostly zero would hide every failure.
        return fmean(values) if self.in_points else median(values)

    def worsening_pct(self, base: float, head: float, offset: float = 0) -> float | None:
        """Return how much worse head is than base, as a ratio; None when base is zero."""
        if base + offset == 0:
            return None
        change_pct = ((head + offset) / (base + offset) - 1) * 100
        return change_pct if self.higher_is_worse else -change_pct


def instructions_of(role: Role) -> str:
    return f"{role}_{INSTRUCTIONS}"


def _counted(name: str, label: str, *, is_gap: bool = False, part_of: str | None = None) -> Metric:
    words = ("longer", "shorter") if is_gap else ("higher", "lower")
    return Metric(
        name, label, "instructions", True, *words, is_gap=is_gap, is_counted=True, part_of=part_of
    )


LATENCIES = {"ttft": "TTFT", "tpot": "TPOT", "itl": "ITL", "e2e": "end-to-end latency"}
_STATISTICS = {"mean": "mean", "p50": "median", "p90": "p90", "p99": "p99"}

_TABLE = [
    *(
        Metric(f"{latency}_{statistic}_ms", f"{word} {label}", "ms", True, "slower", "faster")
        for latency, label in LATENCIES.items()
        for statistic, word in _STATISTICS.items()
    ),
    Metric("output_tokens_per_s", "output throughput", "tokens/s", False, "lower", "higher"),
    Metric("requests_per_s", "request throughput", "requests/s", False, "lower", "higher"),
    Metric("goodput_per_s", "goodput", "requests/s", False, "lower", "higher"),
    Metric(ERROR_RATE, "failed requests", "%", True, "higher", "lower", in_points=True),
    Metric(GPU_UTILIZATION, "GPU utilization", "%", False, "lower", "higher"),
    Metric("gpu_memory_peak_mib", "peak GPU memory", "MiB", True, "higher", "lower"),
    Metric("gpu_clock_mean_mhz", "GPU clock", "MHz", False, "lower", "higher"),
    Metric("joules_per_token", "energy per token", "J", True, "higher", "lower"),
    Metric("server_cpu_ms_per_token", "server CPU per token", "ms", True, "higher", "lower"),
    Metric("server_memory_peak_mib", "peak server memory", "MiB", True, "higher", "lower"),
    # A healthy server keeps nothing. With this floor, one percent is about one KiB.
    Metric(
        "memory_per_request_kib",
        "memory kept per request",
        "KiB",
        True,
        "higher",
        "lower",
        floor=100,
    ),
    Metric("capacity_per_s", "capacity", "requests/s", False, "lower", "higher"),
    Metric(PEAK_STREAMS, "streams at once", "streams", False, "fewer", "more", is_exact=True),
    Metric(STEP_GAP, "gap between steps", "ms", True, "longer", "shorter", is_gap=True),
    Metric("startup_s", "start-up time", "s", True, "slower", "faster"),
    # From vLLM's own /metrics.
    Metric("queue_mean_requests", "waiting requests", "requests", True, "higher", "lower"),
    Metric("preemptions", "preemptions", "requests", True, "higher", "lower"),
    Metric("prefix_hit_pct", "prefix cache hits", "%", False, "lower", "higher"),
    _counted(INSTRUCTIONS, "host work per token"),
    *(
        _counted(instructions_of(role), f"{label}'s work per token", part_of=INSTRUCTIONS)
        for role, label in ROLE_LABELS.items()
    ),
    _counted(GAP_INSTRUCTIONS, "counted gap between steps", is_gap=True),
    _counted(STEP_INSTRUCTIONS, "stepping process's work per step"),
    # Estimates from the counts, which say whether a change of them matters yet.
    Metric(
        HOST_SHARE,
        "busiest process's need",
        "% of a step",
        True,
        "higher",
        "lower",
        is_counted=True,
    ),
    Metric(HOST_LIMIT, "host's limit", "streams", False, "lower", "higher", is_counted=True),
    Metric(POLLING, "work that follows the clock", "%", True, "higher", "lower", is_counted=True),
]

METRICS = {metric.name: metric for metric in _TABLE}


def metric_named(name: str) -> Metric:
    """A metric that perfci does not know is taken for a plain figure, where higher is worse."""
    return METRICS.get(name) or Metric(name, name, "", True, "higher", "lower")


def worse_sign(metric: str) -> int:
    """Return +1 where higher is worse, and -1 where lower is."""
    return 1 if metric_named(metric).higher_is_worse else -1


def with_parts(watch: Iterable[str]) -> tuple[str, ...]:
    """Return the watched metrics, each with the processes' shares that are judged beside it."""
    names = (each.name for name in watch for each in (metric_named(name), *_parts_of(name)))
    return tuple(dict.fromkeys(names))


def is_counted(watch: Iterable[str]) -> bool:
    """Whether these metrics need a launch under the instruction counter."""
    return any(metric_named(name).is_counted for name in watch)


def is_timed(watch: Iterable[str]) -> bool:
    """Whether these metrics need an ordinary launch. Any launch shows failed requests."""
    others = [metric_named(name) for name in watch if name != ERROR_RATE]
    return not others or not all(metric.is_counted for metric in others)


def is_noisy(watch: Iterable[str]) -> bool:
    """Whether these metrics take several rounds, whatever the first one shows."""
    return is_timed(name for name in watch if not metric_named(name).is_exact)


def _parts_of(name: str) -> list[Metric]:
    return [metric for metric in _TABLE if metric.part_of == name]
