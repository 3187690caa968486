"""Projects, their runs and their alerts."""

from pathlib import Path

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from ninja import Field, Router, Schema

from dashboard.actions.projects import ProjectSaved, Tracked, project_named, save_project
from dashboard.actions.removal import remove_project
from dashboard.api.auth import TokenRequest, may_write
from dashboard.api.paging import paged, paged_through
from dashboard.api.shapes import AlertOut, RunOut
from dashboard.models import Alert, Project, Run
from dashboard.scheduling.tracking import track
from dashboard.summaries.alerts import Record, record_of
from dashboard.summaries.latest import Latest
from dashboard.summaries.project_status import Health, project_statuses, watched_figures

router = Router(tags=["projects"])


class SuiteIn(Schema, extra="forbid"):
    suite: str = Field(description="The text of perfci.toml.")
    source: str = Field("perfci.toml", max_length=4096, description="Names it in errors.")
    folder: str | None = Field(
        None, pattern=r"^/[^\x00]*$", max_length=4096, description="Where relative paths start."
    )
    public: bool | None = None
    switch_repository: bool = Field(
        False, description="Without it, a repository with none of the project's history is a 409."
    )
    based_on: str | None = Field(
        None, description="The ETag of the suite that was edited. A later edit makes it a 409."
    )


class TrackIn(Schema, extra="forbid"):
    revisions: str = Field(max_length=1000, description="A commit, or a range such as v1.0..main.")
    scenarios: list[str] = []
    retry: bool = False


class ProjectOut(Schema):
    name: str
    public: bool
    paused: bool
    health: Health
    active_alerts: int
    running: int
    queued: int
    latest: list[Latest] = Field(description="Each watched metric, at its newest commit.")
    url: str


class ProjectInFull(ProjectOut):
    record: Record


class ProjectChange(Schema, extra="forbid"):
    public: bool


@router.post("/projects", auth=may_write)
def add_project(request: TokenRequest, given: SuiteIn) -> ProjectSaved:
    """Add a project, or update its suite."""
    project, is_new = save_project(
        given.suite,
        given.source,
        Path(given.folder) if given.folder else None,
        public=given.public,
        user=request.auth.user,
        based_on=given.based_on.strip('"') if given.based_on else None,
        may_switch_repository=given.switch_repository,
    )
    return ProjectSaved.of(project, is_new)


@router.post("/projects/{name}/track", auth=may_write)
def track_commits(request: HttpRequest, name: str, given: TrackIn) -> Tracked:
    """Queue track runs. They are never skipped, and never queued twice."""
    project = project_named(name)
    return Tracked.of(*track(project, given.revisions, given.scenarios, retry=given.retry))


@router.get("/projects/{name}/runs", response=list[RunOut])
@paged
def list_runs(
    request: HttpRequest,
    name: str,
    state: Run.State | None = None,
    kind: Run.Kind | None = None,
) -> QuerySet[Run]:
    """Newest first."""
    filters = {column: value for column, value in [("state", state), ("kind", kind)] if value}
    runs = project_named(name).runs.filter(**filters).order_by("-id")
    return runs.prefetch_related("commit", "base", "testbed")


@router.get("/projects/{name}/alerts", response=list[AlertOut])
@paged
def list_alerts(request: HttpRequest, name: str) -> QuerySet[Alert]:
    """Newest first."""
    alerts = project_named(name).alerts.order_by("-id")
    return alerts.select_related("culprit", "good", "bad", "resolved_by", "run", "assignee")


def describe_projects(projects: list[Project]) -> list[ProjectOut]:
    figures = watched_figures(projects)
    return [
        ProjectOut(
            name=each.project.name,
            public=each.project.public,
            paused=bool(each.project.paused_at),
            health=each.health,
            active_alerts=len(each.alerts),
            running=len(each.running),
            queued=each.queued,
            latest=figures[each.project.pk],
            url=each.project.url,
        )
        for each in project_statuses(projects)
    ]


@router.get("/projects", response=list[ProjectOut])
@paged_through(describe_projects)
def list_projects(request: HttpRequest) -> QuerySet[Project]:
    return Project.objects.order_by("name")


@router.get("/projects/{name}")
def get_project(request: HttpRequest, name: str) -> ProjectInFull:
    project = project_named(name)
    return ProjectInFull(**dict(describe_projects([project])[0]), record=record_of(project))


@router.patch("/projects/{name}", auth=may_write)
def change_project(request: HttpRequest, name: str, given: ProjectChange) -> ProjectInFull:
    Project.objects.filter(pk=project_named(name).pk).update(public=given.public)
    return get_project(request, name)


@router.delete("/projects/{name}", response={204: None}, auth=may_write)
def delete_project(request: HttpRequest, name: str) -> None:
    """Delete the project with its history, runs, alerts and files. This cannot be undone."""
    remove_project(project_named(name))


@router.get("/projects/{name}/suite", auth=may_write)
def get_suite(request: HttpRequest, name: str) -> HttpResponse:
    """The text is as written. It may hold secrets, so a token that only reads is refused."""
    project = project_named(name)
    headers = {"ETag": f'"{project.suite_version}"'}
    return HttpResponse(project.suite_text, "text/plain; charset=utf-8", headers=headers)
