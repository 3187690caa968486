"""Who gets a project's mail, and the link with which they stop it."""

import re

from django.conf import settings
from django.core import signing

from dashboard.models import Commit, Outbox, Project
from dashboard.outbox.posting import post

_PLAIN_ADDRESS = re.compile(r"(?!.*=\?)[\w!#$%&'*+/=?^`{|}~.-]{1,64}@[A-Za-z0-9.-]{1,255}", re.A)
_SALT = "unsubscribe"


def recipients_of(project: Project, author_of: Commit | None = None) -> list[str]:
    subscribers = project.subscriptions.filter(user__is_active=True).exclude(user__email="")
    addresses = [*project.options.notify, *subscribers.values_list("user__email", flat=True)]
    if author_of and project.options.notify_author and _is_a_mailbox(author_of.author_email):
        addresses.append(author_of.author_email)
    gone = set(project.unsubscribed.values_list("address", flat=True))
    return list({each.lower(): each for each in addresses if each.lower() not in gone}.values())


def post_mail(key: str, kind: str, project: Project, address: str, **columns: object) -> None:
    """One mail for each recipient, who has a link of their own and sees no other address."""
    each_key = f"{key}/mail/{address.lower()}"
    post(each_key, Outbox.Channel.MAIL, kind, project=project, recipient=address, **columns)


def post_replies(key: str, kind: str, to_key: str, payload: object) -> None:
    """To everyone who got `to_key`. Some mail programs thread only what keeps its subject."""
    for first in Outbox.objects.filter(key__startswith=f"{to_key}/mail/"):
        assert first.project
        subject = f"Re: {first.subject.removeprefix('Re: ')}"
        reply = {"subject": subject, "payload": payload, "follows": first}
        post_mail(key, kind, first.project, first.recipient, **reply)


def has_unsubscribed(project: Project, address: str) -> bool:
    return project.unsubscribed.filter(address=address.lower()).exists()


def unsubscribe_url(project: Project, address: str) -> str:
    token = signing.Signer(salt=_SALT).sign_object([project.pk, address])
    return f"{settings.PUBLIC_URL}/unsubscribe/{token}/"


def named_by(token: str) -> tuple[Project, str] | None:
    try:
        pk, address = signing.Signer(salt=_SALT).unsign_object(token)
    except signing.BadSignature:
        return None
    project = Project.objects.filter(pk=pk).first()
    return (project, address) if project else None


def _is_a_mailbox(address: str) -> bool:
    """Git takes any text as an author's address."""
    return bool(_PLAIN_ADDRESS.fullmatch(address)) and "noreply" not in address.lower()
