"""A diagnosis as HTML: a fragment with no script or inline style, and the CSS that it needs."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from perfci.diagnose.text import account_summary, kernels_title, milliseconds, no_cause, ran_in
from perfci.diagnose.time_account import LABELS, leading_part
from perfci.wire.diagnosis import Diagnosis, FlameNode, TimePartName

DIAGNOSIS_CSS = files("perfci.diagnose").joinpath("templates/diagnosis.css").read_text("utf-8")

# In the units of the graph's view box.
GRAPH_WIDTH = 1000
ROW_HEIGHT = 19
CHARACTER_WIDTH = 6.7
MARKS = {"new": "+ ", "grew": "▲ ", "shrank": "▼ ", None: ""}

_templates = Environment(
    loader=PackageLoader("perfci.diagnose"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Box(NamedTuple):
    node: FlameNode
    x: float
    y: int
    width: float
    label: str


class BarPart(NamedTuple):
    """One part of one side's bar, in percent of the longer bar."""

    name: TimePartName
    x_pct: float
    width_pct: float
    ms: float


def render_diagnosis(diagnosis: Diagnosis) -> str:
    """Return a fragment whose headings are <h3>. The page must supply DIAGNOSIS_CSS."""
    boxes = list(_boxes(diagnosis.flame))
    return _templates.get_template("diagnosis.html").render(
        diagnosis=diagnosis,
        base=diagnosis.base,
        head=diagnosis.head,
        boxes=boxes,
        width=GRAPH_WIDTH,
        height=max((box.y for box in boxes), default=0) + ROW_HEIGHT,
        row_height=ROW_HEIGHT,
        no_cause=no_cause(diagnosis),
        account_summary=account_summary(diagnosis),
        bars=_bars(diagnosis),
        part_labels=LABELS,
        leading_part=leading_part(diagnosis.time_parts),
        milliseconds=milliseconds,
        ran_in=ran_in,
        kernels_title=kernels_title,
    )


def render_page(diagnosis: Diagnosis, base_file: str, head_file: str) -> str:
    return _templates.get_template("page.html").render(
        css=DIAGNOSIS_CSS, fragment=render_diagnosis(diagnosis), base=base_file, head=head_file
    )


def _bars(diagnosis: Diagnosis) -> list[tuple[str, list[BarPart]]]:
    parts = diagnosis.time_parts
    sides = [
        (diagnosis.base.name, {part.name: part.base_ms for part in parts}),
        (diagnosis.head.name, {part.name: part.head_ms for part in parts}),
    ]
    longest_ms = max(sum(times.values()) for _, times in sides) or 1
    bars = []
    for side, times in sides:
        segments, x_pct = [], 0.0
        for name, ms in times.items():
            width_pct = 100 * ms / longest_ms
            segments.append(BarPart(name, round(x_pct, 2), round(width_pct, 2), ms))
            x_pct += width_pct
        bars.append((side, segments))
    return bars


def _boxes(nodes: Sequence[FlameNode]) -> Iterator[Box]:
    next_x: dict[int, float] = {}
    for node in nodes:
        x, width = next_x.get(node.depth, 0), node.head_pct / 100 * GRAPH_WIDTH
        next_x[node.depth], next_x[node.depth + 1] = x + width, x
        label, room = MARKS[node.change] + node.name, int((width - 5) / CHARACTER_WIDTH)
        if len(label) > room:
            label = label[: room - 1] + "…" if room > 3 else MARKS[node.change][: max(0, room)]
        yield Box(node, round(x, 1), node.depth * ROW_HEIGHT, round(width, 1), label)
