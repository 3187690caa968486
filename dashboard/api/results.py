"""What was measured: runs in full, series, charts and comparisons."""

from typing import Any

from django.http import FileResponse, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema

from dashboard.actions import runs as actions
from dashboard.api.auth import TokenRequest, may_write
from dashboard.api.paging import Paging
from dashboard.api.projects import project_or_404
from dashboard.api.shapes import RunOut
from dashboard.models import Run, Series
from dashboard.summaries.commits import Difference, differences, stored_commit
from dashboard.summaries.markdown import run_markdown
from dashboard.summaries.runs import Account, shown_trial
from dashboard.trends.files import ChartQuery, Format, trend_file
from dashboard.trends.selection import Name
from dashboard.views import trials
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
    reproduce: str
    markdown: str = Field(description="A report to paste into an issue.")

    @staticmethod
    def resolve_trials(run: Run) -> list[TrialOut]:
        return [
            TrialOut(id=each.pk, result=shown_trial(each.result), files=list(each.files()))
            for each in Account(run).trials
        ]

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


class SeriesPage(Schema):
    items: list[SeriesOut]
    count: int


class PointOut(Schema):
    commit: str = Field(validation_alias="commit.sha")
    value: float
    rounds: list[float]
    run: int | None = Field(validation_alias="run_id")


class PointPage(Schema):
    items: list[PointOut]
    count: int


class CompareIn(Schema):
    base: Name
    head: Name
    scenarios: list[str] = Field([], description="All, where there are none.")


class Compared(Schema):
    runs: list[RunOut]
    history: list[Difference] = Field(description="From track runs, and so no verdict.")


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


@router.get("/projects/{name}/series", response=SeriesPage)
def list_series(request: HttpRequest, name: str, paging: Query[Paging]) -> dict[str, object]:
    return paging.page_of(project_or_404(name).series.select_related("testbed").order_by("id"))


@router.get("/series/{int:id}/points", response=PointPage)
def list_points(request: HttpRequest, id: int, paging: Query[Paging]) -> dict[str, object]:
    """On the branch, oldest first."""
    series = get_object_or_404(Series, pk=id)
    points = series.on_branch().filter(commit__project=series.project_id)
    return paging.page_of(points.select_related("commit"))


@router.get("/projects/{name}/chart.{format}")
def get_chart(
    request: HttpRequest, name: str, format: Format, query: Query[ChartQuery]
) -> HttpResponse:
    """A trend, as the project's page draws it."""
    return trend_file(project_or_404(name), query, format)


@router.get("/projects/{name}/compare", response=Compared)
def get_comparison(request: HttpRequest, name: str, base: str, head: str) -> dict[str, Any]:
    """What is known of two stored commits."""
    project = project_or_404(name)
    older, newer = stored_commit(project, base), stored_commit(project, head)
    runs = newer.runs.filter(base=older).prefetch_related("base", "testbed").order_by("-id")
    return {"runs": list(runs), "history": differences(project, older, newer)}


@router.post("/projects/{name}/compare", response=list[RunOut], auth=may_write)
def queue_comparison(request: HttpRequest, name: str, given: CompareIn) -> list[Run]:
    """Queue one compare run for each scenario."""
    return actions.queue_comparison(project_or_404(name), given.base, given.head, given.scenarios)
