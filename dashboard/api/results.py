"""What was measured: runs in full, series, charts and comparisons."""

from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.http import FileResponse, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema

from dashboard.actions import runs as actions
from dashboard.actions.projects import project_named
from dashboard.api.auth import TokenRequest, may_write
from dashboard.api.paging import paged
from dashboard.api.shapes import RunOut
from dashboard.models import Point, Run, Series
from dashboard.summaries.commits import (
    Difference,
    Figures,
    current_commits,
    differences,
    figures_at,
    neighbours_of,
    stored_commit,
)
from dashboard.summaries.markdown import run_markdown
from dashboard.summaries.runs import RunDetails, shown_trial
from dashboard.trends.files import ChartFormat, ChartQuery, trend_file
from dashboard.trends.grid import ScenarioMoves, moves_in
from dashboard.trends.selection import QueryText, TrendQuery, select, window_for
from dashboard.views import runs, trials
from perfci.report.reproduce import command_for
from perfci.wire import results
from perfci.wire.diagnosis import Diagnosis

router = Router(tags=["results"])


class TrialOut(Schema):
    id: int
    result: results.Trial
    files: list[str]


class RunInFull(RunOut):
    diagnosis: Diagnosis | None
    trials: list[TrialOut]
    headline: str = Field(description="What came of it, in one sentence.")
    reproduce: str = Field(description="For a POSIX shell. It holds the run's own suite.")
    markdown: str = Field(description="A report to paste into an issue.")

    @staticmethod
    def resolve_trials(run: Run) -> list[TrialOut]:
        return [
            TrialOut(id=each.pk, result=shown_trial(each.result), files=list(each.files()))
            for each in RunDetails(run).trials
        ]

    @staticmethod
    def resolve_headline(run: Run) -> str:
        return RunDetails(run).headline

    @staticmethod
    def resolve_reproduce(run: Run) -> str:
        return command_for(run.plan)

    @staticmethod
    def resolve_markdown(run: Run) -> str:
        return run_markdown(run)


class SeriesOut(Schema):
    id: int
    scenario: str
    fingerprint: str
    testbed: str = Field(validation_alias="testbed.name")
    testbed_id: int
    metric: str
    role: Series.Role
    simulated: str
    change_points: list[str] = Field(description="The first commit after each.")
    noise_pct: float | None


class PointOut(Schema):
    commit: str = Field(validation_alias="commit.sha")
    committed_at: datetime = Field(validation_alias="commit.committed_at")
    value: float
    rounds: list[float]
    run: int | None = Field(validation_alias="run_id")


class CommitOut(Schema):
    sha: str
    subject: str
    author: str
    committed_at: datetime
    parent: str | None
    next: str | None = Field(description="The commit after it on the branch.")
    diff_url: str | None = Field(description="On GitHub.")
    figures: list[Figures]


class CompareIn(Schema, extra="forbid"):
    base: QueryText
    head: QueryText
    scenarios: list[str] = Field([], description="An empty list means all of them.")


class Compared(Schema):
    runs: list[RunOut]
    history: list[Difference] = Field(description="From unpaired track runs, so no verdict.")


@router.get("/runs/{int:id}", response=RunInFull)
def get_run(request: HttpRequest, id: int) -> Run:
    return get_object_or_404(Run, pk=id)


@router.get("/runs/{int:id}/trials/{int:trial}/files/{name}")
def get_file(request: HttpRequest, id: int, trial: int, name: str) -> FileResponse:
    """A trial's log, samples or profile."""
    return trials.trial_file(request, id, trial, name)


@router.post("/runs/{int:id}/cancel", response=RunOut, auth=may_write)
def cancel_run(request: TokenRequest, id: int) -> Run:
    run = get_object_or_404(Run, pk=id)
    actions.cancel(run, f'the token "{request.auth.name}"')
    return run


@router.post("/runs/{int:id}/retry", response=RunOut, auth=may_write)
def retry_run(request: HttpRequest, id: int) -> Run:
    """Return the new run. Asking twice queues it once."""
    return actions.retry(get_object_or_404(Run, pk=id))


@router.post("/runs/{int:id}/diagnose", response=RunOut, auth=may_write)
def diagnose_run(request: HttpRequest, id: int) -> Run:
    """Return the profile run that explains a compare run. Asking twice queues it once."""
    return actions.diagnose(get_object_or_404(Run, pk=id))


@router.get("/runs/{int:id}/failure.log")
def get_failure_log(request: HttpRequest, id: int) -> FileResponse:
    """The whole log of the step that failed."""
    return runs.failure_log(request, id)


@router.get("/projects/{name}/series", response=list[SeriesOut])
@paged
def list_series(request: HttpRequest, name: str) -> QuerySet[Series]:
    return project_named(name).series.select_related("testbed").order_by("id")


@router.get("/series/{int:id}/points", response=list[PointOut])
@paged
def list_points(request: HttpRequest, id: int) -> QuerySet[Point]:
    """Only points on the branch are listed, oldest first."""
    series = get_object_or_404(Series, pk=id)
    return series.on_branch().filter(commit__project=series.project_id).select_related("commit")


@router.get("/projects/{name}/moves", response=list[ScenarioMoves])
@paged
def list_moves(request: HttpRequest, name: str, query: Query[TrendQuery]) -> list[ScenarioMoves]:
    """How each scenario's metrics moved over a range. From track runs, and so no verdict."""
    project = project_named(name)
    selection = select(project, query)
    return moves_in(project, window_for(project, selection, query)) if selection else []


@router.get("/projects/{name}/commits/{sha}")
def get_commit(request: HttpRequest, name: str, sha: str) -> CommitOut:
    """What was measured or imported at a commit."""
    project = project_named(name)
    commit = stored_commit(project, sha)
    child = neighbours_of(commit)[1]
    return CommitOut(
        sha=commit.sha,
        subject=commit.subject,
        author=commit.author_name,
        committed_at=commit.committed_at,
        parent=commit.parent or None,
        next=child.sha if child else None,
        diff_url=commit.github_url or None,
        figures=figures_at(project, commit),
    )


@router.get("/projects/{name}/chart.{format}")
def get_chart(
    request: HttpRequest, name: str, format: ChartFormat, query: Query[ChartQuery]
) -> HttpResponse:
    """A trend, as the project's page draws it."""
    return trend_file(project_named(name), query, format)


@router.get("/projects/{name}/compare", response=Compared)
def get_comparison(request: HttpRequest, name: str, base: str, head: str) -> dict[str, Any]:
    """What is known of two commits, branches or tags."""
    project = project_named(name)
    older, newer = current_commits(project, base, head)
    compared = newer.runs.filter(base=older).prefetch_related("base", "testbed").order_by("-id")
    return {"runs": list(compared), "history": differences(project, older, newer)}


@router.post("/projects/{name}/compare", response=list[RunOut], auth=may_write)
def queue_comparison(request: HttpRequest, name: str, given: CompareIn) -> list[Run]:
    """Queue one compare run for each scenario."""
    return actions.queue_comparison(project_named(name), given.base, given.head, given.scenarios)
