"""The form with which a maintainer triages an alert."""

from typing import Any

from django import template
from django.db import transaction
from django.db.models import Q
from django.http import HttpRequest

from dashboard.actions.triage import Triage, triage
from dashboard.models import Alert, User
from dashboard.views.forms import edited, validated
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
    stored = _stored(alert)
    given = {name: edited(request.POST, name, stored[name], _LABELS[name]) for name in _LABELS}
    # A culprit can be corrected, but not taken away.
    given["culprit"] = given["culprit"] or None
    given["note"] = request.POST.get("note", "")
    triage(alert, user, validated(Triage, given))


@register.simple_tag
def triage_fields(request: HttpRequest, alert: Alert) -> dict[str, Any]:
    """After a refusal, what was edited is kept, and the rest is as it is stored now."""
    stored, form = _stored(alert), request.POST
    kept = {
        name: form[name] for name in stored if form.get(name) not in (None, form.get(f"was_{name}"))
    }
    people = User.objects.filter(Q(is_active=True) | Q(pk=alert.assignee_id))
    names = people.order_by("username").values_list("username", flat=True)
    return {"stored": stored, "shown": stored | kept, "people": names}


def _stored(alert: Alert) -> dict[str, str]:
    return {
        "issue_url": alert.issue_url,
        "assignee": alert.assignee.username if alert.assignee else "",
        "culprit": alert.culprit.sha[:12] if alert.culprit else "",
        "state": alert.state,
    }
