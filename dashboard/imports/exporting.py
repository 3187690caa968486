"""Export every point of a project, whether measured or imported."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, Literal

from django.db.models import F, QuerySet
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from dashboard.models import Point, Project, Series
from perfci.errors import BadInput
from perfci.formats import export
from perfci.formats.result import BenchmarkResult
from perfci.metrics import METRICS
from perfci.suite.problems import unknown

ExportFormat = Literal["json", "csv"]


def exported(project: Project, scenario: str | None = None) -> Iterator[BenchmarkResult]:
    series = project.series.filter(metric__in=METRICS)
    if scenario is not None:
        known = {*series.values_list("scenario", flat=True), *project.suite.scenarios}
        if scenario not in known:
            raise BadInput(f"{project.name}: {unknown('scenario', scenario, sorted(known))}")
        series = series.filter(scenario=scenario)
    return _results(series)


def download(
    project: Project, format: ExportFormat, scenario: str | None = None
) -> StreamingHttpResponse:
    write, content_type = {
        "json": (export.as_json, "application/json"),
        "csv": (export.as_csv, "text/csv; charset=utf-8"),
    }[format]
    disposition = content_disposition_header(True, f"{project.name}.{format}")
    return StreamingHttpResponse(
        write(exported(project, scenario)),
        content_type=content_type,
        headers={"Content-Disposition": disposition},
    )


def _results(series: QuerySet[Series]) -> Iterator[BenchmarkResult]:
    """Only one role of one scenario is in memory at a time."""
    ordered = series.select_related("testbed").order_by(
        "scenario", "testbed__name", "fingerprint", "-role", "pk"
    )
    for place, group in groupby(ordered, _place_of):
        metrics = {each.pk: each.metric for each in group}
        points = Point.objects.filter(series__in=metrics).order_by(
            F("commit__position").asc(nulls_last=True), "commit__sha", "series__metric"
        )
        rows = points.values_list("commit__sha", "series", "value", "rounds")
        for sha, of_commit in groupby(rows, lambda row: row[0]):
            figures = [(metrics[pk], value, rounds) for _, pk, value, rounds in of_commit]
            yield BenchmarkResult(
                format=export.FORMAT,
                commit=sha,
                metrics={name: value for name, value, _ in figures},
                rounds={name: rounds for name, _, rounds in figures if rounds},
                **place,
            )


def _place_of(series: Series) -> dict[str, Any]:
    fields = ("scenario", "fingerprint", "role", "simulated")
    return {"testbed": series.testbed.name, **{name: getattr(series, name) for name in fields}}
