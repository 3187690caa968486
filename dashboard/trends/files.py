"""A trend as a response. Drawings are kept until something that they show has changed."""

import functools
import gc
import hashlib
from collections.abc import Callable
from enum import IntEnum
from typing import Literal

from django.core.cache import cache
from django.db.models import Max
from django.http import Http404, HttpResponse
from django.utils.http import content_disposition_header
from django.utils.text import slugify
from ninja import Field

from dashboard.models import AlertEvent, Project
from dashboard.trends.drawing import trend_csv, trend_png, trend_svg
from dashboard.trends.selection import Selection, TrendQuery, select, window_for

Format = Literal["svg", "png", "csv"]
# charts.js asks for these. There are few, so that drawings are shared.
Width = IntEnum("Width", {f"PX_{each}": each for each in (340, 440, 540, 720, 920, 1120)})  # type: ignore[misc]

CONTENT_TYPES = {"svg": "image/svg+xml", "png": "image/png", "csv": "text/csv; charset=utf-8"}
KEPT_S = 24 * 3600


class ChartQuery(TrendQuery):
    overhead: bool = False
    width: Width | None = Field(None, description="For an SVG in a page: with links, no title.")


def trend_file(project: Project, query: ChartQuery, format: Format) -> HttpResponse:
    selection = select(project, query)
    series = selection.of(selection.metric, overhead=query.overhead) if selection else []
    if not selection or not series:
        raise Http404("Nothing has been measured for this chart.")

    def draw() -> str | bytes:
        window = window_for(project, selection, query)
        if format == "svg":
            return trend_svg(project, series, window, query.width)
        return (trend_png if format == "png" else trend_csv)(project, series, window)

    key = digest(revision_of(project, selection), query.model_dump(), format)
    content = draw() if format == "csv" else cache.get_or_set(key, lambda: _swept(draw), KEPT_S)
    parts = [project.name, series[0].scenario, selection.metric, "overhead" * query.overhead]
    disposition = content_disposition_header(False, f"{slugify(' '.join(parts))}.{format}")
    headers = {"Content-Disposition": disposition}
    return HttpResponse(content, CONTENT_TYPES[format], headers=headers)


def _swept(draw: Callable[[], str | bytes]) -> str | bytes:
    """A figure is a third of a megabyte of cycles, and Python would let a hundred pile up."""
    drawn = draw()
    gc.collect()
    _freeze_modules()
    return drawn


@functools.cache
def _freeze_modules() -> None:
    """Once: later collections pass over all that lives now, and take milliseconds."""
    gc.freeze()


def revision_of(project: Project, selection: Selection) -> str:
    """Changes whenever a point, a mark or a budget may have."""
    return digest(
        [(each.pk, each.scenario, each.updated_at) for each in selection.series],
        project.runs.aggregate(Max("ended_at")),
        AlertEvent.objects.aggregate(Max("pk")),
        project.suite_json,
    )


def digest(*parts: object) -> str:
    """A key for the cache."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
