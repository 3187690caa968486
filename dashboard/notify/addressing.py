"""One mail for each recipient, who has a link of their own and sees no other address.

A topic, such as "alert/7", names what the mails are about. A mail is for a role, such as an
account or the culprit's author, and not for an address. If the role has moved to another address
by the time that the mail leaves, the mail follows it. Nobody else gets a copy.
"""

from django.db.models import QuerySet

from dashboard.models import Outbox
from dashboard.notify.recipients import Audience, has_unsubscribed
from dashboard.outbox.posting import post
from dashboard.outbox.retries import Undeliverable

_SEPARATOR = "/mail/"


def mails_about(topic: str) -> QuerySet[Outbox]:
    return Outbox.objects.filter(key__startswith=f"{topic}{_SEPARATOR}")


def topic_of(message: Outbox) -> str:
    return message.key.partition(_SEPARATOR)[0]


def post_mails(
    topic: str, kind: str, audience: Audience, subject: str, payload: object, follows: str = ""
) -> None:
    """Post a mail to each addressee who has none on `topic`, as a reply to that on `follows`."""
    for address, each in audience.items():
        post(
            f"{topic}{_SEPARATOR}{address}",
            Outbox.Channel.MAIL,
            kind,
            project=each.project,
            recipient=each.address,
            roles=sorted(each.roles),
            subject=subject,
            payload=payload,
            follows=Outbox.objects.filter(key=f"{follows}{_SEPARATOR}{address}").first(),
        )


def require_recipient(message: Outbox, audience: Audience) -> None:
    """Raise Undeliverable unless the recipient is still in the audience.

    If the recipient's role has moved to another address, the mail is first posted to that one.
    """
    if message.recipient.lower() in audience:
        return
    if message.project and has_unsubscribed(message.project, message.recipient):
        raise Undeliverable("The address has unsubscribed.")
    successors = {key: each for key, each in audience.items() if each.roles & {*message.roles}}
    follows = topic_of(message.follows) if message.follows else ""
    topic = topic_of(message)
    post_mails(topic, message.kind, successors, message.subject, message.payload, follows)
    raise Undeliverable("The address no longer gets this mail.")
