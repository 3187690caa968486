"""Recognise a secret by the name of its variable, flag or header."""

import re

MASK = "***"

_SECRET_NAME = re.compile(
    r"(^|[-_.])(token|(api)?key|pat|pass|authorization)$|passw(or)?d|secret|credential", re.I
)
_SECRET_HEADER = re.compile(r"auth|cookie|signature|jwt|token(?!s)|api-?key", re.I)
_CREDENTIALS = re.compile(r"(bearer|basic) ", re.I)


def is_secret_name(name: str) -> bool:
    """HF_TOKEN and --api-key name secrets, for example, and --max-tokens does not."""
    return bool(_SECRET_NAME.search(name))


def is_secret_header(name: str, value: str) -> bool:
    return is_secret_name(name) or bool(_SECRET_HEADER.search(name) or _CREDENTIALS.match(value))
