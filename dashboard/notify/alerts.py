"""Announce an alert once, and its later events in the same thread.

The outbox holds only the alert's id. Subject and body are written together as the message is sent,
so they agree with each other and with the alert's page.
"""

from dashboard.models import Alert, Commit, Outbox, User
from dashboard.notify import slack
from dashboard.notify.addressing import mails_about, post_mails, require_recipient
from dashboard.notify.email import send, subject_line
from dashboard.notify.evidence import (
    ScenarioEvidence,
    chart_of,
    evidence_of,
    evidence_of_recovery,
    notes_of,
    simulated_in,
)
from dashboard.notify.recipients import assignee_of, audience_of_alert
from dashboard.outbox.retries import Undeliverable
from dashboard.summaries.alerts import with_place_of
from dashboard.summaries.runs import labelled_causes

# A message in a channel is read at a glance.
MAX_FIGURES_IN_SLACK = 6

_STATE_REMARKS: dict[str, str] = {
    Alert.State.ACCEPTED: "This alert was accepted while the message was waiting to be sent.",
    Alert.State.FALSE_ALARM: "This alert has been marked a false alarm, so no fix is needed.",
    Alert.State.RESOLVED: "This alert is resolved already, so no fix is needed.",
}


def announce_alert(alert: Alert) -> None:
    _post(alert, _first_topic(alert), "alert")


def announce_recovery(alert: Alert) -> None:
    _post(alert, _recovery_topic(alert), "recovery", follows=_first_topic(alert))


def announce_relapse(alert: Alert) -> None:
    """Correct the message of a recovery, or withdraw that message if it has not left yet."""
    recovery = _recovery_topic(alert)
    Outbox.objects.filter(key__startswith=f"{recovery}/", sent_at=None).delete()
    _post(alert, f"relapse/{recovery}", "relapse", follows=recovery)


def announce_assignment(alert: Alert, by: User | None) -> None:
    if alert.assignee == by:
        return
    topic, subject = f"assignment/{alert.pk}/{alert.history.count()}", _subject(alert, "assignment")
    payload = {"id": alert.pk, "by": by.username if by else ""}
    post_mails(topic, "assignment", assignee_of(alert), subject, payload, _first_topic(alert))


def announce_missed_assignments(user: User) -> None:
    """Mail assignments that were never sent to the user. Call it when their address changes."""
    for alert in Alert.objects.filter(assignee=user, state__in=Alert.ACTIVE):
        if event := alert.history.filter(event="assigned").last():
            mails = Outbox.about_alert(alert.pk).filter(kind="assignment", dropped_because="")
            if not mails.filter(created_at__gte=event.at).exists():
                announce_assignment(alert, event.user)


def send_alert(message: Outbox) -> None:
    alert = _alert_to_mail(message)
    context = {
        **_context_of(alert, _what_and_where(alert)),
        "causes": labelled_causes(alert.diagnosis),
        "notes": notes_of(alert),
        "evidence": evidence_of(alert),
    }
    send(message, "alert", context, chart_of(alert))


def send_recovery(message: Outbox) -> None:
    alert = _alert_to_mail(message)
    note = _last_note(alert, "resolved")
    context = {**_context_of(alert, _ending_of(alert)), "note": note, "since_then": ""}
    if alert.resolved_by:
        context["evidence"] = evidence_of_recovery(alert)
    send(message, "recovery", context, chart_of(alert) if alert.resolved_by else None)


def send_relapse(message: Outbox) -> None:
    alert = _alert_to_mail(message)
    context = {**_context_of(alert, "Open again"), "note": _last_note(alert, "reopened")}
    send(message, "update", context)


def send_assignment(message: Outbox) -> None:
    alert, by = _alert_to_mail(message), message.payload["by"]
    note = f"{by} assigned it to you." if by else ""
    send(message, "update", {**_context_of(alert, "Assigned to you"), "note": note})


