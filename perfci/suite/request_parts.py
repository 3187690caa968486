"""Check the parts of a request that a user may set. Each check raises ValueError."""

import math
import re
from typing import Any

import orjson

MAX_BODY_BYTES = 2**20
MAX_BODY_DEPTH = 32
MAX_HEADERS = 64
MAX_HEADER_CHARACTERS = 8192

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,200}")
# The client frames requests and reads answers itself, and does not unpack them.
_RESERVED_HEADERS = ("content-length", "transfer-encoding", "accept-encoding")


def check_json(value: Any, depth: int = 1) -> None:
    if depth > MAX_BODY_DEPTH:
        raise ValueError(f"is nested more than {MAX_BODY_DEPTH} levels deep; flatten it")
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            check_json(item, depth + isinstance(item, dict | list))
    elif isinstance(value, str):
        if re.search("[\0\ud800-\udfff]", value):
            raise ValueError("holds a NUL or half a character; remove it")
    elif isinstance(value, int | float):
        if abs(value) >= 2**63 or math.isnan(value):
            raise ValueError("holds a number that is too large or not finite; correct it")
    elif value is not None:
        raise ValueError(f"holds {value}, which JSON cannot carry; put it in quotes")


def checked_body(body: dict[str, Any]) -> dict[str, Any]:
    check_json(body)
    if len(orjson.dumps(body)) > MAX_BODY_BYTES:
        raise ValueError(f"is larger than the limit of {MAX_BODY_BYTES // 2**20} MiB; shorten it")
    return body


def checked_field(name: str) -> str:
    if len(name) > 200 or not name.isprintable() or not all(name.strip().split(".")):
        raise ValueError(f'has {name[:60]!r}, which is no field; write one like "a" or "a.b"')
    return name.strip()


def checked_headers(given: Any) -> dict[str, str]:
    """No message quotes a value, which may be a secret."""
    if not isinstance(given, dict):
        raise ValueError('must be a table, such as { X-Route = "blue" }')
    if len(given) > MAX_HEADERS:
        raise ValueError(f"has more than {MAX_HEADERS} headers; remove some")
    headers: dict[str, str] = {}
    for name, value in given.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError("has a name that HTTP cannot carry; use letters, digits and hyphens")
        if name.lower() in _RESERVED_HEADERS:
            raise ValueError(f"cannot set {name}, which the client sets itself; remove it")
        if name.lower() in map(str.lower, headers):
            raise ValueError(f"gives {name} twice; keep one")
        text = str(value).lower() if isinstance(value, int | float) else value
        if not isinstance(text, str) or not (text.isascii() and text.isprintable()):
            raise ValueError(f"gives {name} a value that is not one line of ASCII; correct it")
        if len(text) > MAX_HEADER_CHARACTERS:
            raise ValueError(f"gives {name} over {MAX_HEADER_CHARACTERS:,} characters; shorten it")
        headers[name] = text.strip()
    return headers


def checked_path(path: str) -> str:
    if not re.fullmatch(r"[!-~]{1,2000}", path) or re.match(r"\w+://", path) or "#" in path:
        raise ValueError("must be a route in ASCII with no host or space, such as /v4/completions")
    return "/" + path.removeprefix("/")
