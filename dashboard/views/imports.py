"""Import other tools' results, withdraw an import, and export history."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from dashboard.imports.exporting import ExportFormat, download
from dashboard.imports.revising import replace_earlier_imports, withdraw_import
from dashboard.imports.storing import read_uploads, store
from dashboard.models import Project
from dashboard.views.forms import confirmation
from dashboard.views.guards import UserRequest, for_maintainers, visible_project
from dashboard.views.paging import Paged
from dashboard.views.refusals import asked
from perfci.errors import PerfciError
from perfci.formats.placing import Place
from perfci.formats.summary import RESULTS_SHOWN, figures_of, notes_of, place_of

_PLACE_FIELDS = ("commit", "scenario", "testbed", "role")


@require_http_methods(["GET", "POST"])
@for_maintainers
def import_page(request: UserRequest, name: str) -> HttpResponse:
    project, query = visible_project(request, name), asked(Paged, request.GET)
    context: dict[str, object] = {"project": project, "given": request.POST.dict(), "query": query}
    if request.method == "POST":
        try:
            context |= _import_uploads(request, project)
            if not context["is_preview"]:
                # The next upload is seldom a correction too.
                context["given"] = {**request.POST.dict(), "replace": ""}
        except PerfciError as error:
            context["error"] = str(error)
    known = project.series.values_list("scenario", flat=True).distinct()
    context["scenarios"] = sorted({*known, *project.suite.scenarios})
    context["page"] = query.page_of(project.imports.select_related("user"))
    status = 400 if "error" in context else 200
    return render(request, "imports/import.html", context, status=status)


@require_POST
@for_maintainers
def replace(request: HttpRequest, name: str, pk: int) -> HttpResponse:
    project = visible_project(request, name)
    replace_earlier_imports(get_object_or_404(project.imports, pk=pk))
    messages.success(request, f"Import {pk} has replaced the earlier figures of its points.")
    return redirect(_page_of(project))


@require_http_methods(["GET", "HEAD", "POST"])
@for_maintainers
def withdraw(request: HttpRequest, name: str, pk: int) -> HttpResponse:
    project = visible_project(request, name)
    origin = get_object_or_404(project.imports, pk=pk)
    if request.method == "POST":
        alerts = ", ".join(map(str, withdraw_import(origin)))
        also = f" So are the alerts that rested on it: {alerts}." if alerts else ""
        messages.success(request, f"Import {pk} is withdrawn.{also}")
        return redirect(_page_of(project))
    consequences = [
        f"Its figures leave the history of {', '.join(origin.scenarios[:5])}. Each point becomes "
        "what the other imports say of it, or goes.",
        "An unconfirmed alert that rests on it alone is deleted, with its notes.",
    ]
    question = f"Withdraw import {pk}?"
    return confirmation(request, question, consequences, "Withdraw the import", _page_of(project))


@require_GET
def export_file(request: HttpRequest, name: str, format: ExportFormat) -> StreamingHttpResponse:
    return download(visible_project(request, name), format)


def _page_of(project: Project) -> str:
    return f"{project.get_absolute_url()}import/"


def _import_uploads(request: UserRequest, project: Project) -> dict[str, object]:
    given = request.POST
    place = Place(*(given.get(field, "") for field in _PLACE_FIELDS))
    read = read_uploads(request.FILES.getlist("files"), place, given.get("columns", ""))
    replace, dry_run = "replace" in given, "dry_run" in given
    results, summary = store(project, read, replace=replace, dry_run=dry_run, user=request.user)
    return {
        "is_preview": dry_run,
        "summary": summary,
        "results": [(each, place_of(each), figures_of(each)) for each in results[:RESULTS_SHOWN]],
        "more": max(0, len(results) - RESULTS_SHOWN),
        "notes": notes_of(results),
    }
