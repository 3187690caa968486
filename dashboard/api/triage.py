"""One alert, its triage, and investigations."""

from datetime import datetime

from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema

from dashboard.actions.projects import project_named
from dashboard.actions.triage import Triage, triage
from dashboard.api.auth import TokenRequest, may_write
from dashboard.api.paging import paged
from dashboard.api.shapes import AlertOut
from dashboard.models import Alert, AlertEvent, Investigation
from dashboard.summaries.alerts import light_investigations
from dashboard.summaries.markdown import alert_markdown

router = Router(tags=["alerts"])


class EventOut(Schema):
    event: str
    user: str | None = Field(None, validation_alias="user.username")
    note: str
    at: datetime


class AlertInFull(AlertOut):
    issue_url: str
    history: list[EventOut]
    evidence: list[int] = Field(description="The ids of its runs.")
    markdown: str = Field(description="A report to paste into an issue.")

    @staticmethod
    def resolve_history(alert: Alert) -> list[AlertEvent]:
        return list(alert.history.select_related("user"))

    @staticmethod
    def resolve_evidence(alert: Alert) -> list[int]:
        return list(alert.evidence.order_by("pk").values_list("pk", flat=True))

    @staticmethod
    def resolve_markdown(alert: Alert) -> str:
        return alert_markdown(alert)


class InvestigationOut(Schema):
    id: int
    kind: Investigation.Kind
    state: Investigation.State
    scenario: str
    good: str | None = Field(None, validation_alias="good.sha")
    bad: str = Field(validation_alias="bad.sha")
    note: str
    opened_at: datetime


@router.get("/alerts/{int:id}", response=AlertInFull)
def get_alert(request: HttpRequest, id: int) -> Alert:
    return get_object_or_404(Alert, pk=id)


@router.patch("/alerts/{int:id}", response=AlertInFull, auth=may_write)
def triage_alert(request: TokenRequest, id: int, given: Triage) -> Alert:
    """Set its state, add a note, link an issue, assign it or correct its culprit."""
    alert = get_object_or_404(Alert, pk=id)
    triage(alert, request.auth.user, given)
    return alert


@router.get("/projects/{name}/investigations", response=list[InvestigationOut])
@paged
def list_investigations(
    request: HttpRequest, name: str, state: Investigation.State | None = None
) -> QuerySet[Investigation]:
    """Newest first."""
    rows = project_named(name).investigations.filter(**{"state": state} if state else {})
    return light_investigations(rows)
