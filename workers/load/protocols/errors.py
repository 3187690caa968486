"""Why a request failed, in the server's own words."""

import json
import re
from typing import Any

MAX_WORDS_CHARACTERS = 400
_MARKUP = re.compile(r"<(head|style|script)\b.*?</\1>|<[^<>]*>", re.IGNORECASE | re.DOTALL)


class BrokenStream(Exception):
    """The request has failed; the message says why."""


def words_of_body(body: bytes) -> str:
    text = body.decode(errors="replace")
    try:
        return words_of_message(json.loads(text))
    except (ValueError, RecursionError):
        is_page = text.lstrip().startswith("<")
        return _one_line(_MARKUP.sub(" ", text[:8192]) if is_page else text)


def words_of_message(message: Any) -> str:
    for key in ("error", "detail", "message"):
        if isinstance(message, dict) and message.get(key):
            message = message[key]
    return _one_line(message if isinstance(message, str) else json.dumps(message))


def _one_line(text: str) -> str:
    """Safe to print and to store: short, and free of control characters."""
    shown = "".join(c if c.isprintable() else " " for c in text[: 8 * MAX_WORDS_CHARACTERS])
    return " ".join(shown.split())[:MAX_WORDS_CHARACTERS]
