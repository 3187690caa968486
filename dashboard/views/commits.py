"""One commit, and any two side by side."""

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe
from ninja import Schema

from dashboard.actions.runs import queue_comparison
from dashboard.models import Project
from dashboard.scheduling.tracking import track
from dashboard.summaries.commits import differences, figures_at, stored_commit
from dashboard.trends.selection import Name
from dashboard.views.guards import for_maintainers, require_maintainer, visible_project
from dashboard.views.paging import PAGE_SIZE
from dashboard.views.refusals import asked, reported
from perfci.errors import BadInput, PerfciError

COMMITS_SUGGESTED = 30


class Pair(Schema):
    base: Name = ""
    head: Name = ""
    scenario: Name = ""


class Revisions(Schema):
    revisions: Name


@require_safe
def commit(request: HttpRequest, name: str, sha: str) -> HttpResponse:
    project = visible_project(request, name)
    found = stored_commit(project, sha)
    context = {
        "project": project,
        "commit": found,
        "parent": project.commits.filter(sha=found.parent).first(),
        "figures": figures_at(project, found).values(),
        "alerts": project.alerts.filter(bad=found).select_related("bad", "good"),
        "runs": found.runs.prefetch_related("base").order_by("-id")[:PAGE_SIZE],
    }
    return render(request, "project/commit.html", context)


@require_http_methods(["GET", "HEAD", "POST"])
def compare(request: HttpRequest, name: str) -> HttpResponse:
    project = visible_project(request, name)
    pair = asked(Pair, request.POST if request.method == "POST" else request.GET)
    recent = project.commits.filter(position__isnull=False).order_by("-position")
    context = {
        "project": project,
        "pair": pair,
        "recent": recent[:COMMITS_SUGGESTED],
    }
    try:
        if request.method == "POST":
            require_maintainer(request)
            return _queue(project, pair)
        found = _sides(project, pair) if pair.base and pair.head else {}
    except (PerfciError, Http404) as error:
        status = 404 if isinstance(error, Http404) else 400
        return render(request, "project/compare.html", {**context, "error": error}, status=status)
    return render(request, "project/compare.html", context | found)


@require_POST
@for_maintainers
def track_commits(request: HttpRequest, name: str) -> HttpResponse:
    project = visible_project(request, name)
    with reported(request):
        queued, known = track(project, asked(Revisions, request.POST).revisions.strip())
        messages.success(request, f"Runs queued: {len(queued)}. Already tracked: {known}.")
    return redirect(f"{project.get_absolute_url()}runs/")


def _queue(project: Project, pair: Pair) -> HttpResponse:
    if not (pair.base and pair.head):
        raise BadInput("Name both a base and a head.")
    names = [pair.scenario] if pair.scenario else []
    runs = queue_comparison(project, pair.base.strip(), pair.head.strip(), names)
    if len(runs) == 1:
        return redirect(runs[0])
    plan = runs[0].plan
    return redirect(f"{project.get_absolute_url()}compare/?base={plan.base}&head={plan.head}")


def _sides(project: Project, pair: Pair) -> dict[str, object]:
    base, head = (stored_commit(project, each.strip()) for each in (pair.base, pair.head))
    runs = head.runs.filter(base=base).prefetch_related("base").order_by("-id")
    return {
        "base": base,
        "head": head,
        "runs": runs[:PAGE_SIZE],
        "differences": differences(project, base, head),
    }
