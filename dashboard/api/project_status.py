"""Projects' status. The routes use dashboard.api.projects' router, since they share its paths."""

from django.http import HttpRequest, HttpResponse
from ninja import Field, Query, Schema

from dashboard.actions.removal import remove_project
from dashboard.api.auth import may_write
from dashboard.api.paging import Paging
from dashboard.api.projects import project_or_404, router
from dashboard.models import Project
from dashboard.summaries.alerts import Record, record_of
from dashboard.summaries.latest import Latest
from dashboard.summaries.project_status import Health, project_statuses, watched_figures

__all__ = ["router"]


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


class ProjectPage(Schema):
    items: list[ProjectOut]
    count: int


class ProjectInFull(ProjectOut):
    record: Record


class ProjectChange(Schema, extra="forbid"):
    public: bool


@router.get("/projects", response=ProjectPage)
def list_projects(request: HttpRequest, paging: Query[Paging]) -> dict[str, object]:
    page = paging.page_of(Project.objects.order_by("name"))
    return page | {"items": describe_projects(page["items"])}


@router.get("/projects/{name}")
def get_project(request: HttpRequest, name: str) -> ProjectInFull:
    project = project_or_404(name)
    return ProjectInFull(**dict(describe_projects([project])[0]), record=record_of(project))


@router.patch("/projects/{name}", auth=may_write)
def change_project(request: HttpRequest, name: str, given: ProjectChange) -> ProjectInFull:
    Project.objects.filter(pk=project_or_404(name).pk).update(public=given.public)
    return get_project(request, name)


@router.delete("/projects/{name}", response={204: None}, auth=may_write)
def delete_project(request: HttpRequest, name: str) -> None:
    """Its history, runs, alerts and files are deleted too. This cannot be undone."""
    remove_project(project_or_404(name))


@router.get("/projects/{name}/suite", auth=may_write)
def get_suite(request: HttpRequest, name: str) -> HttpResponse:
    """The text is as written. It may hold secrets, so a token that only reads is refused."""
    project = project_or_404(name)
    headers = {"ETag": f'"{project.suite_version}"'}
    return HttpResponse(project.suite_text, "text/plain; charset=utf-8", headers=headers)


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
