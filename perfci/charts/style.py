"""The look that every chart shares. Sizes are in CSS pixels."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from perfci.text import clipped

# A page may restyle each of these through the CSS variable --chart-NAME.
COLOURS = {
    "paper": "#ffffff",
    "ink": "#1b2330",
    "muted": "#596475",
    "grid": "#e4e8ee",
    "subject": "#2563d4",
    "reference": "#b86a0a",
    "overhead": "#7a4bd1",
    "worse": "#c62f3e",
    "better": "#187a4b",
    "teal": "#0b7f8f",
    "pink": "#b83280",
}
DEFAULT_WIDTH = 720
FONT_SIZE = 11.5

_PLOT_HEIGHT = 190
# An enlarged chart grows taller too.
_HEIGHT_PER_WIDTH = 0.34
_LEAST_ENLARGED_WIDTH = 900
_LEFT, _RIGHT, _LINE = 62, 16, 18
_CHARACTER_WIDTH = 6.6
_LEGEND_KEY_WIDTH = 42
_MAX_LABEL_LENGTH = 44
# Each row holds the least value that takes a suffix, what the suffix stands for, and the suffix.
_LARGE_NUMBERS = ((1e12, 1e12, "T"), (1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k"))


@dataclass(frozen=True)
class Pen:
    """Lines differ in dashes and markers too, so that colour is never the only sign."""

    colour: str
    dashes: str = "-"
    marker: str = "o"


PENS = {
    "subject": Pen(COLOURS["subject"]),
    "reference": Pen(COLOURS["reference"], "--", "s"),
    "overhead": Pen(COLOURS["overhead"]),
    "head": Pen(COLOURS["subject"]),
    "head-reference": Pen(COLOURS["reference"], "--", "s"),
    "base": Pen(COLOURS["overhead"], "-.", "D"),
    "base-reference": Pen(COLOURS["muted"], ":", "^"),
}
# These are for charts that overlay several series.
OVERLAY_PENS = (
    Pen(COLOURS["subject"]),
    Pen(COLOURS["reference"], "--", "s"),
    Pen(COLOURS["overhead"], "-.", "D"),
    Pen(COLOURS["teal"], ":", "^"),
    Pen(COLOURS["pink"], "-", "v"),
    Pen(COLOURS["better"], "--", "P"),
    Pen(COLOURS["muted"], "-.", "X"),
    Pen(COLOURS["ink"], ":", "*"),
)


@dataclass(frozen=True)
class Captions:
    """A chart in a page needs no title, but one that is downloaded must say what it shows."""

    title: str = ""
    # The subtitle names the testbed, for example.
    subtitle: str = ""
    # This says what was simulated, and is empty if nothing was.
    simulated: str = ""


def new_axes(width: int, x_label: str, y_label: str) -> Axes:
    """Return axes to draw on and pass to `finish`. pyplot is avoided: it is not thread-safe."""
    axes = Figure(figsize=(width / 72, 4), dpi=72, facecolor=COLOURS["paper"]).add_subplot()
    axes.set_facecolor("none")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(COLOURS["muted"])
    axes.grid(axis="y", color=COLOURS["grid"], linewidth=1)
    axes.set_axisbelow(True)
    axes.tick_params(colors=COLOURS["muted"], labelsize=FONT_SIZE, left=False)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda value, _: tick_text(value))
    axes.set_xlabel(x_label, color=COLOURS["muted"], fontsize=FONT_SIZE)
    axes.set_ylabel(y_label, color=COLOURS["muted"], fontsize=FONT_SIZE)
    return axes


def finish(axes: Axes, keys: Sequence[tuple[Artist, str]], captions: Captions) -> Figure:
    """Add the legend and captions. Margins are computed here: a layout engine doubles the time."""
    figure = axes.get_figure(root=True)
    assert figure
    width = figure.get_figwidth() * 72
    per_line = int((width - 2 * _RIGHT) / _CHARACTER_WIDTH)
    title = textwrap.wrap(captions.title, int(per_line * 0.85), max_lines=2)
    subtitle = textwrap.wrap(captions.subtitle, per_line, max_lines=2)
    simulated = f"Simulated: {captions.simulated}" if captions.simulated else ""
    below = textwrap.wrap(simulated, per_line, max_lines=3)
    labels = [clipped(label, _MAX_LABEL_LENGTH) for _, label in keys]
    columns = _legend_columns(labels, width - 2 * _RIGHT)
    rows = math.ceil(len(labels) / columns)
    bottom = 46 + _LINE * (rows + len(below))
    plot_width = width - _LEFT - _RIGHT
    plot_height = width * _HEIGHT_PER_WIDTH if width >= _LEAST_ENLARGED_WIDTH else _PLOT_HEIGHT
    height = round(bottom + plot_height + 14 + _LINE * (len(title) + len(subtitle)))
    figure.set_figheight(height / 72)
    axes.set_position((_LEFT / width, bottom / height, plot_width / width, plot_height / height))
    left = _RIGHT / width
    if title:
        style = {"va": "top", "fontsize": FONT_SIZE + 1.5, "weight": "bold"}
        figure.text(left, 1 - 5 / height, "\n".join(title), style, color=COLOURS["ink"])
    if subtitle:
        top, style = 1 - (5 + _LINE * len(title)) / height, {"va": "top", "fontsize": FONT_SIZE}
        figure.text(left, top, "\n".join(subtitle), style, color=COLOURS["muted"])
    if below:
        style = {"va": "bottom", "fontsize": FONT_SIZE, "style": "italic"}
        figure.text(left, 3 / height, "\n".join(below), style, color=COLOURS["muted"])
    if keys:
        legend = figure.legend(
            [handle for handle, _ in keys],
            # matplotlib hides a label that starts with an underscore.
            [""] * len(keys),
            loc="upper left",
            bbox_to_anchor=(left, (bottom - 44) / height),
            ncols=columns,
            frameon=False,
            fontsize=FONT_SIZE,
            labelcolor=COLOURS["ink"],
            borderpad=0,
            borderaxespad=0,
            columnspacing=1.2,
            handlelength=1.8,
            handletextpad=0.5,
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)
    return figure


def show_message_only(axes: Axes, words: str) -> None:
    """Show a message in place of the scale, which would mislead on an empty chart."""
    axes.set(yticks=[], ylabel="")
    if not axes.lines:
        axes.set_axis_off()
    centre = {"ha": "center", "va": "center", "fontsize": FONT_SIZE + 1.5}
    axes.text(0.5, 0.5, words, centre, color=COLOURS["muted"], transform=axes.transAxes)


def tick_text(value: float) -> str:
    """Shorten a large number, as in 30k or 30M, so that it fits beside the axis's label."""
    for least, unit, suffix in _LARGE_NUMBERS:
        if abs(value) >= least:
            return f"{value / unit:.6g}{suffix}"
    return f"{round(value, 10) + 0:.6g}"


def _legend_columns(labels: Sequence[str], room: float) -> int:
    for columns in range(len(labels), 1, -1):
        short, longer = divmod(len(labels), columns)
        starts = [column * short + min(column, longer) for column in range(columns + 1)]
        widest = (max(map(len, labels[a:b])) for a, b in pairwise(starts))
        if sum(widest) * _CHARACTER_WIDTH + columns * _LEGEND_KEY_WIDTH <= room:
            return columns
    return 1
