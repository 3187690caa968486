"""Runs: the list, one run, and what can be done to it."""

from typing import Literal

from django.contrib import messages
from django.core.cache import cache
from django.db.models import Count
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe
from ninja import Schema

from dashboard.actions import runs as actions
from dashboard.models import Run
from dashboard.summaries.fleet import reasons_for_waiting
from dashboard.summaries.markdown import run_markdown
from dashboard.summaries.runs import Account
from dashboard.trends.files import CONTENT_TYPES, KEPT_S, Width, digest
from dashboard.trends.run_charts import charts_of
from dashboard.trends.selection import Name
from dashboard.views.guards import require_maintainer, visible_project, visible_row
from dashboard.views.paging import Paged
from dashboard.views.refusals import asked, reported
from dashboard.views.trials import log_tail
from perfci.charts.render import to_png, to_svg
from perfci.charts.style import DEFAULT_WIDTH
from perfci.metrics import METRICS
from perfci.report.reproduce import command_for
from perfci.wording import figure_text

LIVE_LOG_BYTES = 4096
METRICS_PER_TRIAL = 4


class RunQuery(Paged):
    state: Run.State | None = None
    kind: Run.Kind | None = None
    scenario: Name | None = None


class ChartQuery(Schema):
    width: Width | None = None


@require_safe
def run_list(request: HttpRequest, name: str) -> HttpResponse:
    project, query = visible_project(request, name), asked(RunQuery, request.GET)
    runs = project.runs.filter(**query.model_dump(exclude={"before"}, exclude_none=True))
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
    account, unfinished = Account(run), run.state in Run.UNFINISHED
    typical = run.verdict.typical if run.verdict else {}
    newest = account.trials[-1] if account.trials else None
    labels: dict[str, str] = {arm.name: arm.label for arm in account.arms}
    columns = run.plan.scenario.watch[:METRICS_PER_TRIAL]
    context = {
        "project": run.project,
        "run": run,
        "account": account,
        "scenario": run.plan.scenario,
        "columns": columns,
        "trials": [
            (each, labels[each.arm], [figure_text(m, each.result.metrics.get(m)) for m in columns])
            for each in account.trials
        ],
        "profile": account.profile,
        "unfinished": unfinished,
        "can_retry": actions.can_retry(run),
        "waiting": reasons_for_waiting([run])[0] if run.state == Run.State.QUEUED else "",
        "typical": {
            metric: [typical.get(arm.name, {}).get(metric) for arm in account.arms]
            for metric in METRICS
            if any(metric in values for values in typical.values())
        },
        "charts": charts_of(account),
        "log": log_tail(newest, LIVE_LOG_BYTES) if newest and unfinished else "",
        "alerts": run.alerts.select_related("good", "bad").order_by("-id")[:3],
        "command": command_for(run.plan),
    }
    return render(request, "run/run.html", context)


@require_safe
def run_chart(
    request: HttpRequest, pk: int, name: str, format: Literal["svg", "png"]
) -> HttpResponse:
    run, width = visible_run(request, pk), asked(ChartQuery, request.GET).width

    def draw() -> str | bytes:
        chart = charts_of(Account(run)).get(name)
        if chart is None:
            raise Http404(f"Run {pk} has no such chart.")
        figure = chart.draw(width or DEFAULT_WIDTH)
        if format == "png":
            return to_png(figure)
        return to_svg(figure, chart.title, themed=bool(width))

    # A sweep grows as the commit's other runs end.
    ended = run.commit.runs.aggregate(Count("ended_at"))
    key = digest(pk, run.queued_at, run.attempt, run.trials.count(), ended, name, width, format)
    content = cache.get_or_set(key, draw, KEPT_S)
    return HttpResponse(content, CONTENT_TYPES[format])


@require_safe
def run_report(request: HttpRequest, pk: int) -> HttpResponse:
    return HttpResponse(run_markdown(visible_run(request, pk)), "text/plain; charset=utf-8")


@require_POST
def cancel(request: HttpRequest, pk: int) -> HttpResponse:
    user, run = require_maintainer(request), visible_run(request, pk)
    with reported(request):
        actions.cancel(run, user.username)
        messages.success(request, f"Run {pk} is cancelled.")
    return redirect("/fleet/" if "fleet" in request.POST else run)


@require_POST
def retry(request: HttpRequest, pk: int) -> HttpResponse:
    require_maintainer(request)
    run = visible_run(request, pk)
    with reported(request):
        run = actions.retry(run)
        messages.success(request, f"Run {run.pk} retries run {pk}.")
    return redirect("/fleet/" if "fleet" in request.POST else run)


def visible_run(request: HttpRequest, pk: int) -> Run:
    related = ("project", "commit", "base", "testbed", "worker")
    return visible_row(request, Run.objects.select_related(*related), pk)
