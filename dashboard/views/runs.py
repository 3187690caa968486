"""Runs: the list, one run, and what can be done to it."""

from collections.abc import Sequence
from typing import Literal

from django.contrib import messages
from django.db.models import Count
from django.http import FileResponse, Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import cache_control
from django.views.decorators.http import require_POST, require_safe
from ninja import Schema

from dashboard.actions import runs as actions
from dashboard.models import Run, Trial
from dashboard.scheduling.profiles import profile_of
from dashboard.summaries.fleet import reasons_for_waiting
from dashboard.summaries.markdown import run_markdown
from dashboard.summaries.metrics import source_of
from dashboard.summaries.runs import RunDetails
from dashboard.trends.files import Width, cached_drawing, digest, download
from dashboard.trends.run_charts import captions_of, charts_of
from dashboard.trends.selection import QueryText
from dashboard.views.guards import (
    UserRequest,
    for_maintainers,
    program_for,
    visible_project,
    visible_row,
)
from dashboard.views.paging import Paged
from dashboard.views.refusals import asked, reported
from dashboard.views.trials import log_response, log_tail
from perfci.charts.render import to_png, to_svg
from perfci.charts.style import DEFAULT_WIDTH
from perfci.diagnose.html import DIAGNOSIS_CSS
from perfci.metrics import METRICS
from perfci.report.reproduce import command_for
from perfci.wording.phrases import figure_text, metric_label

LIVE_LOG_BYTES = 4096
METRICS_PER_TRIAL = 4


class RunQuery(Paged):
    state: Run.State | None = None
    kind: Run.Kind | None = None
    scenario: QueryText | None = None


class WidthQuery(Schema):
    width: Width | None = None


@require_safe
def run_list(request: HttpRequest, name: str) -> HttpResponse:
    project, query = visible_project(request, name), asked(RunQuery, request.GET)
    runs = project.runs.filter(**query.model_dump(exclude={"before"}, exclude_none=True))
    if query.state == Run.State.FAILED:
        runs = runs.exclude(outcome="left-out")
    context = {
        "project": project,
        "query": query,
        "page": query.page_of(runs.prefetch_related("commit", "base")),
        "states": Run.State.values,
        "kinds": Run.Kind.values,
    }
    return render(request, "project/runs.html", context)


@require_safe
def run_page(request: HttpRequest, pk: int) -> HttpResponse:
    run = visible_run(request, pk)
    details, unfinished = RunDetails(run), run.state in Run.UNFINISHED
    typical = run.verdict.typical if run.verdict else {}
    newest = details.trials[-1] if details.trials else None
    labels: dict[str, str] = {arm.name: arm.label for arm in details.arms}
    columns = run.plan.scenario.watch[:METRICS_PER_TRIAL]
    profile = profile_of(run) if run.kind == Run.Kind.COMPARE else None
    pending_profile = profile if profile and profile.state != Run.State.DONE else None
    can_retry = actions.can_retry(run)
    context = {
        "project": run.project,
        "run": run,
        "details": details,
        "scenario": run.plan.scenario,
        "columns": columns,
        "trials": [(each, labels[each.arm], _cells(each, columns)) for each in details.trials],
        "profile": details.profile,
        "unfinished": unfinished,
        "is_live": unfinished or (profile and profile.state in Run.UNFINISHED),
        "can_diagnose": actions.can_diagnose(run),
        "pending_profile": pending_profile,
        "can_retry": can_retry and not details.retry,
        "retry": details.retry if can_retry else None,
        "sources": [run],
        "is_outdated": source_of(run.project, run.scenario, run.fingerprint) == "earlier_suite",
        "waiting": reasons_for_waiting([run])[0] if run.state == Run.State.QUEUED else "",
        "typical": {
            metric: [(arm.label, typical.get(arm.name, {}).get(metric)) for arm in details.arms]
            for metric in METRICS
            if any(metric in values for values in typical.values())
        },
        "charts": charts_of(details),
        "log": log_tail(newest, LIVE_LOG_BYTES) if newest and unfinished else "",
        "alerts": run.alerts.select_related("good", "bad").order_by("-id")[:3],
        "command": command_for_reader(request, run),
    }
    return render(request, "run/run.html", context)


@require_safe
def run_chart(
    request: HttpRequest, pk: int, name: str, format: Literal["svg", "png"]
) -> HttpResponse:
    run, width = visible_run(request, pk), asked(WidthQuery, request.GET).width

    def draw() -> str | bytes:
        chart = charts_of(RunDetails(run)).get(name)
        if chart is None:
            raise Http404(f"Run {pk} has no such chart.")
        figure = chart.draw(width or DEFAULT_WIDTH, captions_of(run, chart, stands_alone=not width))
        if format == "png":
            return to_png(figure)
        return to_svg(figure, chart.title, themed=bool(width))

    # A sweep grows as the commit's other runs end.
    ended = run.commit.runs.aggregate(Count("ended_at"))
    key = digest(pk, run.queued_at, run.attempt, run.trials.count(), ended, name, width, format)
    content = cached_drawing(key, draw)
    testbed = run.testbed.name if run.testbed else ""
    return download(content, [run.project.name, run.scenario, f"run {pk}", name, testbed], format)


@require_safe
def run_report(request: HttpRequest, pk: int) -> HttpResponse:
    return HttpResponse(run_markdown(visible_run(request, pk)), "text/plain; charset=utf-8")


@require_POST
@for_maintainers
def cancel(request: UserRequest, pk: int) -> HttpResponse:
    run = visible_run(request, pk)
    with reported(request):
        actions.cancel(run, request.user.username)
        messages.success(request, f"Run {pk} is cancelled.")
    return redirect("/fleet/" if "fleet" in request.POST else run)


@require_POST
@for_maintainers
def retry(request: HttpRequest, pk: int) -> HttpResponse:
    run = visible_run(request, pk)
    with reported(request):
        run = actions.retry(run)
        messages.success(request, f"Run {run.pk} retries run {pk}.")
    return redirect("/fleet/" if "fleet" in request.POST else run)


@require_POST
@for_maintainers
def diagnose(request: HttpRequest, pk: int) -> HttpResponse:
    run = visible_run(request, pk)
    with reported(request):
        actions.diagnose(run)
    return redirect(run)


@require_safe
def failure_log(request: HttpRequest, pk: int) -> FileResponse:
    run = visible_run(request, pk)
    path = run.failure_log
    if path is None:
        raise Http404(f"Run {pk} has no log of a failure.")
    return log_response(run, path)


def command_for_reader(request: HttpRequest, run: Run) -> str:
    """Return the command that repeats the run, with what this reader may not see masked."""
    is_maintainer = getattr(request.user, "is_maintainer", False)
    return command_for(run.plan, program_for(request), may_read_suite=is_maintainer)


def visible_run(request: HttpRequest, pk: int) -> Run:
    related = ("project", "commit", "base", "testbed", "worker")
    return visible_row(request, Run.objects.select_related(*related), pk)


def _cells(trial: Trial, metrics: Sequence[str]) -> list[tuple[str, str]]:
    measured = trial.result.metrics
    return [(metric_label(metric), figure_text(metric, measured.get(metric))) for metric in metrics]


@require_safe
@cache_control(max_age=60)
def diagnosis_css(request: HttpRequest) -> HttpResponse:
    return HttpResponse(DIAGNOSIS_CSS, "text/css; charset=utf-8")
