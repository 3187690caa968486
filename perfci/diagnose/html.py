"""A diagnosis as HTML: a fragment with no script or inline style, and the CSS that it needs."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from perfci.diagnose.text import NO_CAUSE, ran_in
from perfci.wire.diagnosis import Diagnosis, FlameNode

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


def render_diagnosis(diagnosis: Diagnosis) -> str:
    """Its headings are <h3>; the page supplies DIAGNOSIS_CSS."""
    boxes = list(_boxes(diagnosis.flame))
    return _templates.get_template("diagnosis.html").render(
        diagnosis=diagnosis,
        base=diagnosis.base,
        head=diagnosis.head,
        boxes=boxes,
        width=GRAPH_WIDTH,
        height=max((box.y for box in boxes), default=0) + ROW_HEIGHT,
        row_height=ROW_HEIGHT,
        no_cause=NO_CAUSE,
        ran_in=ran_in,
    )


def render_page(diagnosis: Diagnosis, base_file: str, head_file: str) -> str:
    return _templates.get_template("page.html").render(
        css=DIAGNOSIS_CSS, fragment=render_diagnosis(diagnosis), base=base_file, head=head_file
    )


def _boxes(nodes: Sequence[FlameNode]) -> Iterator[Box]:
    next_x: dict[int, float] = {}
    for node in nodes:
        x, width = next_x.get(node.depth, 0), node.head_pct / 100 * GRAPH_WIDTH
        next_x[node.depth], next_x[node.depth + 1] = x + width, x
        label, room = MARKS[node.change] + node.name, int((width - 5) / CHARACTER_WIDTH)
        if len(label) > room:
            label = label[: room - 1] + "…" if room > 3 else MARKS[node.change][: max(0, room)]
        yield Box(node, round(x, 1), node.depth * ROW_HEIGHT, round(width, 1), label)
