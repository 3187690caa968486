"""The SMTP server, as the environment names it. The settings read this, so it needs none."""

import os
import re
from dataclasses import dataclass, field
from email.utils import parseaddr
from typing import Literal
from urllib.parse import unquote, urlsplit

from dashboard.config.environment import is_loopback
from perfci.errors import BadInput

Security = Literal["none", "starttls", "tls"]
_SCHEMES: dict[str, tuple[Security, int]] = {
    "smtp": ("none", 25),
    "smtp+tls": ("starttls", 587),
    "smtps": ("tls", 465),
}


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    security: Security = "none"
    user: str = ""
    password: str = field(default="", repr=False)


def server_from_environment() -> Server | None:
    given = os.environ.get("PERFCI_EMAIL_URL", "").strip()
    if not given:
        return None
    bad = BadInput(
        "PERFCI_EMAIL_URL: write it as smtp://host:25, smtp+tls://user:password@host:587 or "
        "smtps://user:password@host:465, with the password %-encoded."
    )
    try:
        url = urlsplit(given)
        security, default_port = _SCHEMES[url.scheme]
        port = url.port or default_port
        # Connecting would fail on an empty or overlong label, and not with an OSError.
        (url.hostname or "").encode("idna")
    except (KeyError, ValueError):
        raise bad from None
    if not url.hostname or url.path.strip("/") or url.fragment:
        raise bad
    # A password never crosses a network in the clear.
    if security == "none" and url.username and not is_loopback(url.hostname):
        security = "starttls"
    user, password = unquote(url.username or ""), unquote(url.password or "")
    return Server(url.hostname, port, security, user, password)


def sender_from_environment(public_url: str) -> str:
    host = urlsplit(public_url).hostname or ""
    domain = host if re.fullmatch(r"[\w.-]+\.[a-z]+", host, re.ASCII) else "localhost"
    sender = os.environ.get("PERFCI_EMAIL_FROM", "").strip() or f"perfci <perfci@{domain}>"
    if "@" not in parseaddr(sender)[1] or not sender.isprintable():
        raise BadInput("PERFCI_EMAIL_FROM: write it as perfci <perfci@example.org>.")
    return sender
