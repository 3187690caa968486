"""The form with which a maintainer triages an alert."""

from typing import Any

from django import template
from django.db import transaction
from django.db.models import Q
from django.http import HttpRequest

from dashboard.actions.triage import Triage, triage
from dashboard.models import Alert, User
from dashboard.views.forms import Edit
from dashboard.views.guards import require_maintainer

register = template.Library()

_LABELS = {
    "issue_url": "the link to an issue",
    "assignee": "the assignee",
    "culprit": "the culprit",
    "state": "the state",
}


@transaction.atomic
def triage_from_form(request: HttpRequest, alert: Alert) -> None:
    user = require_maintainer(request)
    alert.project.lock()
    alert.refresh_from_db()
    note = request.POST.get("note", "")
    triage(alert, user, _edit_of(request, alert).read(Triage, _LABELS, note=note))


@register.simple_tag
def triage_fields(request: HttpRequest, alert: Alert) -> dict[str, Any]:
    edit = _edit_of(request, alert)
    people = User.objects.filter(Q(is_active=True) | Q(pk=alert.assignee_id))
    names = people.order_by("username").values_list("username", flat=True)
    return {"stored": edit.stored, "shown": edit.shown, "people": names}


def _edit_of(request: HttpRequest, alert: Alert) -> Edit:
    sha = alert.culprit.sha if alert.culprit else ""
    stored = {
        "issue_url": alert.issue_url,
        "assignee": alert.assignee.username if alert.assignee else "",
        "culprit": sha[:12],
        "state": alert.state,
    }
    sent = request.POST.dict()
    typed = str(sent.get("culprit", "")).strip().lower()
    # Any prefix of the culprit's SHA names the same commit, so it is no edit.
    if typed and sha.startswith(typed):
        sent["culprit"] = sent.get("was_culprit", stored["culprit"])
    return Edit(sent, stored)
