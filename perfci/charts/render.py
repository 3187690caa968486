"""Figures as SVG and PNG. Safe to call from any thread; text is never read as mathematics."""

import io
import re
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from perfci.charts.style import COLOURS

_SVG = "http://www.w3.org/2000/svg"
_FONTS = "system-ui, -apple-system, 'Segoe UI', 'DejaVu Sans', sans-serif"
_THEMED = {colour: f"var(--chart-{name}, {colour})" for name, colour in COLOURS.items()}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_EXCESS_DIGITS = re.compile(r"(\.\d)\d+")
# matplotlib's settings and font objects belong to the whole process.
_drawing = threading.Lock()


@dataclass(frozen=True)
class Spot:
    """A place on the x axis that names itself on hover or focus, and opens `url` on click."""

    x: float
    text: str
    url: str
    # A page identifies this place by this key when it zooms in.
    key: str = ""


def to_png(figure: Figure) -> bytes:
    """Render at twice the figure's size in pixels, for high-density screens."""
    return _saved(figure, format="png", dpi=144, metadata={"Software": None})


def to_svg(figure: Figure, label: str, spots: Sequence[Spot] = (), *, themed: bool = False) -> str:
    """Return an `<svg>` element with no inline style, which a page's CSP would block.

    `label` is for screen readers. If `themed`, the page's CSS variables set the colours.
    """
    unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    root = ElementTree.fromstring(_saved(figure, format="svg", metadata=unsigned))
    for element in root.iter():
        _simplify(element, themed)
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child.tag != "style"]
    width, height = figure.get_size_inches() * 72
    root.attrib = {
        "xmlns": _SVG,
        "viewBox": f"0 0 {width:.0f} {height:.0f}",
        "width": f"{width:.0f}",
        "height": f"{height:.0f}",
        "role": "group" if spots else "img",
        "aria-label": _printable(label),
        "font-family": _FONTS,
        "stroke-linejoin": "round",
    }
    if spots:
        _add_spots(root, figure, spots)
    return ElementTree.tostring(root, encoding="unicode")


def _saved(figure: Figure, **options: Any) -> bytes:
    buffer = io.BytesIO()
    settings: Any = {"svg.fonttype": "none", "text.parse_math": False, "text.usetex": False}
    with _drawing, matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        for text in figure.findobj(Text):
            text.set(parse_math=False, usetex=False, text=_printable(text.get_text()))
        figure.savefig(buffer, **options)
    return buffer.getvalue()


def _printable(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", text)


def _simplify(element: Element, themed: bool) -> None:
    """Drop namespaces, which HTML does not read, and turn styles into attributes."""
    element.tag = element.tag.rpartition("}")[2]
    attributes = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
    for declaration in attributes.pop("style", "").split(";"):
        name, _, value = (part.strip() for part in declaration.partition(":"))
        if value and name != "font-family":
            attributes[name] = _THEMED.get(value, value) if themed else value
    if element.tag == "g":
        # Every chart uses the same ids, which would clash on a page with several charts.
        attributes.pop("id", None)
    if "d" in attributes:
        attributes["d"] = " ".join(_EXCESS_DIGITS.sub(r"\1", attributes["d"]).split())
    element.attrib = attributes
    element.tail = None
    if element.tag != "text":
        element.text = None


def _add_spots(root: Element, figure: Figure, spots: Sequence[Spot]) -> None:
    """Cover the plot with one link for each spot, reaching halfway to its neighbours."""
    axes = figure.axes[0]
    box = axes.bbox
    ordered = sorted(spots, key=lambda spot: spot.x)
    xs = axes.transData.transform([(spot.x, 0) for spot in ordered])[:, 0]
    edges = [box.x0, *(xs[1:] + xs[:-1]) / 2, box.x1]
    top = f"translate(0 {figure.bbox.height - box.y1:.0f})"
    group = SubElement(root, "g", {"class": "spots", "fill": "transparent", "transform": top})
    for spot, x, left, right in zip(ordered, xs, edges, edges[1:], strict=False):
        link = SubElement(group, "a", {"href": spot.url, "data-x": f"{x:.1f}"})
        link.set("data-key", spot.key)
        link.set("data-position", f"{spot.x:.0f}")
        SubElement(link, "title").text = _printable(spot.text)
        strip = {"x": f"{left:.1f}", "width": f"{right - left:.1f}", "height": f"{box.height:.0f}"}
        SubElement(link, "rect", strip)
