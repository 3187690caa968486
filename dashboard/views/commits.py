"""One commit, and any two side by side."""

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe
from ninja import Schema

from dashboard.actions.runs import queue_comparison
from dashboard.models import Project, Run
from dashboard.scheduling.tracking import track
from dashboard.summaries.commits import (
    current_commits,
    differences,
    figures_at,
    neighbours_of,
    stored_commit,
)
from dashboard.summaries.runs import RunDetails, gravity_of
from dashboard.trends.selection import QueryText
from dashboard.views.guards import (
    NotVisible,
    for_maintainers,
    is_insider,
    require_maintainer,
    visible_project,
)
from dashboard.views.paging import PAGE_SIZE
from dashboard.views.refusals import asked, reported
from perfci.errors import BadInput, PerfciError
from perfci.system.git import RemoteError

COMMITS_SUGGESTED = 30
VERDICTS_SHOWN = 6


class Pair(Schema):
    base: QueryText = ""
    head: QueryText = ""
    scenario: QueryText = ""


class Revisions(Schema):
    revisions: QueryText


@require_safe
def commit(request: HttpRequest, name: str, sha: str) -> HttpResponse:
    project = visible_project(request, name)
    found = stored_commit(project, sha)
    parent, child = neighbours_of(found)
    context = {
        "project": project,
        "commit": found,
        "parent": parent,
        "child": child,
        "shows_diff": found.parent and is_insider(request),
        "figures": figures_at(project, found),
        "alerts": project.alerts.filter(bad=found).select_related("bad", "good"),
        "runs": list(found.runs.prefetch_related("base").order_by("-id")[:PAGE_SIZE]),
    }
    return render(request, "project/commit.html", context)


@require_safe
def diff(request: HttpRequest, name: str, sha: str) -> HttpResponse:
    """Show a diff that is not on GitHub. Making a project public does not publish its code."""
    project = visible_project(request, name)
    if not is_insider(request):
        raise NotVisible("Sign in to see a diff.")
    found = stored_commit(project, sha)
    if not (found.parent and project.mirror.has(found.sha)):
        raise Http404(f"There is no diff of {found.short_sha} here.")
    return HttpResponse(project.mirror.diff(found.parent, found.sha), "text/plain; charset=utf-8")


@require_http_methods(["GET", "HEAD", "POST"])
def compare(request: HttpRequest, name: str) -> HttpResponse:
    project = visible_project(request, name)
    pair = asked(Pair, request.POST if request.method == "POST" else request.GET)
    context = {"project": project, "pair": pair, "recent": project.branch()[:COMMITS_SUGGESTED]}
    try:
        if request.method == "POST":
            require_maintainer(request)
            return _queue(project, pair)
        found = _sides(request, project, pair) if pair.base and pair.head else {}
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


def _sides(request: HttpRequest, project: Project, pair: Pair) -> dict[str, object]:
    names, outage = (pair.base.strip(), pair.head.strip()), None
    try:
        sides = current_commits(project, *names) if is_insider(request) else []
    except RemoteError as error:
        if not all(map(project.mirror.has, names)):
            raise
        sides, outage = [], error
    base, head = sides or [stored_commit(project, name) for name in names]
    runs = list(head.runs.filter(base=base).prefetch_related("base").order_by("-id")[:PAGE_SIZE])
    judged = [run for run in runs if run.kind == Run.Kind.COMPARE and run.verdict_json]
    newest = {run.scenario: run for run in reversed(judged)}
    gravest = sorted(newest.values(), key=gravity_of)
    return {
        "base": base,
        "head": head,
        "outage": outage,
        "diff_url": head.github_url_against(base),
        "runs": runs,
        "verdicts": [RunDetails(run) for run in gravest[:VERDICTS_SHOWN]],
        "differences": differences(project, base, head),
    }
