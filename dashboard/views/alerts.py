"""Alerts, their triage, and the investigations behind them."""

from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.db import transaction
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods, require_safe

from dashboard.actions.triage import Triage, triage
from dashboard.alerts.overheads import tracked_overheads
from dashboard.models import Alert, Investigation, Run, Series, User
from dashboard.summaries.alerts import (
    confirming_runs,
    light_investigations,
    prefetch_plans,
    record_of,
)
from dashboard.summaries.markdown import alert_markdown
from dashboard.summaries.runs import RunDetails
from dashboard.trends.alerts import series_of, window_of
from dashboard.trends.loading import commits_in
from dashboard.views.forms import Edit
from dashboard.views.guards import (
    require_maintainer,
    visible_project,
    visible_projects,
    visible_row,
)
from dashboard.views.paging import PAGE_SIZE, Paged
from dashboard.views.refusals import asked
from dashboard.views.runs import command_for_reader
from dashboard.views.trends import Panel
from perfci.errors import BadInput

INVESTIGATIONS_SHOWN = 20
# An alert's further verdicts are only listed, under its evidence.
VERDICTS_SHOWN = 4
_LABELS = {
    "issue_url": "the link to an issue",
    "assignee": "the assignee",
    "culprit": "the culprit",
    "state": "the state",
}


class AlertQuery(Paged):
    state: Alert.State | None = None


@require_safe
def alert_list(request: HttpRequest, name: str | None = None) -> HttpResponse:
    """List one project's alerts, or those of all."""
    project = visible_project(request, name) if name else None
    query = asked(AlertQuery, request.GET)
    projects = [project] if project else list(visible_projects(request))
    alerts = Alert.objects.filter(project__in=projects).defer("finding_json")
    if query.state:
        alerts = alerts.filter(state=query.state)
    # An investigation that has an alert is listed on that alert's page.
    others = Investigation.objects.filter(project__in=projects, alerts=None)
    others = others.exclude(state=Investigation.State.CONFIRMED)
    investigations = light_investigations(others).prefetch_related("project")
    page = query.page_of(
        alerts.prefetch_related("project", "bad", "good", "resolved_by", "assignee")
    )
    prefetch_plans(page.rows)
    context = {
        "project": project,
        "query": query,
        "states": Alert.State.choices,
        "page": page,
        "is_any_simulated": any(alert.simulated for alert in page.rows),
        "investigations": investigations[:INVESTIGATIONS_SHOWN],
        "record": record_of(project) if project else None,
    }
    return render(request, "alert/list.html", context)


@require_http_methods(["GET", "HEAD", "POST"])
def alert_page(request: HttpRequest, pk: int) -> HttpResponse:
    alert, error = _visible_alert(request, pk), None
    if request.method == "POST":
        try:
            _triage_from_form(request, alert)
        except BadInput as refused:
            alert, error = _visible_alert(request, pk), refused
        else:
            messages.success(request, "Saved.")
            return redirect(alert)
    evidence = list(alert.evidence.prefetch_related("commit", "base").order_by("id")[:PAGE_SIZE])
    confirmed, series = confirming_runs(alert), series_of(alert)
    context = {
        "project": alert.project,
        "alert": alert,
        "error": error,
        "fields": _triage_fields(request, alert),
        "sources": confirmed or series,
        "verdicts": [
            (RunDetails(run), tracked_overheads(run)) for run in confirmed[:VERDICTS_SHOWN]
        ],
        "diff_url": _diff_url(alert),
        "command": command_for_reader(request, alert.run) if alert.run else "",
        "evidence": evidence,
        "profile": next((run for run in evidence if run.diagnosis_json), None),
        "investigations": light_investigations(alert.investigations.all())[:PAGE_SIZE],
        "history": reversed(alert.history.select_related("user").order_by("-id")[:PAGE_SIZE]),
        **_charts(alert, series),
    }
    return render(request, "alert/alert.html", context, status=400 if error else 200)


@require_safe
def alert_report(request: HttpRequest, pk: int) -> HttpResponse:
    return HttpResponse(alert_markdown(_visible_alert(request, pk)), "text/plain; charset=utf-8")


@require_safe
def investigation_page(request: HttpRequest, pk: int) -> HttpResponse:
    rows = light_investigations(Investigation.objects.select_related("project", "testbed"))
    found = visible_row(request, rows, pk)
    runs = Run.objects.filter(investigation=found).prefetch_related("commit", "base")
    context = {
        "project": found.project,
        "investigation": found,
        "runs": runs.order_by("id"),
        "alerts": found.alerts.select_related("bad", "good"),
    }
    return render(request, "alert/investigation.html", context)


def _visible_alert(request: HttpRequest, pk: int) -> Alert:
    related = ("project", "good", "bad", "culprit", "run", "resolved_by", "assignee")
    return visible_row(request, Alert.objects.select_related(*related), pk)


def _charts(alert: Alert, series: list[Series]) -> dict[str, object]:
    window = window_of(alert)
    if not (series and window):
        return {}
    one, commits = series[0], commits_in(alert.project, window).order_by("position")
    shas = commits.values_list("sha", flat=True)
    scope = {"scenario": one.scenario, "testbed": one.testbed_id, "fingerprint": one.fingerprint}
    query = urlencode({**scope, "metric": one.metric, "from": shas.first(), "to": shas.last()})
    caption = f"{one.scenario} on {one.testbed.name}"
    panels = [Panel(one.metric, query=query, caption=caption)]
    if alert.project.series.filter(**scope, metric=one.metric, role="overhead").exists():
        panels.append(
            Panel(one.metric, is_overhead=True, query=f"{query}&overhead=1", caption=caption)
        )
    return {"panels": panels, "page_query": query}


def _diff_url(alert: Alert) -> str:
    if alert.good and not alert.culprit_id:
        return alert.bad.github_url_against(alert.good)
    return alert.bad.github_url


@transaction.atomic
def _triage_from_form(request: HttpRequest, alert: Alert) -> None:
    user = require_maintainer(request)
    alert.project.lock()
    alert.refresh_from_db()
    note = request.POST.get("note", "")
    triage(alert, user, _edit_of(request, alert).read(Triage, _LABELS, note=note))


def _triage_fields(request: HttpRequest, alert: Alert) -> dict[str, Any]:
    edit = _edit_of(request, alert)
    people = User.objects.filter(Q(is_active=True) | Q(pk=alert.assignee_id))
    names = people.order_by("username").values_list("username", flat=True)
    return {"stored": edit.stored, "shown": edit.shown, "people": names}


def _edit_of(request: HttpRequest, alert: Alert) -> Edit:
    sha = alert.culprit.sha if alert.culprit else ""
    stored = {
        "issue_url": alert.issue_url,
        "assignee": alert.assignee.username if alert.assignee else "",
        "culprit": sha[:12],
        "state": alert.state,
    }
    sent = request.POST.dict()
    typed = str(sent.get("culprit", "")).strip().lower()
    # Any prefix of the culprit's SHA names the same commit, so it is no edit.
    if typed and sha.startswith(typed):
        sent["culprit"] = sent.get("was_culprit", stored["culprit"])
    return Edit(sent, stored)
