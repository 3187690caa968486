"""Whether other processes' load, and not the code, may be what sets a round's arms apart.

Load that falls on both arms alike is noise, which the statistics allow for. So a round is void
only where one arm met clearly more of it, waited clearly longer for a CPU, and came out worse.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from perfci.metrics import METRICS
from perfci.suite.model import Scenario
from perfci.wire.results import Trial
from workers.probes.host import CpuContention

MIN_EXTRA_CORES = 0.25
# Where the cores are full in both trials, more load shows only as a longer queue.
MIN_EXTRA_THREADS = 2
MIN_THREADS_RATIO = 2
# Less than this is within the scheduler's ordinary jitter.
MIN_EXTRA_WAIT_S = 0.05
# This compares the wait for each CPU-second, which even load keeps the same whatever head needs.
MIN_WAIT_RATIO = 1.5

_COMPARED_ARMS = ({"head", "base"}, {"head", "head-reference"}, {"base", "base-reference"})


@dataclass(frozen=True)
class Observed:
    trial: Trial
    # One for each host of the run.
    contention: Sequence[CpuContention | None]


def uneven_load(scenario: Scenario, latest: Observed, earlier: Sequence[Observed]) -> str | None:
    """Say why the latest trial cannot be compared with the earlier ones of its round, if so."""
    arms = latest.trial.arms
    # A reference that both sides share is only judged against a budget.
    is_shared = "base" in arms and "base-reference" not in arms
    is_judged = not is_shared or scenario.max_overhead_pct is not None
    pairs = _COMPARED_ARMS if is_judged else _COMPARED_ARMS[:1]
    for other in earlier:
        if {latest.trial.arm, other.trial.arm} in pairs:
            reason = _slowed(scenario, latest, other) or _slowed(scenario, other, latest)
            if reason:
                return reason
    return None


def _slowed(scenario: Scenario, suspect: Observed, other: Observed) -> str | None:
    worse_in = [m for m in scenario.watch if _is_worse(scenario, m, suspect.trial, other.trial)]
    if not worse_in:
        return None
    effect_pct = min(scenario.min_effect_pct_of(metric) for metric in worse_in)
    for busy, calm in zip(suspect.contention, other.contention, strict=False):
        if busy and calm and _could_explain(effect_pct, busy, calm):
            return (
                f"the host was busy: other processes kept {suspect.trial.arm}'s server waiting "
                f"{busy.wait_s:.2f} s for a CPU and {other.trial.arm}'s {calm.wait_s:.2f} s "
                f"(their load was {_load(busy):.1f} against {_load(calm):.1f})"
            )
    return None


def _load(contention: CpuContention) -> float:
    """Count the others' running and waiting threads, as a load average does."""
    return max(contention.other_cores, contention.other_threads)


def _is_worse(scenario: Scenario, metric: str, trial: Trial, other: Trial) -> bool:
    if METRICS[metric].is_counted or metric not in trial.metrics.keys() & other.metrics.keys():
        return False
    worsening_pct = METRICS[metric].worsening_pct(
        other.metrics[metric], trial.metrics[metric], scenario.offset_of(metric)
    )
    return worsening_pct is not None and worsening_pct >= scenario.min_effect_pct_of(metric)


def _could_explain(effect_pct: float, busy: CpuContention, calm: CpuContention) -> bool:
    extra_wait_s = busy.wait_s - calm.wait_s
    met_more_load = (
        busy.other_cores - calm.other_cores >= MIN_EXTRA_CORES
        or busy.other_threads
        >= max(calm.other_threads + MIN_EXTRA_THREADS, calm.other_threads * MIN_THREADS_RATIO)
    )
    return (
        met_more_load
        and extra_wait_s >= MIN_EXTRA_WAIT_S
        # Half, since the server's own share of the CPUs takes part of the wait with it.
        and 100 * extra_wait_s / calm.window_s >= effect_pct / 2
        and busy.wait_s / busy.server_s >= MIN_WAIT_RATIO * calm.wait_s / calm.server_s
    )
