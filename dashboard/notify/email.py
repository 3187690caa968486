"""Turn an outbox row and a template into a mail, and hand it over."""

import hashlib
import smtplib
from collections.abc import Iterator
from contextlib import contextmanager
from email import policy
from email.header import Header
from email.message import EmailMessage
from email.utils import format_datetime, parseaddr
from typing import Any

from django.conf import settings
from django.template.loader import render_to_string

from dashboard.config.smtp import Server
from dashboard.models import Outbox
from dashboard.notify.recipients import has_unsubscribed, unsubscribe_url
from dashboard.outbox.retries import Unavailable
from perfci.system.atomic_write import write_durably
from perfci.system.home import home_dir

MAX_SUBJECT_LENGTH = 250

# Refolding would encode a long URL or ID as if it were words, which mail programs cannot read.
_POLICY = policy.SMTP.clone(refold_source="none", cte_type="7bit")


def subject_line(text: str) -> str:
    printable = "".join(each if each.isprintable() else " " for each in text)
    # Mail programs would decode "=?utf-8?q?...?=", and show something other than the text.
    line = " ".join(printable.split()).replace("=?", "= ?")
    return line if len(line) <= MAX_SUBJECT_LENGTH else f"{line[: MAX_SUBJECT_LENGTH - 1]}…"


def send(
    message: Outbox, template: str, context: dict[str, Any], chart_png: bytes | None = None
) -> None:
    project, address = message.project, message.recipient
    if project and has_unsubscribed(project, address):
        return
    stop_url = unsubscribe_url(project, address) if project else ""
    mail = _with_headers(message, stop_url)
    chart_id = f"{_id_of(message)[1:25]}@perfci" if chart_png else ""
    context = {**context, "message": message, "stop_url": stop_url, "chart_id": chart_id}
    for form, add in (("txt", mail.set_content), ("html", mail.add_alternative)):
        text = render_to_string(f"mail/{template}.{form}", context)
        add(text, subtype="plain" if form == "txt" else form, cte="quoted-printable")
    if chart_png and (html := mail.get_body(["html"])):
        cid = f"<{chart_id}>"
        html.add_related(
            chart_png, "image", "png", cid=cid, filename="chart.png", disposition="inline"
        )
    _hand_over(mail, message)


def _with_headers(message: Outbox, stop_url: str) -> EmailMessage:
    mail = EmailMessage(_POLICY)
    mail["From"] = settings.MAIL_FROM
    mail["To"] = message.recipient
    # Left to fold it, Python may break right after the colon, which some read as a leading space.
    subject = subject_line(message.subject)
    mail.set_raw("Subject", subject if subject.isascii() else Header(subject, "utf-8").encode())
    mail["Date"] = format_datetime(message.created_at)
    mail["Auto-Submitted"] = "auto-generated"
    mail.set_raw("Message-ID", _id_of(message))
    if message.follows:
        mail.set_raw("In-Reply-To", _id_of(message.follows))
        mail.set_raw("References", _id_of(message.follows))
    if stop_url:
        mail.set_raw("List-Unsubscribe", f"<{stop_url}>")
        mail["List-Unsubscribe-Post"] = "List-Unsubscribe=One-Click"
    return mail


def _id_of(message: Outbox) -> str:
    """The same at every try, so that a mailbox can drop a second copy."""
    digest = hashlib.sha256(f"{message.key} {message.created_at}".encode()).hexdigest()[:24]
    return f"<{digest}@{parseaddr(settings.MAIL_FROM)[1].rpartition('@')[2]}>"


def _hand_over(mail: EmailMessage, message: Outbox) -> None:
    if settings.MAIL_SERVER:
        with session_with(settings.MAIL_SERVER) as smtp:
            smtp.send_message(mail, to_addrs=[message.recipient])
        return
    name = f"{message.created_at:%Y%m%d-%H%M%S}-{_id_of(message)[1:9]}"
    write_durably(home_dir("mail") / f"{name}.eml", [mail.as_bytes()])


@contextmanager
def session_with(server: Server) -> Iterator[smtplib.SMTP]:
    try:
        with server.session() as smtp:
            yield smtp
    except OSError as error:
        raise Unavailable(f"SMTP at {server.host}:{server.port}: {_words_of(error)}") from error


def _words_of(error: OSError) -> str:
    said: str | bytes
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        code, said = next(iter(error.recipients.values()))
    elif isinstance(error, smtplib.SMTPResponseException):
        code, said = error.smtp_code, error.smtp_error
    else:
        return error.strerror or str(error)
    return f"{code} {said.decode(errors='replace') if isinstance(said, bytes) else said}"
