"""Tell of each problem once, and again when it clears."""

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from dashboard.models import Notice, Outbox, Project
from dashboard.notify.email import send, subject_line
from dashboard.notify.problems import Problem, current_problems
from dashboard.notify.recipients import post_mail, post_replies, recipients_of
from dashboard.notify.slack import post_to_slack
from dashboard.outbox.retries import storable


def review_health() -> None:
    began = timezone.now()
    found = current_problems()
    for problem in found:
        _note(problem)
    over = Notice.objects.filter(cleared_at=None, seen_at__lte=began)
    for notice in list(over.exclude(key__in=[problem.key for problem in found])):
        _clear(notice)


def send_notice(message: Outbox) -> None:
    send(message, "notice", message.payload)


@transaction.atomic
def _note(problem: Problem) -> None:
    columns = {
        "project": problem.project,
        "headline": storable(problem.headline),
        "detail": storable(problem.detail),
        "path": problem.path,
    }
    notice = Notice.objects.update_or_create(key=problem.key, cleared_at=None, defaults=columns)[0]
    now = timezone.now()
    if notice.announced_at or now - notice.seen_at < problem.tell_after:
        return
    notice.announced_at = now
    notice.save(update_fields=["announced_at"])
    key, subject = f"notice/{notice.pk}", _subject(notice, notice.headline)
    payload = _payload(notice, notice.headline, notice.detail)
    for project in [notice.project] if notice.project else Project.objects.order_by("pk"):
        for address in recipients_of(project):
            post_mail(key, "notice", project, address, subject=subject, payload=payload)
    post_to_slack(key, notice.project, subject, [notice.detail], payload["url"])


@transaction.atomic
def _clear(notice: Notice) -> None:
    now = timezone.now()
    row = Notice.objects.filter(pk=notice.pk, cleared_at=None)
    if row.filter(announced_at=None).delete()[0] or not row.update(cleared_at=now):
        return
    key, first_key, headline = f"cleared/{notice.pk}", f"notice/{notice.pk}", "cleared"
    detail = (
        f"It is no longer so that {notice.headline}. "
        f"It lasted from {notice.seen_at:%Y-%m-%d %H:%M} to {now:%Y-%m-%d %H:%M} UTC."
    )
    payload = _payload(notice, headline, detail)
    post_replies(key, "notice", first_key, payload)
    subject = _subject(notice, f"{headline}: {notice.headline}")
    post_to_slack(key, notice.project, subject, [], payload["url"], follows=first_key)


def _subject(notice: Notice, headline: str) -> str:
    return subject_line(f"[{notice.project.name if notice.project else 'perfci'}] {headline}")


def _payload(notice: Notice, headline: str, detail: str) -> dict[str, str]:
    return {"headline": headline, "detail": detail, "url": settings.PUBLIC_URL + notice.path}