def send_to_slack(message: Outbox) -> None:
    kind = message.payload["kind"]
    alert = _current_alert(message, kind)
    if kind == "alert":
        lines = [
            _STATE_REMARKS.get(alert.state, ""),
            _commit_line(alert.bad),
            *_figure_lines(evidence_of(alert)),
            alert.changed_pin,
            *(f"{label}: {each.summary}" for label, each in labelled_causes(alert.diagnosis)[:1]),
        ]
    elif kind == "relapse":
        lines = [_STATE_REMARKS.get(alert.state, ""), _last_note(alert, "reopened")]
    else:
        fix = [_commit_line(alert.resolved_by)] if alert.resolved_by else []
        figures = _figure_lines(evidence_of_recovery(alert)) if fix else []
        lines = [*fix, *figures, _last_note(alert, "resolved")]
    slack.send_text(slack.slack_text(message.subject, lines, alert.url))


def _post(alert: Alert, topic: str, kind: str, follows: str = "") -> None:
    subject, payload = _subject(alert, kind), {"id": alert.pk}
    if not follows or mails_about(follows).exists():
        post_mails(topic, kind, audience_of_alert(alert), subject, payload, follows)
    for_slack = {**payload, "kind": kind}
    slack.post_to_slack(topic, "slack-alert", alert.project, subject, for_slack, follows)


def _alert_to_mail(message: Outbox) -> Alert:
    alert = _current_alert(message, message.kind)
    is_personal = message.kind == "assignment"
    require_recipient(message, assignee_of(alert) if is_personal else audience_of_alert(alert))
    return alert


def _current_alert(message: Outbox, kind: str) -> Alert:
    """Read the message's alert, and bring the message's subject up to date with it."""
    alert = Alert.objects.get(pk=message.payload["id"])
    if kind == "recovery" and alert.resolved_at is None:
        raise Undeliverable("The alert has been opened again.")
    message.subject = _subject(alert, kind)
    return alert


def _first_topic(alert: Alert) -> str:
    return f"alert/{alert.pk}"


def _recovery_topic(alert: Alert) -> str:
    return f"recovery/{alert.pk}/{alert.history.filter(event='resolved').count()}"


def _subject(alert: Alert, kind: str) -> str:
    what = _what_and_where(alert)
    doubt = "unconfirmed: " if alert.kind == Alert.Kind.UNCONFIRMED else ""
    cause = f": {alert.causes[0].headline}" if alert.causes else ""
    text = {
        "alert": f"{doubt}{what}{cause}",
        "recovery": f"{_ending_of(alert)}; it was {what}",
        "relapse": f"Open again: {what}",
        "assignment": f"Assigned to you: {what}",
    }[kind]
    if alert.state == Alert.State.FALSE_ALARM:
        text = f"false alarm: {text}"
    ending = " (simulated)" if simulated_in(alert) else ""
    return subject_line(f"[{alert.project.name}] {text}", ending)


def _what_and_where(alert: Alert) -> str:
    return with_place_of(alert, alert.summary or "slower", "since")


def _ending_of(alert: Alert) -> str:
    if alert.resolved_by:
        return f"Recovered at {alert.resolved_by.short_sha}"
    return "Closed without a measured recovery"


def _last_note(alert: Alert, event: str) -> str:
    last = alert.history.filter(event=event).last()
    return last.note if last else ""


def _context_of(alert: Alert, headline: str) -> dict[str, object]:
    return {
        "alert": alert,
        "headline": headline,
        "since_then": _STATE_REMARKS.get(alert.state, ""),
        "what_and_where": _what_and_where(alert),
        "url": alert.url,
        "simulated": simulated_in(alert),
    }


def _commit_line(commit: Commit) -> str:
    return f"{commit.short_sha} {commit.subject} ({commit.author_name})"


def _figure_lines(evidence: list[ScenarioEvidence]) -> list[str]:
    """List what changed in each scenario or, where nothing did, all that was judged."""
    lines = []
    for each in evidence:
        judged = [row for row in each.summary.rows if row.outcome] if each.summary else []
        changed = [row for row in judged if row.is_decided_change]
        lines += [f"{each.scenario}, {row.line}" for row in changed or judged]
    return lines[:MAX_FIGURES_IN_SLACK]
