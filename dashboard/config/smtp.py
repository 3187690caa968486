"""Read the SMTP server and the sender from the environment."""

import os
import re
from dataclasses import dataclass, field
from email.utils import parseaddr
from typing import Literal
from urllib.parse import urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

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
        url = environ.Env.email_url_config(given)
        # django-environ reads smtps as STARTTLS, where perfci has always meant TLS from the start.
        security, default_port = _SCHEMES[urlsplit(given).scheme]
        host, user = url["EMAIL_HOST"] or "", url["EMAIL_HOST_USER"] or ""
        # Connecting would fail on an empty or overlong label, and not with an OSError.
        host.encode("idna")
    except (ImproperlyConfigured, KeyError, ValueError):
        raise bad from None
    if not host or url["EMAIL_FILE_PATH"].strip("/") or "#" in given:
        raise bad
    # A password never crosses a network in the clear.
    if security == "none" and user and not is_loopback(host):
        security = "starttls"
    port = url["EMAIL_PORT"] or default_port
    return Server(host, port, security, user, url["EMAIL_HOST_PASSWORD"] or "")


def sender_from_environment(public_url: str) -> str:
    host = urlsplit(public_url).hostname or ""
    domain = host if re.fullmatch(r"[\w.-]+\.[a-z]+", host, re.ASCII) else "localhost"
    sender = os.environ.get("PERFCI_EMAIL_FROM", "").strip() or f"perfci <perfci@{domain}>"
    if "@" not in parseaddr(sender)[1] or not sender.isprintable():
        raise BadInput("PERFCI_EMAIL_FROM: write it as perfci <perfci@example.org>.")
    return sender
