"""JSON as benchmarks write it: one object, a list, or objects appended to one another."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from perfci.errors import BadInput

Document = dict[str, Any]

_NOT_BLANK = re.compile(r"[^\s\ufeff]")


def documents_in(
    text: str, source: str, remedy: str, parse_int: type = float
) -> Iterator[tuple[str, Any]]:
    """Yield each value with its place. Bare Infinity and NaN pass, as Python's json writes them."""
    decoder = json.JSONDecoder(parse_int=parse_int)
    line, counted, end = 1, 0, 0
    while match := _NOT_BLANK.search(text, end):
        line += text.count("\n", counted, match.start())
        counted = match.start()
        where = f"{source}: line {line}"
        try:
            value, end = decoder.raw_decode(text, match.start())
        except json.JSONDecodeError as error:
            fault = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            raise BadInput(f"{where}: not JSON ({fault}). {remedy}") from error
        except RecursionError as error:
            raise BadInput(f"{where}: nested too deeply. {remedy}") from error
        except ValueError as error:
            raise BadInput(f"{where}: a number has too many digits. Round it.") from error
        if isinstance(value, list):
            yield from ((f"{where}, item {n}", item) for n, item in enumerate(value, start=1))
        else:
            yield where, value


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
