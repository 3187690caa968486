"""A project's settings: its suite and the earlier ones, who sees it, pausing and removal."""

from difflib import unified_diff
from itertools import islice

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST

from dashboard.actions.projects import (
    SuiteChanged,
    name_in,
    pause_project,
    restore_suite,
    resume_project,
    save_project,
)
from dashboard.actions.removal import remove_project
from dashboard.models import Project
from dashboard.notify.recipients import recipients_of
from dashboard.summaries.connections import connections_of
from dashboard.views.forms import confirmation
from dashboard.views.guards import UserRequest, for_maintainers, visible_project
from dashboard.views.paging import PAGE_SIZE
from perfci.errors import BadInput, PerfciError
from perfci.suite.reader import MAX_SUITE_BYTES
from perfci.system.text_files import decode_text


@require_POST
@for_maintainers
def set_visibility(request: HttpRequest, name: str) -> HttpResponse:
    project, public = visible_project(request, name), request.POST.get("public") == "yes"
    Project.objects.filter(pk=project.pk).update(public=public)
    messages.success(request, f"{name} is now {'public' if public else 'private'}.")
    return redirect(_settings_of(project))


@require_POST
@for_maintainers
def pause(request: HttpRequest, name: str) -> HttpResponse:
    project = visible_project(request, name)
    pause_project(project)
    return redirect(_settings_of(project))


@require_POST
@for_maintainers
def resume(request: HttpRequest, name: str) -> HttpResponse:
    project = visible_project(request, name)
    resume_project(project)
    messages.success(request, f"Resumed {name}. What was pushed meanwhile will be measured.")
    return redirect(_settings_of(project))


@require_http_methods(["GET", "HEAD", "POST"])
@for_maintainers
def remove(request: HttpRequest, name: str) -> HttpResponse:
    project = visible_project(request, name)
    if request.method == "POST":
        remove_project(project)
        messages.success(request, f"Removed {name}.")
        return redirect("/")
    consequences = [
        f"Its suite, history, runs ({project.runs.count():,}), "
        f"alerts ({project.alerts.count():,}), logs and profiles are deleted. "
        "Its repository is not touched.",
        "To keep its history, pause it instead, or download the export on its Import page first.",
    ]
    back = _settings_of(project)
    return confirmation(request, f"Remove {name}?", consequences, "Remove the project", back)


def _settings_of(project: Project) -> str:
    return f"{project.get_absolute_url()}settings/"


@require_http_methods(["GET", "HEAD", "POST"])
# It shows the suite as written, secrets and all.
@never_cache
@for_maintainers
def suite_page(request: UserRequest, name: str | None = None) -> HttpResponse:
    """A project's settings. With no name, it adds a project."""
    project = visible_project(request, name) if name else None
    text, error = project.suite_text if project else "", None
    based_on = request.POST.get("based_on", project.suite_version if project else "")
    if request.method == "POST":
        try:
            text, source = _submitted_suite(request)
            _check_name(name_in(text, source), source, project)
            saved, is_new = save_project(text, source, None, user=request.user, based_on=based_on)
        except PerfciError as refused:
            error = refused
        else:
            messages.success(request, f"{'Added' if is_new else 'Updated'} {saved.name}.")
            return redirect(saved)
    context: dict[str, object] = {
        "text": text,
        "error": error,
        "based_on": based_on,
        "most_bytes": MAX_SUITE_BYTES,
    }
    if project is None:
        return render(request, "project/add.html", context, status=_status_of(error))
    if isinstance(error, SuiteChanged):
        # They have now seen the other edit, so a second save is accepted.
        project.refresh_from_db()
        context |= {"based_on": project.suite_version, "conflict": _diff(project.suite_text, text)}
    earlier = project.earlier_suites.select_related("replaced_by").defer("text").order_by("-pk")
    context |= {
        "project": project,
        "earlier_suites": earlier[:PAGE_SIZE],
        "recipients": recipients_of(project),
        "connections": connections_of(project),
    }
    return render(request, "project/settings.html", context, status=_status_of(error))


@require_http_methods(["GET", "HEAD", "POST"])
@never_cache
@for_maintainers
def earlier_suite_page(request: UserRequest, name: str, pk: int) -> HttpResponse:
    project, error = visible_project(request, name), None
    earlier = get_object_or_404(project.earlier_suites, pk=pk)
    if request.method == "POST":
        try:
            restore_suite(earlier, request.user, request.POST.get("based_on"))
        except PerfciError as refused:
            error = refused
        else:
            messages.success(request, "Restored. The suite that it replaced is kept too.")
            return redirect(_settings_of(project))
    context = {
        "project": project,
        "earlier": earlier,
        "diff": _diff(project.suite_text, earlier.text),
        "error": error,
    }
    return render(request, "project/earlier_suite.html", context, status=_status_of(error))


def _status_of(error: PerfciError | None) -> int:
    if error is None:
        return 200
    return 409 if isinstance(error, SuiteChanged) else 400


def _diff(before: str, after: str) -> list[tuple[str, str]]:
    """Return each line with its sign: "+", "-", " ", or "@" where lines are left out."""
    lines = unified_diff(before.splitlines(), after.splitlines(), n=2)
    # The first three name the files and the first hunk.
    return [(line[0], "…" if line[0] == "@" else line) for line in islice(lines, 3, None)]


def _submitted_suite(request: HttpRequest) -> tuple[str, str]:
    """Return the suite's text and its name. A file wins over the text box."""
    upload = request.FILES.get("file")
    source = upload.name if upload and upload.name else "perfci.toml"
    data = upload.read(MAX_SUITE_BYTES + 1) if upload else request.POST.get("text", "").encode()
    if len(data) > MAX_SUITE_BYTES:
        raise BadInput(f"{source}: larger than the limit of {MAX_SUITE_BYTES // 1024} KiB.")
    return decode_text(data, source), source


def _check_name(name: str, source: str, project: Project | None) -> None:
    """The wrong file must not quietly replace another project's suite."""
    if project and name != project.name:
        raise BadInput(f'{source}: its project is named "{name}", but this is "{project.name}".')
    if not project and Project.objects.filter(name=name).exists():
        raise BadInput(f'{source}: "{name}" exists. Update it in its settings, or rename it.')
