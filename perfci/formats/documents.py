"""JSON as benchmarks write it: one object, a list, or objects appended to one another."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from perfci.errors import BadInput

Document = dict[str, Any]

_SPACE = re.compile(r"\s*")


def documents_in(text: str, source: str) -> Iterator[Any]:
    """Bare Infinity and NaN are accepted, since Python's json writes them."""
    decoder = json.JSONDecoder(parse_int=float)
    at = 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        try:
            value, at = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            raise BadInput(
                f"{source}: line {error.lineno}, column {error.colno}: not valid JSON "
                f"({error.msg}). If the file was cut short, remove its unfinished result."
            ) from error
        except RecursionError:
            raise BadInput(f"{source}: nested hundreds of levels deep, as no result is.") from None
        yield from value if isinstance(value, list) else [value]


def dig(value: Any, *path: str | int) -> Any:
    """Follow these keys and indices, and return None where one is missing."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def number_of(value: Any, where: str) -> float | None:
    """Return None for null, NaN and infinity, which all mean that nothing was measured."""
    if value is None or (isinstance(value, str) and value.upper() in ("", "N/A", "[N/A]")):
        return None
    try:
        number = float(str(value))
    except ValueError:
        shown = json.dumps(value)[:40] if isinstance(value, str | bool) else "a list or an object"
        raise BadInput(f"{where}: {shown} is not a number. Correct or remove it.") from None
    return number if math.isfinite(number) else None
