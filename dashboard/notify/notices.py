"""Tell of each problem once, and again when it clears."""

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from dashboard.models import Notice, Outbox, Project
from dashboard.notify.addressing import post_mails, post_replies, readdress
from dashboard.notify.email import send, subject_line
from dashboard.notify.problems import Problem, current_problems
from dashboard.notify.recipients import Audience, audience_of
from dashboard.notify.slack import post_to_slack
from dashboard.outbox.retries import storable


def review_health() -> None:
    began = timezone.now()
    found, faults = current_problems()
    for problem in found:
        _note(problem)
    if faults:
        # A problem that was not looked for must not pass for cleared.
        raise ExceptionGroup("some problems could not be looked for", faults)
    over = Notice.objects.filter(cleared_at=None, seen_at__lte=began)
    for notice in list(over.exclude(key__in=[problem.key for problem in found])):
        _clear(notice)


def send_notice(message: Outbox) -> None:
    is_of_the_service = message.payload.get("is_of_the_service")
    readdress(message, _audience(None if is_of_the_service else message.project))
    send(message, "notice", message.payload)


@transaction.atomic
def _note(problem: Problem) -> None:
    columns = {
        "project": problem.project,
        "headline": storable(problem.headline),
        "detail": storable(problem.detail),
        "cleared_headline": storable(problem.cleared),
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
    post_mails(key, "notice", _audience(notice.project), subject, payload)
    post_to_slack(key, notice.project, subject, [notice.detail], _url(notice))


@transaction.atomic
def _clear(notice: Notice) -> None:
    now = timezone.now()
    row = Notice.objects.filter(pk=notice.pk, cleared_at=None)
    if row.filter(announced_at=None).delete()[0] or not row.update(cleared_at=now):
        return
    key, first_key = f"cleared/{notice.pk}", f"notice/{notice.pk}"
    ending = notice.cleared_headline.rstrip(".") or notice.headline
    if notice.project and notice.project.paused_at:
        ending = f"{notice.headline}, but the project is now paused"
    headline = f"Cleared: {ending}"
    detail = f"It lasted from {notice.seen_at:%Y-%m-%d %H:%M} to {now:%Y-%m-%d %H:%M} UTC."
    subject, payload = _subject(notice, headline), _payload(notice, headline, detail)
    post_replies(key, "notice", _audience(notice.project), subject, payload, first_key)
    post_to_slack(key, notice.project, subject, [], _url(notice), follows=first_key)


def _audience(project: Project | None) -> Audience:
    """A problem of the whole service concerns every project's recipients."""
    return audience_of(project) if project else audience_of(*Project.objects.order_by("pk"))


def _subject(notice: Notice, headline: str) -> str:
    return subject_line(f"[{notice.project.name if notice.project else 'perfci'}] {headline}")


def _url(notice: Notice) -> str:
    return settings.PUBLIC_URL + notice.path


def _payload(notice: Notice, headline: str, detail: str) -> dict[str, object]:
    return {
        "headline": headline,
        "detail": detail,
        "url": _url(notice),
        "is_of_the_service": notice.project is None,
    }
