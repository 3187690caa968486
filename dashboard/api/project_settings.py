"""What a project's Settings page shows and does, apart from saving a suite."""

from datetime import datetime

from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema

from dashboard.actions.projects import (
    ProjectSaved,
    pause_project,
    project_named,
    restore_suite,
    resume_project,
)
from dashboard.api.auth import TokenRequest, may_write
from dashboard.api.paging import paged
from dashboard.models import EarlierSuite
from dashboard.notify.recipients import Recipient, recipients_of
from dashboard.summaries.connections import Connections, connections_of

# A suite may hold secrets, and addresses are personal, so a token that only reads is refused.
router = Router(tags=["projects"], auth=may_write)


class EarlierSuiteOut(Schema):
    id: int
    text: str
    replaced_at: datetime
    replaced_by: str | None = Field(None, validation_alias="replaced_by.username")


@router.post("/projects/{name}/pause", response={204: None})
def pause(request: HttpRequest, name: str) -> None:
    """Nothing is polled, and no run starts. A run that has started finishes."""
    pause_project(project_named(name))


@router.post("/projects/{name}/resume", response={204: None})
def resume(request: HttpRequest, name: str) -> None:
    resume_project(project_named(name))


@router.get("/projects/{name}/suites", response=list[EarlierSuiteOut])
@paged
def list_earlier_suites(request: HttpRequest, name: str) -> QuerySet[EarlierSuite]:
    """Newest first."""
    return project_named(name).earlier_suites.select_related("replaced_by").order_by("-pk")


@router.post("/projects/{name}/suites/{int:id}/restore")
def restore_earlier_suite(request: TokenRequest, name: str, id: int) -> ProjectSaved:
    earlier = get_object_or_404(project_named(name).earlier_suites, pk=id)
    return ProjectSaved.of(restore_suite(earlier, request.auth.user), created=False)


@router.get("/projects/{name}/recipients", response=list[Recipient])
@paged
def list_recipients(request: HttpRequest, name: str) -> list[Recipient]:
    """Who gets the project's mail, and who has unsubscribed from it."""
    return recipients_of(project_named(name))


@router.get("/projects/{name}/connections", response=Connections)
def get_connections(request: HttpRequest, name: str) -> Connections:
    """The state of GitHub, the webhook's address and the badge."""
    return connections_of(project_named(name))
