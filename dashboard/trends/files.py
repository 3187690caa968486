"""A trend as a response. Drawings are kept until something that they show has changed."""

import functools
import gc
import hashlib
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Literal

from django.core.cache import cache
from django.db.models import Max
from django.http import Http404, HttpResponse
from django.utils.http import content_disposition_header
from django.utils.text import slugify
from ninja import Field

from dashboard.models import AlertEvent, Project
from dashboard.trends.charts import chart_of
from dashboard.trends.drawing import trend_csv, trend_png, trend_svg
from dashboard.trends.selection import Selection, TrendQuery, select, window_for

ChartFormat = Literal["svg", "png", "csv"]
# charts.js asks only for these widths, so that readers share cached drawings.
Width = IntEnum("Width", {f"PX_{each}": each for each in (340, 440, 540, 720, 920, 1120)})  # type: ignore[misc]

CONTENT_TYPES = {"svg": "image/svg+xml", "png": "image/png", "csv": "text/csv; charset=utf-8"}
KEPT_S = 24 * 3600
MAX_NAME_LENGTH = 200


class ChartQuery(TrendQuery):
    overhead: bool = False
    width: Width | None = Field(None, description="For an SVG in a page: with links, no title.")


def trend_file(project: Project, query: ChartQuery, format: ChartFormat) -> HttpResponse:
    selection = select(project, query)
    series = selection.of(selection.metric, overhead=query.overhead) if selection else []
    if not selection or not series:
        raise Http404("Nothing has been measured for this chart.")

    def draw() -> str | bytes:
        chart = chart_of(project, series, query.overlay)
        window = window_for(project, selection, query)
        if format == "svg":
            return trend_svg(project, chart, window, query.width)
        return (trend_png if format == "png" else trend_csv)(project, chart, window)

    key = digest(revision_of(project, selection), query.model_dump(), format)
    content = draw() if format == "csv" else cached_drawing(key, draw)
    scenario, testbed = series[0].scenario, selection.testbeds[series[0].testbed_id]
    overhead = ["overhead"] if query.overhead else []
    overlay = [query.overlay] if query.overlay else []
    name = [project.name, scenario, selection.metric, *overhead, *overlay, testbed]
    return download(content, name, format)


def download(content: str | bytes, name: Sequence[str], format: ChartFormat) -> HttpResponse:
    """Return a file that a browser shows in place, and saves under the words of `name`."""
    file_name = f"{slugify(' '.join(name))[:MAX_NAME_LENGTH]}.{format}"
    headers = {"Content-Disposition": content_disposition_header(False, file_name)}
    return HttpResponse(content, CONTENT_TYPES[format], headers=headers)


def cached_drawing(key: str, draw: Callable[[], str | bytes]) -> str | bytes:
    drawn: str | bytes | None = cache.get(key)
    if drawn is None:
        drawn = draw()
        cache.set(key, drawn, KEPT_S)
        # A figure leaves 0.3 MB of reference cycles, and Python would let a hundred pile up.
        gc.collect()
        _freeze_modules()
    return drawn


@functools.cache
def _freeze_modules() -> None:
    """Exempt every live object from later collections, which then take milliseconds."""
    gc.freeze()


def revision_of(project: Project, selection: Selection) -> str:
    """Return a key that changes whenever a point, a mark or a budget may have changed."""
    return digest(
        [(each.pk, each.scenario) for each in selection.series],
        selection.updates,
        project.runs.aggregate(Max("ended_at")),
        AlertEvent.objects.aggregate(Max("pk")),
        project.suite_json,
    )


def digest(*parts: object) -> str:
    """Return a cache key."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
