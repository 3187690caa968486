"""What happened inside trials: latency distributions, GPUs over time, and sweeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from perfci.charts.style import COLOURS, PENS, Captions, finish, new_axes, tick_text
from perfci.charts.trend import extremes
from perfci.metrics import METRICS, Metric
from perfci.wire.results import ArmName, Round

# Percentiles are closer together in the tail, where latencies differ most.
_SHARES_PCT = np.concatenate([np.arange(0, 99, 0.5), np.linspace(99, 100, 21)])
_GPU_COLOURS = [COLOURS[name] for name in ("subject", "reference", "overhead", "better", "muted")]
_GPU_DASHES = ["-", "--", ":", "-."]
_GPU_BUCKETS = 120
_ROUNDS_WIDTH = 480


@dataclass(frozen=True)
class Load:
    """One scenario of a sweep, as one arm served it."""

    label: str
    tokens_per_s: float
    latency: float


def distribution_figure(
    latency: str,
    samples_ms: Mapping[str, NDArray[np.float64]],
    labels: Mapping[str, str],
    width: int,
    captions: Captions,
) -> Figure:
    """Draw one curve for each arm. A failed request's NaN is left out."""
    axes = new_axes(width, f"{latency} in ms, left is better", "% at least this fast")
    keys: list[tuple[Artist, str]] = []
    for arm, samples in samples_ms.items():
        if (measured := samples[np.isfinite(samples)]).size:
            pen, quantiles = PENS[arm], np.percentile(measured, _SHARES_PCT)
            (line,) = axes.plot(quantiles, _SHARES_PCT, color=pen.colour, ls=pen.dashes, lw=1.8)
            keys.append((line, labels[arm]))
    axes.set_yticks([0, 25, 50, 75, 100])
    axes.xaxis.set_major_locator(MaxNLocator(width // 80))
    axes.xaxis.set_major_formatter(lambda value, _: tick_text(value))
    return finish(axes, keys, captions)


def gpus_figure(
    at_s: NDArray[np.float64],
    gpu: NDArray[np.float64],
    util_pct: NDArray[np.float64],
    width: int,
    captions: Captions,
) -> Figure:
    """Draw one curve for each GPU. The arrays hold one reading at each index; NaN is skipped."""
    axes = new_axes(width, "seconds into the measurement", "%, higher is better")
    keys: list[tuple[Artist, str]] = []
    was_read = np.isfinite(util_pct) & np.isfinite(at_s) & np.isfinite(gpu)
    pens = zip(np.unique(gpu[was_read]), cycle(_GPU_COLOURS), cycle(_GPU_DASHES))
    for index, colour, dashes in pens:
        own = was_read & (gpu == index)
        times_s, values = at_s[own] - at_s[was_read].min(), util_pct[own]
        kept = extremes(times_s, values, _GPU_BUCKETS)
        (line,) = axes.plot(times_s[kept], values[kept], color=colour, ls=dashes, lw=1.2)
        keys.append((line, f"GPU {index:.0f}"))
    axes.set_ylim(-2, 104)
    axes.set_yticks([0, 25, 50, 75, 100])
    return finish(axes, keys, captions)


def sweep_figure(
    metric: Metric,
    loads: Mapping[str, Sequence[Load]],
    labels: Mapping[str, str],
    width: int,
    captions: Captions,
) -> Figure:
    """Draw one curve for each arm, whose loads come lightest first."""
    axes = new_axes(width, "output tokens/s, right is better", f"{metric.unit}, lower is better")
    keys: list[tuple[Artist, str]] = []
    for arm, points in loads.items():
        pen = PENS[arm]
        xs, ys = [each.tokens_per_s for each in points], [each.latency for each in points]
        (line,) = axes.plot(xs, ys, color=pen.colour, ls=pen.dashes, marker=pen.marker, ms=5)
        keys.append((line, labels[arm]))
    for each in loads.get("head", ()):
        place = {"xytext": (-5, 6), "textcoords": "offset points", "ha": "right"}
        axes.annotate(each.label, (each.tokens_per_s, each.latency), color=COLOURS["ink"], **place)  # type: ignore[arg-type]
    axes.margins(0.12)
    axes.xaxis.set_major_locator(MaxNLocator(width // 80))
    return finish(axes, keys, captions)


def rounds_figure(
    name: str, rounds: Sequence[Round], labels: Mapping[ArmName, str], simulated: str
) -> Figure:
    metric = METRICS[name]
    better = "lower" if metric.higher_is_worse else "higher"
    axes = new_axes(_ROUNDS_WIDTH, "round", f"{metric.unit} ({better} is better)")
    keys = []
    for arm, label in labels.items():
        values = [by_arm[arm].metrics.get(name, float("nan")) for by_arm in rounds]
        pen, xs = PENS[arm], range(1, len(rounds) + 1)
        (line,) = axes.plot(xs, values, color=pen.colour, ls=pen.dashes, marker=pen.marker, ms=5)
        keys.append((line, label))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return finish(axes, keys, Captions(metric.label, simulated=simulated))
