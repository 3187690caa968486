"""The charts of one run, from the files of its trials and from the rest of its sweep."""

import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from dashboard.models import Run, Trial
from dashboard.summaries.runs import Account, runs_beside
from dashboard.trends.selection import GPU_UTILIZATION, THROUGHPUT
from perfci.charts.trials import Load, distribution_figure, gpus_figure, sweep_figure
from perfci.metrics import METRICS
from perfci.suite.model import Scenario
from perfci.wire.results import ArmName

LATENCIES = {"ttft": "TTFT", "tpot": "TPOT", "itl": "ITL", "e2e": "end-to-end latency"}
# Unpacked. Workers upload these files, and a small one can unpack to any size.
MAX_ARRAY_BYTES = 64 * 2**20
MAX_SAMPLES_PER_TRIAL = 20_000


@dataclass(frozen=True)
class RunChart:
    title: str
    # Of a width.
    draw: Callable[[int], Figure]


def charts_of(account: Account) -> dict[str, RunChart]:
    """Those that there is something to draw for, by their name in a URL."""
    run, charts = account.run, {}
    if run.kind == Run.Kind.PROFILE or not run.rounds or run.outcome == "failed":
        return {}
    sampled = [arm.trial for arm in account.arms if (arm.trial.folder / "samples.npz").exists()]
    for name, label in LATENCIES.items():
        if any(f"{name}_p50_ms" in trial.result.metrics for trial in sampled):
            title = f"Distribution of {label}"
            charts[name] = RunChart(title, partial(_distribution, account, name))
    for arm in account.arms:
        path = arm.trial.folder / "gpus.npz"
        if GPU_UTILIZATION in arm.trial.result.metrics and path.exists():
            title = f"GPU utilization of {arm.label}, round {arm.trial.round + 1}"
            charts[f"gpus-{arm.name}"] = RunChart(title, partial(_gpus, run, path))
    if len(sweep := _sweep_of(run)) > 1:
        watched = (name for name in run.plan.scenario.watch if name.partition("_")[0] in LATENCIES)
        metric = next(watched, "tpot_p50_ms")
        title = f"Sweep: {METRICS[metric].label} against throughput"
        charts["sweep"] = RunChart(title, partial(_sweep, account, metric, sweep))
    return charts


def _distribution(account: Account, latency: str, width: int) -> Figure:
    pooled: dict[str, NDArray[np.float64]] = {
        arm.name: np.concatenate(
            [_samples(trial, latency) for trial in account.trials if trial.arm == arm.name]
        )
        for arm in account.arms
    }
    simulated = account.run.plan.scenario.simulated or ""
    return distribution_figure(LATENCIES[latency], pooled, _labels(account), width, simulated)


def _samples(trial: Trial, latency: str) -> NDArray[np.float64]:
    """Evenly spaced in rank where there are many, so that the tail is kept."""
    samples = np.sort(_array(trial.folder / "samples.npz", f"{latency}_ms"))
    if len(samples) <= MAX_SAMPLES_PER_TRIAL:
        return samples
    return samples.take(np.linspace(0, len(samples) - 1, MAX_SAMPLES_PER_TRIAL, dtype=np.intp))


def _gpus(run: Run, path: Path, width: int) -> Figure:
    arrays = [_array(path, name) for name in ("at_s", "gpu", "util_pct")]
    at_s, gpu, util_pct = (each[: min(map(len, arrays))] for each in arrays)
    return gpus_figure(at_s, gpu, util_pct, width, run.plan.scenario.simulated or "")


def _array(path: Path, name: str) -> NDArray[np.float64]:
    """Empty where the file is missing, damaged or too large."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo(f"{name}.npy").file_size > MAX_ARRAY_BYTES:
                return np.empty(0)
            with archive.open(f"{name}.npy") as file:
                return np.lib.format.read_array(file).astype(float).ravel()
    except (OSError, EOFError, KeyError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error):
        return np.empty(0)


def _sweep_of(run: Run) -> list[Run]:
    """The runs that differ from this one in their pace alone, the lightest first."""
    own = _but_for_pace(run.plan.scenario)
    names = [n for n, each in run.project.suite.scenarios.items() if _but_for_pace(each) == own]
    if len(names) < 2 or not run.verdict:
        return []
    done = [each for each in runs_beside(run, run.kind, names) if each.outcome != "failed"]
    return sorted({each.scenario: each for each in [*done, run]}.values(), key=_pace)


def _but_for_pace(scenario: Scenario) -> object:
    shape = scenario.model_dump(exclude={"name": True, "workload": {"concurrency", "rate"}})
    return shape, scenario.workload.rate is None


def _pace(run: Run) -> float:
    workload = run.plan.scenario.workload
    return workload.rate or workload.concurrency or 0


def _sweep(account: Account, metric: str, runs: list[Run], width: int) -> Figure:
    def loads(arm: ArmName) -> list[Load]:
        typical = [(run, run.verdict.typical.get(arm, {})) for run in runs if run.verdict]
        return [
            Load(run.scenario.rpartition("-")[2], values[THROUGHPUT], values[metric])
            for run, values in typical
            if THROUGHPUT in values and metric in values
        ]

    by_arm: dict[str, list[Load]] = {arm.name: loads(arm.name) for arm in account.arms}
    simulated = account.run.plan.scenario.simulated or ""
    return sweep_figure(METRICS[metric], by_arm, _labels(account), width, simulated)


def _labels(account: Account) -> dict[str, str]:
    return {arm.name: arm.label for arm in account.arms}
