"""One metric of every arm, round by round."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from perfci.charts.style import PENS, Captions, finish, new_axes
from perfci.metrics import METRICS
from perfci.wire.results import ArmName, Round

WIDTH = 480


def rounds_figure(
    name: str, rounds: Sequence[Round], labels: Mapping[ArmName, str], simulated: str
) -> Figure:
    metric = METRICS[name]
    better = "lower" if metric.higher_is_worse else "higher"
    axes = new_axes(WIDTH, "round", f"{metric.unit} ({better} is better)")
    keys = []
    for arm, label in labels.items():
        values = [by_arm[arm].metrics.get(name, float("nan")) for by_arm in rounds]
        pen = PENS[arm]
        (line,) = axes.plot(
            range(1, len(rounds) + 1),
            values,
            color=pen.colour,
            linestyle=pen.dashes,
            marker=pen.marker,
            markersize=5,
        )
        keys.append((line, label))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return finish(axes, keys, Captions(metric.label, simulated=simulated))
