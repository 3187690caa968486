"""Add a project, or change its suite and who may read it."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST

from dashboard.actions.projects import save_project
from dashboard.models import Project
from dashboard.views.guards import for_maintainers, visible_project
from perfci.errors import BadInput, PerfciError
from perfci.suite.reader import MAX_SUITE_BYTES, parse_suite
from perfci.system.text_files import decode_text


@require_http_methods(["GET", "HEAD", "POST"])
# It shows the suite as written, secrets and all.
@never_cache
@for_maintainers
def suite_page(request: HttpRequest, name: str | None = None) -> HttpResponse:
    """With no name, it adds a project."""
    project = visible_project(request, name) if name else None
    text, error = project.suite_text if project else "", None
    if request.method == "POST":
        try:
            text, source = _sent(request)
            _check_name(text, source, project)
            saved, is_new = save_project(text, source, None)
        except PerfciError as refused:
            error = refused
        else:
            messages.success(request, f"{'Added' if is_new else 'Updated'} {saved.name}.")
            return redirect(saved)
    context = {"project": project, "text": text, "error": error, "most_bytes": MAX_SUITE_BYTES}
    return render(request, "project/suite.html", context, status=400 if error else 200)


@require_POST
@for_maintainers
def set_visibility(request: HttpRequest, name: str) -> HttpResponse:
    project, public = visible_project(request, name), request.POST.get("public") == "yes"
    Project.objects.filter(pk=project.pk).update(public=public)
    messages.success(request, f"{name} is now {'public' if public else 'private'}.")
    return redirect(f"{project.get_absolute_url()}settings/")


def _sent(request: HttpRequest) -> tuple[str, str]:
    """The text and its name. A file wins over the text box."""
    upload = request.FILES.get("file")
    source = upload.name if upload and upload.name else "perfci.toml"
    data = upload.read(MAX_SUITE_BYTES + 1) if upload else request.POST.get("text", "").encode()
    if len(data) > MAX_SUITE_BYTES:
        raise BadInput(f"{source}: larger than the limit of {MAX_SUITE_BYTES // 1024} KiB.")
    return decode_text(data, source), source


def _check_name(text: str, source: str, project: Project | None) -> None:
    """The wrong file must not quietly replace another project's suite."""
    named = parse_suite(text, source, None).project
    if named and project and named.name != project.name:
        raise BadInput(f'{source}: project.name is "{named.name}", but this is "{project.name}".')
    if named and not project and Project.objects.filter(name=named.name).exists():
        raise BadInput(f'{source}: "{named.name}" exists. Update it in its settings, or rename it.')
