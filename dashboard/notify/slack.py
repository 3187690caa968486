"""An incoming webhook of Slack, or of anything that takes Slack's {"text": ...}."""

import html
from collections.abc import Sequence

import httpx
from django.conf import settings

from dashboard.models import Outbox, Project
from dashboard.outbox.posting import post
from dashboard.outbox.retries import Unavailable, Undeliverable

TIMEOUT_S = 15
MAX_LINE_LENGTH = 1000
# The message is malformed, or the channel is archived.
_REFUSED_FOR_GOOD = (400, 410)


def post_to_slack(
    topic: str, kind: str, project: Project | None, subject: str, payload: object, follows: str = ""
) -> None:
    """A reply is posted only if the message on the topic `follows` was."""
    first = Outbox.objects.filter(key=f"{follows}/slack").first() if follows else None
    if settings.SLACK_URL and (first or not follows):
        columns = {"project": project, "subject": subject, "payload": payload, "follows": first}
        post(f"{topic}/slack", Outbox.Channel.SLACK, kind, **columns)


def slack_text(subject: str, lines: Sequence[str], url: str) -> str:
    body = map(_escaped, filter(None, lines))
    return "\n".join([f"*{_escaped(subject)}*", *body, f"<{url}|Open in perfci>"])


def send(message: Outbox) -> None:
    send_text(message.payload["text"])


def send_text(text: str) -> None:
    if not settings.SLACK_URL:
        raise Unavailable("PERFCI_SLACK_URL is no longer set.")
    # The URL is the secret, so no error quotes it.
    try:
        answer = httpx.post(settings.SLACK_URL, json={"text": text}, timeout=TIMEOUT_S)
    except httpx.HTTPError as error:
        raise Unavailable(f"cannot reach PERFCI_SLACK_URL: {type(error).__name__}.") from None
    if answer.is_success:
        return
    said = f"PERFCI_SLACK_URL answered {answer.status_code} {answer.reason_phrase}."
    if answer.status_code in _REFUSED_FOR_GOOD:
        raise Undeliverable(said)
    asked = answer.headers.get("retry-after", "")
    raise Unavailable(said, retry_after_s=min(int(asked), 3600) if asked.isdecimal() else 0)


def _escaped(text: str) -> str:
    # Slack's mentions and links are in angle brackets; Mattermost also acts on a bare @channel.
    line = " ".join(text.split())[:MAX_LINE_LENGTH]
    return html.escape(line, quote=False).replace("@", "@\N{ZERO WIDTH SPACE}")
