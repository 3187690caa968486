"""The page that takes other tools' results, and gives history back."""

from django.http import Http404, HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_GET, require_http_methods

from dashboard.imports.exporting import download
from dashboard.imports.storing import store
from dashboard.imports.uploads import read_uploads
from dashboard.models import Project
from dashboard.views.guards import for_maintainers, visible_project
from perfci.errors import PerfciError
from perfci.formats.placing import Place
from perfci.formats.summary import RESULTS_SHOWN, figures_of, notes_of, place_of

_PLACE_FIELDS = ("commit", "scenario", "testbed", "role")


@require_http_methods(["GET", "POST"])
@for_maintainers
def import_page(request: HttpRequest, name: str) -> HttpResponse:
    project = visible_project(request, name)
    context: dict[str, object] = {"project": project, "given": request.POST.dict()}
    if request.method == "POST":
        try:
            context |= _take(request, project)
        except PerfciError as error:
            context["error"] = str(error)
    known = project.series.values_list("scenario", flat=True).distinct()
    context["scenarios"] = sorted({*known, *project.suite.scenarios})
    return render(
        request, "imports/import.html", context, status=400 if "error" in context else 200
    )


@require_GET
def export_file(request: HttpRequest, name: str, format: str) -> StreamingHttpResponse:
    if format not in ("json", "csv"):
        raise Http404
    return download(visible_project(request, name), "csv" if format == "csv" else "json")


def _take(request: HttpRequest, project: Project) -> dict[str, object]:
    given = request.POST
    place = Place(*(given.get(field, "") for field in _PLACE_FIELDS))
    results = read_uploads(request.FILES.getlist("files"), place, given.get("columns", ""))
    stored = None if "dry_run" in given else store(project, results, replace="replace" in given)
    return {
        "stored": stored,
        "results": [(each, place_of(each), figures_of(each)) for each in results[:RESULTS_SHOWN]],
        "more": max(0, len(results) - RESULTS_SHOWN),
        "notes": [*notes_of(results), *(stored.notes if stored else ())],
    }
