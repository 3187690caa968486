"""Mail, reports to GitHub and Slack messages: what waits, and what became of the rest."""

from datetime import datetime

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Field, Router, Schema

from dashboard.actions import outbox
from dashboard.api.auth import TokenRequest, may_write
from dashboard.api.paging import paged
from dashboard.models import Outbox
from dashboard.models.outbox import MessageState
from perfci.errors import BadInput

router = Router(tags=["outbox"])


class MessageOut(Schema):
    id: int
    channel: Outbox.Channel
    project: str | None = Field(None, validation_alias="project.name")
    recipient: str
    subject: str
    state: MessageState
    created_at: datetime
    attempts: int
    last_error: str
    dropped_because: str


@router.get("/outbox", response=list[MessageOut])
@paged
def list_messages(request: HttpRequest, state: MessageState | None = None) -> QuerySet[Outbox]:
    """Newest first."""
    messages = Outbox.in_state(state) if state else Outbox.objects.all()
    return messages.prefetch_related("project").defer("payload").order_by("-id")


@router.post("/outbox/{int:id}/discard", response={204: None}, auth=may_write)
def discard_message(request: TokenRequest, id: int) -> None:
    if not outbox.discard(id, request.auth.name):
        raise BadInput(f"message {id} is not waiting.")


@router.post("/outbox/{int:id}/resend", response={204: None}, auth=may_write)
def resend_message(request: HttpRequest, id: int) -> None:
    """Only a dropped message can be sent again."""
    if not outbox.send_again(id):
        raise BadInput(f"message {id} was not dropped.")
