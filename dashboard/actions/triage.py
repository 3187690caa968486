"""What a person decides about an alert."""

from typing import Literal

from django.core.exceptions import ValidationError
from django.core.validators import URLValidator
from django.db import transaction
from ninja import Field, Schema

from dashboard.models import Alert, User
from perfci.errors import BadInput

_MOVES = {
    "open": Alert.reopen,
    "acknowledged": Alert.acknowledge,
    "accepted": Alert.accept,
    "false_alarm": Alert.mark_false_alarm,
}


class Triage(Schema):
    state: Literal["open", "acknowledged", "accepted", "false_alarm"] | None = None
    note: str = Field("", max_length=4000, pattern=r"^[^\x00]*$")
    issue_url: str | None = Field(None, max_length=500, pattern=r"^[^\x00]*$")


@transaction.atomic
def triage(alert: Alert, user: User | None, given: Triage) -> None:
    note = given.note.strip()
    if not (given.state or note or given.issue_url):
        raise BadInput("there is nothing to save. Choose a state, write a note or link an issue.")
    alert.project.lock()
    if given.issue_url and given.issue_url != alert.issue_url:
        try:
            URLValidator(["http", "https"])(given.issue_url)
        except ValidationError:
            raise BadInput("issue_url: give a link that starts with https://.") from None
        alert.link_issue(user, given.issue_url)
    if given.state:
        _MOVES[given.state](alert, user, note)
    elif note:
        alert.add_note(user, note)
