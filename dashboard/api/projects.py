"""Projects, their runs and their alerts."""

from pathlib import Path

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Field, Router, Schema
from ninja.errors import HttpError

from dashboard.actions.projects import (
    ProjectSaved,
    SuiteChanged,
    Tracked,
    project_named,
    refuse_unrelated_repository,
    save_project,
)
from dashboard.api.auth import TokenRequest, may_write
from dashboard.api.paging import paged
from dashboard.api.shapes import AlertOut, RunOut
from dashboard.models import Alert, Project, Run
from dashboard.scheduling.tracking import track
from perfci.errors import BadInput, Conflict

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


def project_or_404(name: str) -> Project:
    try:
        return project_named(name)
    except BadInput as error:
        raise HttpError(404, str(error)) from error


@router.post("/projects", auth=may_write)
def add_project(request: TokenRequest, given: SuiteIn) -> ProjectSaved:
    """Add a project, or update its suite."""
    folder = Path(given.folder) if given.folder else None
    try:
        if not given.switch_repository:
            refuse_unrelated_repository(given.suite, given.source, folder)
        project, is_new = save_project(
            given.suite,
            given.source,
            folder,
            public=given.public,
            user=request.auth.user,
            based_on=given.based_on.strip('"') if given.based_on else None,
        )
    except (SuiteChanged, Conflict) as error:
        raise HttpError(409, str(error)) from error
    return ProjectSaved.of(project, is_new)


@router.post("/projects/{name}/track", auth=may_write)
def track_commits(request: HttpRequest, name: str, given: TrackIn) -> Tracked:
    """Queue track runs. They are never skipped, and never queued twice."""
    project = project_or_404(name)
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
    runs = project_or_404(name).runs.filter(**filters).order_by("-id")
    return runs.prefetch_related("commit", "base", "testbed")


@router.get("/projects/{name}/alerts", response=list[AlertOut])
@paged
def list_alerts(request: HttpRequest, name: str) -> QuerySet[Alert]:
    """Newest first."""
    alerts = project_or_404(name).alerts.order_by("-id")
    return alerts.select_related("culprit", "good", "bad", "resolved_by", "run", "assignee")
