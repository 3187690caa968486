"""Send a notice of each problem once, and another when it clears."""

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from dashboard.models import Notice, Outbox, Project
from dashboard.models.fields import without_nul
from dashboard.models.outbox import Problem
from dashboard.notify.addressing import mails_about, post_mails, require_recipient, topic_of
from dashboard.notify.email import send, subject_line
from dashboard.notify.recipients import Audience, audience_of
from dashboard.notify.slack import post_to_slack, slack_text
from dashboard.scheduling.batches import for_each_isolated
from dashboard.summaries.problems import problems_for_notices


def review_health() -> None:
    began = timezone.now()
    found, faults = problems_for_notices()
    gone = Notice.objects.filter(cleared_at=None, seen_at__lte=began).exclude(
        key__in=[problem.key for problem in found]
    )
    # If a check itself failed, its problems must not be reported as cleared.
    for project, _ in faults:
        gone = gone.exclude(project=project) if project else gone.none()
    try:
        for_each_isolated(found, _record_and_announce)
    finally:
        for_each_isolated(list(gone), _clear)
    if faults:
        raise ExceptionGroup("some checks failed", [error for _, error in faults])


def send_notice(message: Outbox) -> None:
    stage, _, pk = topic_of(message).partition("/")
    notice = Notice.objects.get(pk=int(pk))
    require_recipient(message, _audience(notice.project))
    context = {"headline": notice.headline, "detail": notice.detail, "url": _url(notice)}
    if stage == "cleared":
        context |= {"headline": _cleared_headline(notice), "detail": _duration(notice)}
    elif notice.cleared_at:
        context["since_then"] = "This problem cleared while the mail was waiting to be sent."
    message.subject = _subject(notice, context["headline"])
    send(message, "notice", context)


@transaction.atomic
def _record_and_announce(problem: Problem) -> None:
    columns = {
        "project": problem.project,
        "headline": without_nul(problem.headline),
        "detail": without_nul(problem.detail),
        "cleared_headline": without_nul(problem.cleared),
        "path": problem.path,
    }
    notice = Notice.objects.update_or_create(key=problem.key, cleared_at=None, defaults=columns)[0]
    now = timezone.now()
    if notice.announced_at or now - (problem.since or notice.seen_at) < problem.notice_after:
        return
    notice.announced_at = now
    notice.save(update_fields=["announced_at"])
    topic, subject = f"notice/{notice.pk}", _subject(notice, notice.headline)
    post_mails(topic, "notice", _audience(notice.project), subject, {})
    text = slack_text(subject, [notice.detail], _url(notice))
    post_to_slack(topic, "slack", notice.project, subject, {"text": text})


@transaction.atomic
def _clear(notice: Notice) -> None:
    notice.cleared_at = timezone.now()
    row = Notice.objects.filter(pk=notice.pk, cleared_at=None)
    if row.filter(announced_at=None).delete()[0]:
        return
    if notice.project and notice.project.paused_at:
        notice.cleared_headline = f"{notice.headline}, but the project is now paused"
    if not row.update(cleared_at=notice.cleared_at, cleared_headline=notice.cleared_headline):
        return
    topic, first = f"cleared/{notice.pk}", f"notice/{notice.pk}"
    subject = _subject(notice, _cleared_headline(notice))
    if mails_about(first).exists():
        post_mails(topic, "notice", _audience(notice.project), subject, {}, first)
    text = slack_text(subject, [], _url(notice))
    post_to_slack(topic, "slack", notice.project, subject, {"text": text}, follows=first)


def _cleared_headline(notice: Notice) -> str:
    return f"Cleared: {notice.cleared_headline.rstrip('.') or notice.headline}"


def _duration(notice: Notice) -> str:
    began, ended = (f"{at:%Y-%m-%d %H:%M}" for at in (notice.seen_at, notice.cleared_at))
    return f"It lasted from {began} to {ended} UTC."


def _audience(project: Project | None) -> Audience:
    """A problem of the whole service concerns every project's recipients."""
    return audience_of(project) if project else audience_of(*Project.objects.order_by("pk"))


def _subject(notice: Notice, headline: str) -> str:
    return subject_line(f"[{notice.project.name if notice.project else 'perfci'}] {headline}")


def _url(notice: Notice) -> str:
    return settings.PUBLIC_URL + notice.path
