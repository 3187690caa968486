"""Utilization and the gap between steps, from the logs that simulated devices keep."""

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from perfci.metrics import STEP_GAP
from workers.probes.server_files import open_regular_file

# Other processes only ever lengthen a gap, so the shortest gaps are the engine's own. On two busy
# cores the tenth percentile varied over twice as much between launches of Llumnix.
GAP_PERCENTILE = 2
# Only this much of a log's end is read, which is eight hours at 20 ms a step.
MAX_LOG_BYTES = 64 * 2**20
MAX_DEVICES = 1024

# One device's steps in order. Each row: when it started, when it ended, and when the host saw that.
StepTimes = NDArray[np.float64]


def read_steps(folder: Path) -> list[StepTimes]:
    """Return each device's steps in seconds from now, so that any host can use its own clock."""
    logs = [_rows_of(path) for path in sorted(folder.glob("*.steps"))[:MAX_DEVICES]]
    now_s = time.monotonic()
    return [steps[np.argsort(steps[:, 0])] - now_s for steps in logs]


def step_metrics(devices: Sequence[StepTimes], start_s: float, end_s: float) -> dict[str, float]:
    """Return the metrics between start and end. A device that ran no step counts as idle."""
    if end_s <= start_s or not any(len(steps) for steps in devices):
        return {}
    busy_s = [np.diff(steps[:, :2].clip(start_s, end_s)).sum() for steps in devices]
    metrics = {"gpu_util_mean_pct": min(100.0, 100 * fmean(busy_s) / (end_s - start_s))}
    gaps = [_gaps_s(steps, start_s, end_s) for steps in devices]
    typical_s = [np.percentile(each, GAP_PERCENTILE) for each in gaps if len(each)]
    if typical_s:
        metrics[STEP_GAP] = 1000 * fmean(typical_s)
    return metrics


def busy_pct_under_load(
    devices: Sequence[StepTimes], answers: Iterable[tuple[float, float]]
) -> float | None:
    """Return how much of the time the devices ran a step while they had a request to serve.

    `answers` gives each request's seconds from first to last token, and its tokens. A gap that is
    too long to fit inside any answer was spent waiting for requests, and not for the host.
    """
    used = [steps for steps in devices if len(steps) > 1]
    if not used:
        return None
    lengths_s = np.concatenate([steps[1:, 1] - steps[1:, 0] for steps in used])
    gaps_s = np.concatenate([np.maximum(steps[1:, 0] - steps[:-1, 1], 0) for steps in used])
    step_s = float(lengths_s.min())
    room_s = max([step_s, *(seconds - (tokens - 1) * step_s for seconds, tokens in answers)])
    return float(100 * lengths_s.sum() / (lengths_s.sum() + gaps_s[gaps_s <= room_s].sum()))


def _gaps_s(steps: StepTimes, start_s: float, end_s: float) -> NDArray[np.float64]:
    """Measure from when the host saw a step end, since a late timer is not the engine's fault."""
    inside = steps[(steps[:, 0] >= start_s) & (steps[:, 0] <= end_s)]
    return np.maximum(inside[1:, 0] - inside[:-1, 2], 0)


def _rows_of(path: Path) -> StepTimes:
    rows = []
    for line in _tail_of(path).split(b"\n")[:-1]:
        try:
            start_s, end_s, *seen_s = map(float, line.split())
        except ValueError:
            continue
        rows.append((start_s, end_s, seen_s[0] if seen_s else end_s))
    steps = np.array(rows).reshape(-1, 3)
    is_usable = (np.abs(steps) < 1e12).all(axis=1) & (steps[:, 1] >= steps[:, 0])
    return np.compress(is_usable, steps, axis=0)


def _tail_of(path: Path) -> bytes:
    try:
        with open_regular_file(path) as log:
            skipped = log.seek(max(0, log.seek(0, os.SEEK_END) - MAX_LOG_BYTES))
            tail = log.read(MAX_LOG_BYTES)
    except OSError:
        return b""
    return tail.partition(b"\n")[2] if skipped else tail
