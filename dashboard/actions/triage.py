"""What a person decides about an alert."""

from typing import Annotated, Literal

from django.db import transaction
from ninja import Field, Schema
from pydantic import HttpUrl, ValidationError

from dashboard.alerts.budgets import sync_breach_acceptance
from dashboard.models import Alert, Commit, User
from dashboard.notify.alerts import announce_assignment
from dashboard.scheduling.reviews import review_again
from perfci.errors import BadInput

_MOVES = {
    "open": Alert.reopen,
    "acknowledged": Alert.acknowledge,
    "accepted": Alert.accept,
    "false_alarm": Alert.mark_false_alarm,
}
_Text = Annotated[str, Field(max_length=500, pattern=r"^[^\x00]*$")]


class Triage(Schema, extra="forbid"):
    """A field that is left out stays as it is."""

    state: Literal["open", "acknowledged", "accepted", "false_alarm"] | None = None
    note: str = Field("", max_length=4000, pattern=r"^[^\x00]*$")
    issue_url: _Text | None = Field(None, title="Link to an issue", description='"" removes it.')
    assignee: _Text | None = Field(None, description='An account\'s name, or "" for nobody.')
    culprit: _Text | None = Field(
        None, description='The SHA of a commit on the watched branch. "" restores a measured range.'
    )


@transaction.atomic
def triage(alert: Alert, user: User | None, given: Triage) -> None:
    """Store the whole decision, or none of it."""
    note = given.note.strip()
    if not note and not given.model_dump(exclude={"note"}, exclude_none=True):
        raise BadInput("there is nothing to save. Choose a state, write a note or change a field.")
    alert.project.lock()
    alert.refresh_from_db()
    if given.issue_url is not None:
        _link_issue(alert, user, given.issue_url.strip())
    if given.culprit is not None:
        _correct_culprit(alert, user, given.culprit.strip().lower())
    if given.assignee is not None:
        _assign(alert, user, given.assignee)
    if given.state:
        _move(alert, user, given.state, note)
    elif note:
        alert.add_note(user, note)


def _move(alert: Alert, user: User | None, state: str, note: str) -> None:
    was_settled = alert.state not in Alert.ACTIVE
    _MOVES[state](alert, user, note)
    sync_breach_acceptance(alert)
    if was_settled and state != Alert.State.FALSE_ALARM:
        # Nobody looked for its fix while it was settled, and history may hold one already.
        review_again(alert.project)


def _link_issue(alert: Alert, user: User | None, url: str) -> None:
    if url == alert.issue_url:
        return
    if url and not _is_web_address(url):
        raise BadInput(
            "the link to an issue must be a web address, such as https://jira/browse/X-1."
        )
    alert.link_issue(user, url)


def _is_web_address(url: str) -> bool:
    """Unlike Django's validator, this accepts an intranet host, whose name has no dot."""
    try:
        HttpUrl(url)
    except ValidationError:
        return False
    return url.lower().startswith(("http://", "https://")) and len(url.split()) == 1


def _assign(alert: Alert, user: User | None, name: str) -> None:
    assignee = User.objects.filter(username__iexact=name, is_active=True).first()
    if name and assignee is None:
        raise BadInput(f'there is no account named "{name}" to assign it to, or it is disabled.')
    if assignee != alert.assignee:
        alert.assign(user, assignee)
        announce_assignment(alert, user)


def _correct_culprit(alert: Alert, user: User | None, sha: str) -> None:
    if alert.kind == Alert.Kind.BUDGET:
        raise BadInput("a breach of the budget has no culprit. Correct that of its regression.")
    if not sha:
        _restore_range(alert, user)
        return
    culprit = _commit_on_branch(alert, sha)
    if culprit == alert.culprit:
        return
    parent = alert.project.commits.filter(sha=culprit.parent).first()
    if parent is None:
        raise BadInput(f"{culprit.short_sha} is the first commit, so it made nothing worse.")
    fixed_at = alert.resolved_by.position if alert.resolved_by else None
    if fixed_at is not None and fixed_at <= (culprit.position or 0):
        raise BadInput(f"it had recovered by {culprit.short_sha}. Name an earlier commit.")
    other = culprit.alerts.filter(kind=alert.kind).first()
    if other:
        raise BadInput(
            f"alert {other.pk} blames {culprit.short_sha} already. Mark this one a false alarm."
        )
    alert.correct_culprit(user, culprit, parent)


def _restore_range(alert: Alert, user: User | None) -> None:
    """Take back the culprit that a person named for an alert that had only a range."""
    if alert.culprit is None:
        return
    bad = alert.measured_culprit or alert.bad
    good = _start_of_measured_range(alert, bad)
    if good is None:
        raise BadInput(
            f"it was measured at {bad.short_sha}, so it has no range to return to. Name a commit."
        )
    if bad.position is None:
        raise BadInput(f"its range ended at {bad.short_sha}, which has left the branch.")
    note = f"from {alert.bad.short_sha} to the range {good.short_sha}..{bad.short_sha}"
    alert.good, alert.bad, alert.culprit, alert.measured_culprit = good, bad, None, None
    alert.first_measurable = bool(alert.finding and alert.finding.first_measurable)
    alert.save(update_fields=["good", "bad", "culprit", "measured_culprit", "first_measurable"])
    alert.history.create(event="corrected", user=user, note=note)


def _start_of_measured_range(alert: Alert, bad: Commit) -> Commit | None:
    """Return the last good commit, or None if the measurements blame `bad` alone."""
    if finding := alert.finding:
        has_culprit = finding.culprit or alert.history.filter(event="narrowed").exists()
        return None if has_culprit else alert.project.commits.filter(sha=finding.good or "").first()
    # An alert from imported history has no finding, and its investigation holds the range.
    first = alert.investigations.order_by("pk").first()
    good = first.good if first else None
    return good if good and good.sha != bad.parent else None


def _commit_on_branch(alert: Alert, sha: str) -> Commit:
    found = list(alert.project.branch().filter(sha__startswith=sha)[:2]) if len(sha) >= 4 else []
    if len(found) != 1:
        raise BadInput(
            f'"{sha}" is not the SHA of one commit on {alert.project.options.branch}. '
            "Copy the culprit's from its page."
        )
    return found[0]
