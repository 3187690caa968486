"""Import other tools' results, and export a project's history."""

from typing import Literal

from django.http import HttpRequest, StreamingHttpResponse
from ninja import Field, File, Form, Router, Schema, UploadedFile

from dashboard.api.auth import may_write
from dashboard.api.projects import project_or_404
from dashboard.imports.exporting import Format, download
from dashboard.imports.storing import store
from dashboard.imports.uploads import read_uploads
from perfci.formats.placing import Place
from perfci.formats.result import Result
from perfci.formats.summary import Stored

router = Router(tags=["imports"])


class ImportIn(Schema):
    commit: str = Field("", description="For results that name none, as are the next three.")
    scenario: str = ""
    testbed: str = ""
    role: Literal["", "subject", "reference"] = ""
    columns: str = Field("", description="The header of a CSV that has none.")
    replace: bool = Field(False, description="Drop what earlier imports said of these points.")
    dry_run: bool = False


class Imported(Schema):
    results: list[Result]
    stored: Stored | None


@router.post("/projects/{name}/imports", auth=may_write)
def import_files(
    request: HttpRequest, name: str, files: File[list[UploadedFile]], given: Form[ImportIn]
) -> Imported:
    """All the files are stored, or none. Sending them again changes nothing."""
    project = project_or_404(name)
    place = Place(given.commit, given.scenario, given.testbed, given.role)
    results = read_uploads(files, place, given.columns)
    stored = None if given.dry_run else store(project, results, replace=given.replace)
    return Imported(results=results, stored=stored)


@router.get("/projects/{name}/export", response={200: dict})
def export_history(
    request: HttpRequest, name: str, format: Format = "json", scenario: str | None = None
) -> StreamingHttpResponse:
    """Every point, measured or imported, in a form that imports again."""
    return download(project_or_404(name), format, scenario)
