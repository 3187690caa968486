"""Make a project public or private, pause or resume it, and remove it."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_http_methods, require_POST

from dashboard.actions.projects import pause_project, resume_project
from dashboard.actions.removal import remove_project
from dashboard.models import Project
from dashboard.views.forms import confirmation
from dashboard.views.guards import for_maintainers, visible_project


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
