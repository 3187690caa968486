"""One mail for each recipient, who has a link of their own and sees no other address.

A topic, such as "alert/7", names what the mails are about. Who gets them is decided again as each
one leaves, since people come, go and change their address while mail waits.
"""

from django.db.models import QuerySet

from dashboard.models import Outbox
from dashboard.notify.recipients import Audience, has_unsubscribed, includes
from dashboard.outbox.posting import post
from dashboard.outbox.retries import Undeliverable

_SEPARATOR = "/mail/"


def mails_about(topic: str) -> QuerySet[Outbox]:
    return Outbox.objects.filter(key__startswith=f"{topic}{_SEPARATOR}")


def post_mails(
    topic: str, kind: str, audience: Audience, subject: str, payload: object, follows: str = ""
) -> None:
    """For those who have none on this topic yet. It is a reply to their mail on `follows`."""
    posted = set(mails_about(topic).values_list("key", flat=True))
    for address, project in audience.items():
        key = _key(topic, address)
        if key not in posted:
            post(
                key,
                Outbox.Channel.MAIL,
                kind,
                project=project,
                recipient=address,
                subject=subject,
                payload=payload,
                follows=Outbox.objects.filter(key=_key(follows, address)).first(),
            )


def post_replies(
    topic: str, kind: str, audience: Audience, subject: str, payload: object, follows: str
) -> None:
    """Nobody hears the end of what was never mailed."""
    if mails_about(follows).exists():
        post_mails(topic, kind, audience, subject, payload, follows)


def readdress(message: Outbox, audience: Audience) -> None:
    """Post a copy for each newcomer, and raise Undeliverable if its own recipient has left."""
    follows = _topic_of(message.follows) if message.follows else ""
    topic = _topic_of(message)
    post_mails(topic, message.kind, audience, message.subject, message.payload, follows)
    require_recipient(message, audience)


def require_recipient(message: Outbox, audience: Audience) -> None:
    if includes(audience, message.recipient):
        return
    if message.project and has_unsubscribed(message.project, message.recipient):
        raise Undeliverable("The address has unsubscribed.")
    raise Undeliverable("The address no longer gets this mail.")


def _key(topic: str, address: str) -> str:
    return f"{topic}{_SEPARATOR}{address.lower()}"


def _topic_of(message: Outbox) -> str:
    return message.key.partition(_SEPARATOR)[0]
