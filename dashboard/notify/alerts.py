"""Tell people of an alert once, and of its recovery in the same thread."""

import logging
from dataclasses import dataclass

from django.conf import settings
from django.dispatch import receiver

from dashboard import events
from dashboard.alerts.acceptance import acceptance_of
from dashboard.alerts.budgets import hold_back_if_told
from dashboard.alerts.overheads import tracked_overheads
from dashboard.models import Alert, Commit, Outbox, Run
from dashboard.notify.email import send, subject_line
from dashboard.notify.recipients import post_mail, post_replies, recipients_of
from dashboard.notify.slack import post_to_slack
from dashboard.summaries.runs import Account
from perfci.report.reproduce import command_for
from perfci.report.summary import Summary

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Evidence:
    run: Run
    summary: Summary | None
    overheads: list[str]
    command: str


@receiver(events.alert_opened)
def _on_opened(alert: Alert, **_: object) -> None:
    if acceptance := acceptance_of(alert):
        alert.accept(note=acceptance)
    elif not hold_back_if_told(alert):
        announce_alert(alert)


def announce_alert(alert: Alert) -> None:
    key, subject = f"alert/{alert.pk}", _subject_of(alert)
    author_of = alert.culprit if alert.kind == Alert.Kind.REGRESSION else None
    for address in recipients_of(alert.project, author_of):
        post_mail(key, "alert", alert.project, address, subject=subject, payload={"id": alert.pk})
    lines = [_commit_line(alert.bad), *(cause.summary for cause in alert.causes[:1])]
    post_to_slack(key, alert.project, subject, lines, alert.url)


@receiver(events.alert_resolved)
def announce_recovery(alert: Alert, **_: object) -> None:
    key, first_key = _recovery_key(alert), f"alert/{alert.pk}"
    post_replies(key, "recovery", first_key, {"id": alert.pk})
    subject = f"[{alert.project.name}] {_ending_of(alert)}: {_what_and_where(alert)}"
    lines = [_commit_line(alert.resolved_by)] if alert.resolved_by else []
    post_to_slack(key, alert.project, subject, lines, alert.url, follows=first_key)


@receiver(events.alert_reopened)
def announce_relapse(alert: Alert, **_: object) -> None:
    """Only those who were told of a recovery hear that it was none."""
    recovery_key = _recovery_key(alert)
    Outbox.objects.filter(key__startswith=f"{recovery_key}/", sent_at=None).delete()
    key, note = f"relapse/{recovery_key}", alert.history.filter(event="reopened").latest("id").note
    post_replies(key, "relapse", recovery_key, {"id": alert.pk, "note": note})
    subject = f"[{alert.project.name}] Open again: {_what_and_where(alert)}"
    post_to_slack(key, alert.project, subject, [note], alert.url, follows=recovery_key)


def _recovery_key(alert: Alert) -> str:
    return f"recovery/{alert.pk}/{alert.history.filter(event='resolved').count()}"


def send_alert(message: Outbox) -> None:
    alert = Alert.objects.get(pk=message.payload["id"])
    context = {
        **_context_of(alert),
        "headline": _what_and_where(alert),
        "commit_url": _commit_url(alert.bad),
        "notes": _notes_of(alert),
        "evidence": [
            _Evidence(run, Account(run).summary, tracked_overheads(run), command_for(run.plan))
            for run in _confirming_runs(alert)
        ],
    }
    send(message, "alert", context, _chart_of(alert))


def send_recovery(message: Outbox) -> None:
    alert = Alert.objects.get(pk=message.payload["id"])
    resolved = alert.history.filter(event="resolved").last()
    context = {
        **_context_of(alert),
        "headline": _ending_of(alert),
        "was": _what_and_where(alert),
        "commit_url": _commit_url(alert.resolved_by) if alert.resolved_by else "",
        "note": resolved.note if resolved else "",
    }
    send(message, "recovery", context, _chart_of(alert) if alert.resolved_by else None)


def send_relapse(message: Outbox) -> None:
    alert = Alert.objects.get(pk=message.payload["id"])
    said = {
        "headline": "Open again",
        "was": _what_and_where(alert),
        "note": message.payload["note"],
    }
    send(message, "relapse", _context_of(alert) | said)


def _subject_of(alert: Alert) -> str:
    doubt = "unconfirmed: " if alert.kind == Alert.Kind.UNCONFIRMED else ""
    cause = f": {alert.causes[0].headline}" if alert.causes else ""
    simulated = " (simulated)" if _simulated(alert) else ""
    return subject_line(f"[{alert.project.name}] {doubt}{_what_and_where(alert)}{cause}{simulated}")


def _what_and_where(alert: Alert) -> str:
    # That it is an alert says "worse" already.
    what, bad = alert.summary.replace(" (worse)", "") or "slower", alert.bad.short_sha
    if alert.first_measurable:
        return f"{what}, first measurable at {bad}"
    if alert.culprit:
        return f"{what} since {bad}"
    return f"{what} after {alert.good.short_sha} and by {bad}" if alert.good else f"{what} at {bad}"


def _ending_of(alert: Alert) -> str:
    if alert.resolved_by:
        return f"Recovered at {alert.resolved_by.short_sha}"
    return "Closed without a measured recovery"


def _context_of(alert: Alert) -> dict[str, object]:
    return {"alert": alert, "url": alert.url, "simulated": _simulated(alert)}


def _notes_of(alert: Alert) -> list[str]:
    if alert.kind == Alert.Kind.UNCONFIRMED:
        return ["This comes from imported history, which no worker can rerun to confirm it."]
    finding = alert.finding
    if finding is None:
        return []
    return [*finding.notes, *(finding.diagnosis.notes if finding.diagnosis else ())]


def _confirming_runs(alert: Alert) -> list[Run]:
    more = alert.confirming_runs.order_by("id")
    return [run for run in dict.fromkeys([alert.run, *more]) if run and run.verdict]


def _simulated(alert: Alert) -> str:
    said = (run.plan.scenario.simulated for run in _confirming_runs(alert))
    return "; ".join(dict.fromkeys(words.rstrip(".") for words in said if words))


def _commit_line(commit: Commit) -> str:
    return f"{commit.short_sha} {commit.subject} ({commit.author_name})"


def _commit_url(commit: Commit) -> str:
    """Only where the host is known to be github.com."""
    options = commit.project.options
    is_there = "github.com" in options.repo or (
        settings.GITHUB and settings.GITHUB.api_url == "https://api.github.com"
    )
    known = options.github and is_there
    return f"https://github.com/{options.github}/commit/{commit.sha}" if known else ""


def _chart_of(alert: Alert) -> bytes | None:
    # Imported here, since every command loads this module and matplotlib is slow to load.
    from dashboard.trends.alerts import alert_png

    try:
        return alert_png(alert)
    except Exception:
        log.exception("alert %d is mailed without its chart", alert.pk)
        return None
