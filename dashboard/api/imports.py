"""Import other tools' results, and export a project's history."""

from datetime import datetime
from typing import Literal

from django.db.models import QuerySet
from django.http import HttpRequest, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from ninja import Field, File, Form, Router, Schema, UploadedFile

from dashboard.actions.projects import project_named
from dashboard.api.auth import TokenRequest, may_write
from dashboard.api.paging import paged
from dashboard.imports.exporting import ExportFormat, download
from dashboard.imports.revising import replace_earlier_imports, withdraw_import
from dashboard.imports.storing import read_uploads, store
from dashboard.models import Import
from perfci.formats.placing import Place
from perfci.formats.result import BenchmarkResult
from perfci.formats.summary import ImportSummary

RESULTS_LISTED = 1000

router = Router(tags=["imports"])


class ImportIn(Schema):
    commit: str = Field("", description="This and the next three are for results with none.")
    scenario: str = ""
    testbed: str = ""
    role: Literal["", "subject", "reference"] = ""
    columns: str = Field("", description="The header of a CSV that has none.")
    replace: bool = Field(False, description="Replace what earlier imports said of these points.")
    dry_run: bool = False


class Imported(Schema):
    results: list[BenchmarkResult] = Field(
        description=f"The first {RESULTS_LISTED:,} that were read."
    )
    result_count: int
    stored: ImportSummary | None
    preview: ImportSummary | None = Field(None, description="What a dry run would have stored.")


class ImportOut(Schema):
    id: int
    files: list[str] = Field(description="The names of its first files.")
    scenarios: list[str]
    result_count: int
    replaces: bool
    user: str | None = Field(None, validation_alias="user.username")
    created_at: datetime


class Withdrawn(Schema):
    alerts: list[int] = Field(description="The ids of the alerts that were deleted with it.")


@router.post("/projects/{name}/imports", auth=may_write)
def import_files(
    request: TokenRequest, name: str, files: File[list[UploadedFile]], given: Form[ImportIn]
) -> Imported:
    """All the files are stored, or none. Sending them again changes nothing."""
    project = project_named(name)
    place = Place(given.commit, given.scenario, given.testbed, given.role)
    read = read_uploads(files, place, given.columns)
    results, summary = store(
        project, read, replace=given.replace, dry_run=given.dry_run, user=request.auth.user
    )
    stored, preview = (None, summary) if given.dry_run else (summary, None)
    listed = results[:RESULTS_LISTED]
    return Imported(results=listed, result_count=len(results), stored=stored, preview=preview)


@router.get("/projects/{name}/imports", response=list[ImportOut])
@paged
def list_imports(request: HttpRequest, name: str) -> QuerySet[Import]:
    """Newest first."""
    return project_named(name).imports.select_related("user").order_by("-pk")


@router.post("/projects/{name}/imports/{int:id}/replace", response={204: None}, auth=may_write)
def replace_earlier(request: HttpRequest, name: str, id: int) -> None:
    """Treat this import as if it had been made with `replace`."""
    replace_earlier_imports(get_object_or_404(project_named(name).imports, pk=id))


@router.delete("/projects/{name}/imports/{int:id}", auth=may_write)
def withdraw(request: HttpRequest, name: str, id: int) -> Withdrawn:
    """Rebuild the points without this import, and delete the alerts that only it supported."""
    return Withdrawn(alerts=withdraw_import(get_object_or_404(project_named(name).imports, pk=id)))


@router.get("/projects/{name}/export", response={200: dict})
def export_history(
    request: HttpRequest, name: str, format: ExportFormat = "json", scenario: str | None = None
) -> StreamingHttpResponse:
    """Every point, measured or imported, in a form that imports again."""
    return download(project_named(name), format, scenario)
