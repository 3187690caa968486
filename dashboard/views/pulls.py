"""A project's pull requests, and a page for each."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from dashboard.github.check_status import CheckMark, ScenarioStatus
from dashboard.models import Project, Run
from dashboard.models.github import PullState
from dashboard.summaries.metrics import scenario_named
from dashboard.summaries.pulls import CheckSummary, pulls_of, summarize_pulls
from dashboard.summaries.runs import RunDetails, labelled_causes
from dashboard.views.guards import visible_project
from dashboard.views.paging import Paged
from dashboard.views.refusals import asked
from perfci.report.grid import WorkloadResult, grid_summary
from perfci.report.summary import Summary
from perfci.wire.diagnosis import Cause
from perfci.wire.results import RunResult

# Describing a scenario loads its trials, so those past this many get only a headline.
SCENARIOS_IN_FULL = 10
# A launch's grid shows all its workloads, so only the gravest few get a card of their own.
WORKLOADS_IN_FULL = 3
_NEED_ATTENTION = (
    CheckMark.REGRESSED,
    CheckMark.FAILED,
    CheckMark.UNBOUNDED,
    CheckMark.INCONCLUSIVE,
    CheckMark.ACCEPTED,
)


class PullQuery(Paged):
    state: PullState | None = None


@dataclass(frozen=True)
class _Scenario:
    status: ScenarioStatus
    summary: Summary | None
    profile: Run | None

    @property
    def causes(self) -> list[tuple[str, Cause]]:
        return labelled_causes(self.profile.diagnosis) if self.profile else []


@dataclass(frozen=True)
class _Launch:
    name: str
    statuses: list[ScenarioStatus]

    @cached_property
    def grid(self) -> Summary | None:
        """The workloads that have a result so far, by their metrics."""
        runs = (each.run for each in self.statuses if each.run and each.run.outcome)
        found = [
            WorkloadResult(run.plan, RunResult(state="done", verdict=run.verdict))
            for run in runs
            if run.verdict
        ]
        return grid_summary(found) if found else None

    @property
    def rows(self) -> list[list[tuple[str, str, str]]]:
        """The grid's rows, with each cell's heading, text and outcome."""
        assert self.grid
        headings, *table = self.grid.table
        rows = zip(table, self.grid.cell_outcomes, strict=True)
        return [list(zip(headings, cells, outcomes, strict=False)) for cells, outcomes in rows]


@require_safe
def pull_list(request: HttpRequest, name: str) -> HttpResponse:
    project, query = visible_project(request, name), asked(PullQuery, request.GET)
    page = query.page_of(pulls_of(project, query.state), by="number")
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
        "scenarios": _scenarios(project, summary.latest) if summary.latest else [],
        "launches": _launches(project, summary.latest) if summary.latest else [],
    }
    return render(request, "pulls/pull.html", context)


def _scenarios(project: Project, latest: CheckSummary) -> list[_Scenario]:
    named = [each for each in latest.statuses if each.scenario]
    workloads = [each for each in named if scenario_named(project, each.scenario).launch]
    gravest = [each for each in workloads if each.mark in _NEED_ATTENTION][:WORKLOADS_IN_FULL]
    in_grid_only = {each.scenario for each in workloads} - {each.scenario for each in gravest}
    profiles = latest.check.latest_runs(Run.Kind.PROFILE)
    return [
        _Scenario(
            status,
            RunDetails(status.run).summary if status.run and rank < SCENARIOS_IN_FULL else None,
            profiles.get(status.scenario),
        )
        for rank, status in enumerate(each for each in named if each.scenario not in in_grid_only)
    ]


def _launches(project: Project, latest: CheckSummary) -> list[_Launch]:
    statuses, launches = {each.scenario: each for each in latest.statuses}, defaultdict(list)
    for name, scenario in project.suite.scenarios.items():
        if scenario.launch and name in statuses:
            launches[scenario.launch].append(statuses[name])
    return [_Launch(name, own) for name, own in launches.items()]
