"""Django system checks for settings that work but are not safe."""

import logging
import os
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from django.conf import settings
from django.core import checks

from dashboard.config.environment import is_loopback, secret_key_path
from perfci.errors import BadInput

TAG = "perfci"
MIN_SECRET_LENGTH = 32

_PLACEHOLDER = re.compile("change|example|insecure|password|placeholder|replace|secret", re.I)
_NEW_SECRET = "`openssl rand -hex 32`"

log = logging.getLogger(__name__)


@checks.register(checks.Tags.security, TAG)
def check_settings(**_: object) -> list[checks.CheckMessage]:
    return [*_secret_key(), *_debug(), *_plain_http(), *_webhook_secret(), *_public_url()]


def refuse_unsafe_settings() -> None:
    if errors := [each for each in checks.run_checks(tags=[TAG]) if each.is_serious()]:
        raise BadInput("\n".join(map(in_words, errors)))


def log_risky_settings() -> None:
    for warning in checks.run_checks(tags=[TAG]):
        log.warning("%s", in_words(warning))


def in_words(message: checks.CheckMessage) -> str:
    return f"{message.msg} {message.hint}"


def _secret_key() -> Iterator[checks.CheckMessage]:
    # Behind a proxy the service is bound to loopback, and others reach it all the same.
    is_private = settings.LOOPBACK_ONLY and _is_local(settings.PUBLIC_URL)
    level = checks.WARNING if is_private else checks.ERROR
    is_given, path = bool(os.environ.get("PERFCI_SECRET_KEY")), secret_key_path()
    if _is_guessable(settings.SECRET_KEY):
        name, remove = ("PERFCI_SECRET_KEY", "Unset") if is_given else (path, "Delete")
        yield checks.CheckMessage(
            level,
            f"{name} is short, repetitive or a placeholder, so signed links could be forged.",
            f"{remove} it to have one made, or set it from {_NEW_SECRET}.",
            id="perfci.secret_key",
        )
    elif not is_given and path.exists() and path.stat().st_mode & 0o007:
        problem, remedy = f"{path} is open to every user of this host.", "Run `chmod 600` on it."
        yield checks.CheckMessage(level, problem, remedy, id="perfci.secret_key_file")


def _debug() -> Iterator[checks.CheckMessage]:
    if settings.DEBUG and not settings.LOOPBACK_ONLY:
        yield checks.Error("DEBUG shows secrets on error pages.", "Turn it off.", id="perfci.debug")


def _plain_http() -> Iterator[checks.CheckMessage]:
    carrying_secrets = {
        "PERFCI_GITHUB_API_URL": settings.GITHUB.api_url if settings.GITHUB else "",
        "PERFCI_SLACK_URL": settings.SLACK_URL,
    }
    for name, url in carrying_secrets.items():
        if _is_unencrypted(url):
            problem = f"{name} would send a secret to another host unencrypted."
            yield checks.Error(problem, "Use https://.", id="perfci.plain_http")


def _webhook_secret() -> Iterator[checks.CheckMessage]:
    secret = settings.GITHUB_WEBHOOK_SECRET
    if secret and _is_guessable(secret):
        yield checks.Warning(
            "PERFCI_GITHUB_WEBHOOK_SECRET could be guessed, and deliveries forged.",
            f"Set it, here and on GitHub, from {_NEW_SECRET}.",
            id="perfci.webhook_secret",
        )


def _public_url() -> Iterator[checks.CheckMessage]:
    if _is_unencrypted(settings.PUBLIC_URL):
        yield checks.Warning(
            f"Links point at {settings.PUBLIC_URL}, where passwords and tokens travel unencrypted.",
            "Put a proxy with TLS in front, and set PERFCI_PUBLIC_URL to its address.",
            id="perfci.public_url",
        )


def _is_guessable(secret: str) -> bool:
    # Random text has nearly as many different triples as it has characters.
    triples = set(zip(secret, secret[1:], secret[2:], strict=False))
    is_repetitive = len(triples) < MIN_SECRET_LENGTH * 3 / 4
    return len(secret) < MIN_SECRET_LENGTH or is_repetitive or bool(_PLACEHOLDER.search(secret))


def _is_unencrypted(url: str) -> bool:
    return urlsplit(url).scheme == "http" and not _is_local(url)


def _is_local(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")
