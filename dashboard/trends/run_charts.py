"""The charts of one run, from the files of its trials and from the rest of its sweep."""

import math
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
from dashboard.summaries.metrics import THROUGHPUT
from dashboard.summaries.runs import RunDetails, runs_beside
from perfci.charts.style import Captions
from perfci.charts.trials import Load, distribution_figure, gpus_figure, sweep_figure
from perfci.metrics import GPU_UTILIZATION, LATENCIES, METRICS
from perfci.suite.model import Scenario
from perfci.wire.results import ArmName

# This limits the unpacked size, since a small file from a worker can unpack to any size.
MAX_ARRAY_BYTES = 64 * 2**20
MAX_SAMPLES_PER_TRIAL = 20_000


@dataclass(frozen=True)
class RunChart:
    title: str
    # It takes a width in pixels.
    draw: Callable[[int, Captions], Figure]


def charts_of(details: RunDetails) -> dict[str, RunChart]:
    """Return the charts that have something to draw, by their names in a URL."""
    run, charts = details.run, {}
    if run.kind == Run.Kind.PROFILE or not run.rounds or run.outcome in ("failed", "left-out"):
        return {}
    sampled = [arm.trial for arm in details.arms if (arm.trial.folder / "samples.npz").exists()]
    for name, label in LATENCIES.items():
        if any(f"{name}_p50_ms" in trial.result.metrics for trial in sampled):
            title = f"Distribution of {label}"
            charts[name] = RunChart(title, partial(_distribution, details, name))
    for arm in details.arms:
        path = arm.trial.folder / "gpus.npz"
        if GPU_UTILIZATION in arm.trial.result.metrics and path.exists():
            title = f"GPU utilization of {arm.label}, round {arm.trial.round + 1}"
            charts[f"gpus-{arm.name}"] = RunChart(title, partial(_gpus, path))
    if len(sweep := _sweep_of(run)) > 1:
        watched = (name for name in run.plan.scenario.watch if name.partition("_")[0] in LATENCIES)
        metric = next(watched, "tpot_p50_ms")
        title = f"Sweep: {METRICS[metric].label} against throughput"
        charts["sweep"] = RunChart(title, partial(_sweep, details, metric, sweep))
    return charts


def captions_of(run: Run, chart: RunChart, *, stands_alone: bool) -> Captions:
    simulated = run.simulated or ""
    if not stands_alone:
        return Captions(simulated=simulated)
    title = f"{chart.title}: {run.project.name}, {run.scenario}, run {run.pk}"
    return Captions(title, run.testbed.name if run.testbed else "", simulated)


def _distribution(details: RunDetails, latency: str, width: int, captions: Captions) -> Figure:
    pooled: dict[str, NDArray[np.float64]] = {
        arm.name: np.concatenate(
            [_samples(trial, latency) for trial in details.trials if trial.arm == arm.name]
        )
        for arm in details.arms
    }
    return distribution_figure(LATENCIES[latency], pooled, _labels(details), width, captions)


def _samples(trial: Trial, latency: str) -> NDArray[np.float64]:
    """Thin many samples evenly by rank, which keeps the tail."""
    samples = np.sort(_array(trial.folder / "samples.npz", f"{latency}_ms"))
    if len(samples) <= MAX_SAMPLES_PER_TRIAL:
        return samples
    return samples.take(np.linspace(0, len(samples) - 1, MAX_SAMPLES_PER_TRIAL, dtype=np.intp))


def _gpus(path: Path, width: int, captions: Captions) -> Figure:
    arrays = [_array(path, name) for name in ("at_s", "gpu", "util_pct")]
    at_s, gpu, util_pct = (each[: min(map(len, arrays))] for each in arrays)
    return gpus_figure(at_s, gpu, util_pct, width, captions)


def _array(path: Path, name: str) -> NDArray[np.float64]:
    """Return an empty array if the file is missing, damaged or too large."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo(f"{name}.npy").file_size > MAX_ARRAY_BYTES:
                return np.empty(0)
            with archive.open(f"{name}.npy") as file:
                return np.lib.format.read_array(file).astype(float).ravel()
    except (OSError, EOFError, KeyError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error):
        return np.empty(0)


def _sweep_of(run: Run) -> list[Run]:
    """Return the runs that differ from this one only in rate or concurrency, lightest first."""
    own = _without_pace(run.plan.scenario)
    names = [n for n, each in run.project.suite.scenarios.items() if _without_pace(each) == own]
    if len(names) < 2 or not run.verdict:
        return []
    done = [each for each in runs_beside(run, run.kind, names) if each.outcome != "failed"]
    return sorted({each.scenario: each for each in [*done, run]}.values(), key=_pace)


def _without_pace(scenario: Scenario) -> object:
    shape = scenario.model_dump(exclude={"name": True, "workload": {"concurrency", "rate"}})
    return shape, scenario.workload.rate is None


def _pace(run: Run) -> float:
    workload = run.plan.scenario.workload
    return math.inf if workload.rate == "max" else workload.rate or workload.concurrency or 0


def _sweep(
    details: RunDetails, metric: str, runs: list[Run], width: int, captions: Captions
) -> Figure:
    def loads(arm: ArmName) -> list[Load]:
        typical = [(run, run.verdict.typical.get(arm, {})) for run in runs if run.verdict]
        return [
            Load(run.scenario.rpartition("-")[2], values[THROUGHPUT], values[metric])
            for run, values in typical
            if THROUGHPUT in values and metric in values
        ]

    by_arm: dict[str, list[Load]] = {arm.name: loads(arm.name) for arm in details.arms}
    return sweep_figure(METRICS[metric], by_arm, _labels(details), width, captions)


def _labels(details: RunDetails) -> dict[str, str]:
    return {arm.name: arm.label for arm in details.arms}
