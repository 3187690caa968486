"""Turn an outbox row and a template into a mail, and hand it to Django's SMTP back end."""

import hashlib
import re
import smtplib
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email import charset, policy
from email.mime.image import MIMEImage
from email.utils import format_datetime, parseaddr
from typing import Any

from django.conf import settings
from django.core.mail import EmailMultiAlternatives
from django.core.mail.backends.smtp import EmailBackend
from django.core.mail.message import sanitize_address
from django.template.loader import render_to_string

from dashboard.config.smtp import Server
from dashboard.models import Outbox
from dashboard.notify.recipients import unsubscribe_url
from dashboard.outbox.retries import Unavailable, Undeliverable
from perfci.errors import PerfciError
from perfci.system.atomic_write import write_durably
from perfci.system.home import home_dir
from perfci.text import clipped

MAX_SUBJECT_LENGTH = 250
TIMEOUT_S = 20

# Postfix and others turn down the sender, or relaying, only once they are given a recipient. The
# reply then has a status code of RFC 3463 outside these, or says so in words.
_MAILBOX_STATUS = re.compile(r"\b[45]\.(1\.[0-6]|1\.10|2\.[0-3])\b")
_POLICY_STATUS = re.compile(r"\b[45]\.7\.\d{1,3}\b")
_ANY_STATUS = re.compile(r"\b[45]\.\d{1,3}\.\d{1,3}\b")
_ABOUT_THE_SENDER = re.compile(r"sender|relay|auth|\bfrom\b|\bspf\b|client|blocked", re.I)
# Quoted-printable needs only seven bits, which every server relays.
_QUOTED_PRINTABLE = charset.Charset("utf-8")
_QUOTED_PRINTABLE.body_encoding = charset.QP


class _Mail(EmailMultiAlternatives):
    encoding: Any = _QUOTED_PRINTABLE
    # Its only attachment is a picture inside the HTML.
    mixed_subtype = "related"

    def message(self) -> Any:
        built = super().message()
        # Some mail programs cannot read a URL or an ID that starts on a line of its own.
        built.policy = policy.compat32.clone(max_line_length=998)
        return built


def subject_line(text: str, ending: str = "") -> str:
    """Make the text safe for a header. A text that is too long is cut, but never the ending."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    # Mail programs would decode "=?utf-8?q?...?=", and show something other than the text.
    line = " ".join(printable.split()).replace("=?", "= ?")
    return clipped(line, MAX_SUBJECT_LENGTH - len(ending)) + ending


def send(
    message: Outbox, template: str, context: dict[str, Any], chart_png: bytes | None = None
) -> None:
    stop_url = unsubscribe_url(message.project, message.recipient) if message.project else ""
    chart_id = f"{_digest_of(message)}@perfci" if chart_png else ""
    context = {**context, "message": message, "stop_url": stop_url, "chart_id": chart_id}
    mail = _Mail(
        subject=subject_line(message.subject),
        body=render_to_string(f"mail/{template}.txt", context),
        from_email=settings.MAIL_FROM,
        to=[message.recipient],
        headers=_headers(message, stop_url),
    )
    mail.attach_alternative(render_to_string(f"mail/{template}.html", context), "text/html")
    if chart_png:
        image = MIMEImage(chart_png, "png")
        image["Content-ID"] = f"<{chart_id}>"
        image.add_header("Content-Disposition", "inline", filename="chart.png")
        mail.attach(image)
    if settings.MAIL_SERVER:
        with _connection_to(settings.MAIL_SERVER) as backend:
            backend.send_messages([mail])
    else:
        name = f"{message.created_at:%Y%m%d-%H%M%S}-{_digest_of(message)[:8]}.eml"
        write_durably(home_dir("mail") / name, [mail.message().as_bytes(linesep="\r\n")])


def try_sender(server: Server) -> None:
    """Sign in and name the sender, but send nothing."""
    sender = sanitize_address(parseaddr(settings.MAIL_FROM)[1], "utf-8")
    with _connection_to(server) as backend:
        assert backend.connection
        backend.connection.ehlo_or_helo_if_needed()
        code, reply = backend.connection.mail(sender)
        if code != 250:
            raise smtplib.SMTPSenderRefused(code, reply, sender)


@contextmanager
def _connection_to(server: Server) -> Iterator[EmailBackend]:
    """Connect and sign in. A failure is raised as Unavailable or Undeliverable."""
    backend = EmailBackend(
        host=server.host,
        port=server.port,
        username=server.user,
        password=server.password,
        use_tls=server.security == "starttls",
        use_ssl=server.security == "tls",
        timeout=TIMEOUT_S,
    )
    try:
        backend.open()
        yield backend
    except OSError as error:
        raise _failure_of(error, server) from error
    finally:
        # An accepted mail must not be sent again just because QUIT failed.
        with suppress(OSError):
            backend.close()


def _headers(message: Outbox, stop_url: str) -> dict[str, str]:
    headers = {
        "Date": format_datetime(message.created_at),
        "Auto-Submitted": "auto-generated",
        "Message-ID": _id_of(message),
    }
    if message.follows:
        headers["In-Reply-To"] = headers["References"] = _id_of(message.follows)
    if stop_url:
        headers["List-Unsubscribe"] = f"<{stop_url}>"
        headers["List-Unsubscribe-Post"] = "List-Unsubscribe=One-Click"
    return headers


def _id_of(message: Outbox) -> str:
    domain = parseaddr(settings.MAIL_FROM)[1].rpartition("@")[2]
    return f"<{_digest_of(message)}@{domain}>"


def _digest_of(message: Outbox) -> str:
    """The digest is the same at every try, so that a mailbox can drop a second copy."""
    return hashlib.sha256(f"{message.key} {message.created_at}".encode()).hexdigest()[:24]


def _failure_of(error: OSError, server: Server) -> PerfciError:
    """A mail is dropped only if its own mailbox is refused for good. Any other mail waits."""
    code, words = _reply_of(error)
    reason = f"SMTP at {server.host}:{server.port}: {words}"
    if isinstance(error, smtplib.SMTPRecipientsRefused) and _is_about_the_mailbox(code, words):
        return Undeliverable(reason) if code >= 500 else Unavailable(reason, fault="mailbox")
    is_refusal = code >= 500 or isinstance(error, smtplib.SMTPNotSupportedError | ssl.SSLError)
    return Unavailable(reason, fault="refused" if is_refusal else "outage")


def _is_about_the_mailbox(code: int, words: str) -> bool:
    # Servers give a bad address many statuses. Only 5.7, a policy, may be about the sender.
    if "recipient address rejected" in words.lower() and not _POLICY_STATUS.search(words):
        return True
    if _ANY_STATUS.search(words):
        return bool(_MAILBOX_STATUS.search(words)) and "sender address" not in words.lower()
    # A reply often quotes the address, which may itself hold one of the words.
    is_about_the_sender = _ABOUT_THE_SENDER.search(re.sub(r"\S+@\S+", "", words))
    return code in (450, 452, 501, 550, 551, 552) and not is_about_the_sender


def _reply_of(error: OSError) -> tuple[int, str]:
    """Return the SMTP code, or 0 if the server gave no reply, and the error's text."""
    said: str | bytes
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        code, said = next(iter(error.recipients.values()))
    elif isinstance(error, smtplib.SMTPResponseException):
        code, said = error.smtp_code, error.smtp_error
    else:
        return 0, error.strerror or str(error)
    return code, f"{code} {said.decode(errors='replace') if isinstance(said, bytes) else said}"
