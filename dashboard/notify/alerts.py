"""Tell people of an alert once, and of what becomes of it in the same thread."""

from dashboard.github.links import commit_url
from dashboard.models import Alert, Commit, Outbox, User
from dashboard.notify.addressing import post_mails, post_replies, readdress, require_recipient
from dashboard.notify.email import send, subject_line
from dashboard.notify.evidence import (
    Evidence,
    chart_of,
    evidence_of,
    evidence_of_recovery,
    labelled_causes,
    notes_of,
    pin_of,
    simulated_in,
)
from dashboard.notify.recipients import assignee_of, audience_of_alert
from dashboard.notify.slack import post_to_slack
from dashboard.summaries.alerts import with_place_of

# A message in a channel is read at a glance.
MAX_FIGURES_IN_SLACK = 6


def announce_alert(alert: Alert) -> None:
    doubt = "unconfirmed: " if alert.kind == Alert.Kind.UNCONFIRMED else ""
    cause = f": {alert.causes[0].headline}" if alert.causes else ""
    topic, subject = _topic_of(alert), _subject(alert, f"{doubt}{_what_and_where(alert)}{cause}")
    post_mails(topic, "alert", audience_of_alert(alert), subject, {"id": alert.pk})
    lines = [
        _commit_line(alert.bad),
        *_figure_lines(evidence_of(alert)),
        pin_of(alert),
        *(f"{label}: {each.summary}" for label, each in labelled_causes(alert)[:1]),
    ]
    post_to_slack(topic, alert.project, subject, lines, alert.url)


def announce_recovery(alert: Alert) -> None:
    topic, first = _recovery_topic(alert), _topic_of(alert)
    subject = _subject(alert, f"{_ending_of(alert)}; it was {_what_and_where(alert)}")
    post_replies(topic, "recovery", audience_of_alert(alert), subject, {"id": alert.pk}, first)
    lines = [_resolution_note(alert)]
    if alert.resolved_by:
        figures = _figure_lines(evidence_of_recovery(alert))
        lines = [_commit_line(alert.resolved_by), *figures, *lines]
    post_to_slack(topic, alert.project, subject, lines, alert.url, follows=first)


def announce_relapse(alert: Alert) -> None:
    """It is told only where the recovery was, which may yet be called back."""
    recovery = _recovery_topic(alert)
    Outbox.objects.filter(key__startswith=f"{recovery}/", sent_at=None).delete()
    topic, note = f"relapse/{recovery}", alert.history.filter(event="reopened").latest("id").note
    subject = _subject(alert, f"Open again: {_what_and_where(alert)}")
    payload = {"id": alert.pk, "note": note}
    post_replies(topic, "relapse", audience_of_alert(alert), subject, payload, recovery)
    post_to_slack(topic, alert.project, subject, [note], alert.url, follows=recovery)


def announce_assignment(alert: Alert, by: User | None) -> None:
    if alert.assignee == by:
        return
    topic = f"assignment/{alert.pk}/{alert.history.count()}"
    subject = _subject(alert, f"Assigned to you: {_what_and_where(alert)}")
    payload = {"id": alert.pk, "by": by.username if by else ""}
    post_mails(topic, "assignment", assignee_of(alert), subject, payload, _topic_of(alert))


def send_alert(message: Outbox) -> None:
    alert = _alert_to_mail(message)
    context = {
        **_context_of(alert, _what_and_where(alert)),
        "commit_url": commit_url(alert.bad),
        "causes": labelled_causes(alert),
        "pin": pin_of(alert),
        "notes": notes_of(alert),
        "evidence": evidence_of(alert),
    }
    send(message, "alert", context, chart_of(alert))


def send_recovery(message: Outbox) -> None:
    alert = _alert_to_mail(message)
    context = {**_context_of(alert, _ending_of(alert)), "note": _resolution_note(alert)}
    if alert.resolved_by is None:
        send(message, "recovery", context)
        return
    context["commit_url"] = commit_url(alert.resolved_by)
    context["evidence"] = evidence_of_recovery(alert)
    send(message, "recovery", context, chart_of(alert))


def send_relapse(message: Outbox) -> None:
    context = _context_of(_alert_to_mail(message), "Open again")
    send(message, "update", {**context, "note": message.payload["note"]})


def send_assignment(message: Outbox) -> None:
    alert = Alert.objects.get(pk=message.payload["id"])
    require_recipient(message, assignee_of(alert))
    by = message.payload["by"]
    note = f"{by} assigned it to you." if by else ""
    send(message, "update", {**_context_of(alert, "Assigned to you"), "note": note})


def _alert_to_mail(message: Outbox) -> Alert:
    alert = Alert.objects.get(pk=message.payload["id"])
    readdress(message, audience_of_alert(alert))
    return alert


def _topic_of(alert: Alert) -> str:
    return f"alert/{alert.pk}"


def _recovery_topic(alert: Alert) -> str:
    return f"recovery/{alert.pk}/{alert.history.filter(event='resolved').count()}"


def _subject(alert: Alert, text: str) -> str:
    ending = " (simulated)" if simulated_in(alert) else ""
    return subject_line(f"[{alert.project.name}] {text}", ending)


def _what_and_where(alert: Alert) -> str:
    return with_place_of(alert, alert.summary or "slower", "since")


def _ending_of(alert: Alert) -> str:
    if alert.resolved_by:
        return f"Recovered at {alert.resolved_by.short_sha}"
    return "Closed without a measured recovery"


def _resolution_note(alert: Alert) -> str:
    resolved = alert.history.filter(event="resolved").last()
    return resolved.note if resolved else ""


def _context_of(alert: Alert, headline: str) -> dict[str, object]:
    return {
        "alert": alert,
        "headline": headline,
        "what_and_where": _what_and_where(alert),
        "url": alert.url,
        "simulated": simulated_in(alert),
    }


def _commit_line(commit: Commit) -> str:
    return f"{commit.short_sha} {commit.subject} ({commit.author_name})"


def _figure_lines(evidence: list[Evidence]) -> list[str]:
    """What changed in each scenario, or all that was judged where nothing did."""
    lines = []
    for each in evidence:
        judged = [row for row in each.summary.rows if row.outcome] if each.summary else []
        changed = [row for row in judged if row.is_decided_change]
        lines += [f"{each.scenario}, {row.line}" for row in changed or judged]
    return lines[:MAX_FIGURES_IN_SLACK]
