"""Turn an outbox row and a template into a mail, and hand it to Django's SMTP back end."""

import hashlib
import smtplib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email import charset, policy
from email.mime.image import MIMEImage
from email.utils import format_datetime, parseaddr
from typing import Any

from django.conf import settings
from django.core.mail import EmailMultiAlternatives
from django.core.mail.backends.smtp import EmailBackend
from django.template.loader import render_to_string

from dashboard.config.smtp import Server
from dashboard.models import Outbox
from dashboard.notify.recipients import unsubscribe_url
from dashboard.outbox.retries import Unavailable, Undeliverable
from perfci.system.atomic_write import write_durably
from perfci.system.home import home_dir

MAX_SUBJECT_LENGTH = 250
TIMEOUT_S = 20

# These are about perfci's sign-in, which an operator can correct, and not about the mail.
_SIGN_IN_CODES = (530, 534, 535, 538)
_REFUSALS_OF_A_MAIL = (
    smtplib.SMTPRecipientsRefused,
    smtplib.SMTPSenderRefused,
    smtplib.SMTPDataError,
)
# Seven bits, which every server relays.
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
    """The ending stays, however long the text."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    # Mail programs would decode "=?utf-8?q?...?=", and show something other than the text.
    line = " ".join(printable.split()).replace("=?", "= ?")
    room = MAX_SUBJECT_LENGTH - len(ending)
    return (line if len(line) <= room else f"{line[: room - 1]}…") + ending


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
        with connection_to(settings.MAIL_SERVER) as backend:
            backend.send_messages([mail])
    else:
        name = f"{message.created_at:%Y%m%d-%H%M%S}-{_digest_of(message)[:8]}.eml"
        write_durably(home_dir("mail") / name, [mail.message().as_bytes(linesep="\r\n")])


@contextmanager
def connection_to(server: Server) -> Iterator[EmailBackend]:
    """Open and signed in. A failure is Undeliverable if it is for good, and else Unavailable."""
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
        code, words = _reply_of(error)
        is_about_the_mail = isinstance(error, _REFUSALS_OF_A_MAIL) and code not in _SIGN_IN_CODES
        failure = Undeliverable if is_about_the_mail and code >= 500 else Unavailable
        raise failure(f"SMTP at {server.host}:{server.port}: {words}") from error
    finally:
        # A mail that was accepted must not be sent again because the goodbye failed.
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
    """The same at every try, so that a mailbox can drop a second copy."""
    return hashlib.sha256(f"{message.key} {message.created_at}".encode()).hexdigest()[:24]


def _reply_of(error: OSError) -> tuple[int, str]:
    """The code is 0 where the server gave no reply."""
    said: str | bytes
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        code, said = next(iter(error.recipients.values()))
    elif isinstance(error, smtplib.SMTPResponseException):
        code, said = error.smtp_code, error.smtp_error
    else:
        return 0, error.strerror or str(error)
    return code, f"{code} {said.decode(errors='replace') if isinstance(said, bytes) else said}"
