"""A project's pull requests, and a page for each."""

from dataclasses import dataclass
from typing import get_args

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from dashboard.github.check_status import ScenarioStatus
from dashboard.models import Run
from dashboard.models.github import PullState
from dashboard.summaries.pulls import CheckSummary, pulls_of, summarize_pulls
from dashboard.summaries.runs import RunDetails
from dashboard.views.guards import visible_project
from dashboard.views.paging import PAGE_SIZE, Page, Paged
from dashboard.views.refusals import asked
from perfci.report.summary import Summary
from perfci.wire.diagnosis import Cause

# Each takes its trials to describe. Those after them get their headline alone.
SCENARIOS_IN_FULL = 10


class PullQuery(Paged):
    state: PullState | None = None


@dataclass(frozen=True)
class _Scenario:
    status: ScenarioStatus
    summary: Summary | None
    profile: Run | None

    @property
    def causes(self) -> list[tuple[str, Cause]]:
        diagnosis = self.profile.diagnosis if self.profile else None
        if diagnosis is None:
            return []
        return [(diagnosis.label_of(rank), cause) for rank, cause in enumerate(diagnosis.causes)]


@require_safe
def pull_list(request: HttpRequest, name: str) -> HttpResponse:
    project, query = visible_project(request, name), asked(PullQuery, request.GET)
    pulls = pulls_of(project, query.state)
    if query.before:
        pulls = pulls.filter(number__lt=query.before)
    found = list(pulls[: PAGE_SIZE + 1])
    page = Page(found[:PAGE_SIZE], found[-2].number if len(found) > PAGE_SIZE else None)
    context = {
        "project": project,
        "query": query,
        "states": get_args(PullState),
        "page": page,
        "pulls": summarize_pulls(page.rows),
    }
    return render(request, "pulls/list.html", context)


@require_safe
def pull_page(request: HttpRequest, name: str, number: int) -> HttpResponse:
    project = visible_project(request, name)
    pull = project.pull_requests.filter(number=number).first()
    if pull is None:
        raise Http404(f"perfci has not heard of pull request {number}.")
    (summary,) = summarize_pulls([pull])
    context = {
        "project": project,
        "pull": pull,
        "about": summary,
        "scenarios": _scenarios(summary.latest) if summary.latest else [],
    }
    return render(request, "pulls/pull.html", context)


def _scenarios(latest: CheckSummary) -> list[_Scenario]:
    profiles = latest.check.latest_runs(Run.Kind.PROFILE)
    return [
        _Scenario(
            status,
            RunDetails(status.run).summary if status.run and rank < SCENARIOS_IN_FULL else None,
            profiles.get(status.scenario),
        )
        for rank, status in enumerate(latest.statuses)
        if status.scenario
    ]
