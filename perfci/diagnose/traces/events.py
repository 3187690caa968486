"""Stream the events of a torch.profiler trace, without holding the file in memory."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from perfci.diagnose.profile_files import EXPECTED, open_chunks
from perfci.errors import BadInput

MAX_EVENT_CHARS = 8 * 2**20
GUESS_CHARS = 2**13

_EVENTS_START = re.compile(r'^\s*\[|"traceEvents"\s*:\s*\[')
_NEXT_VALUE = re.compile(r"[^\s,]")
_BETWEEN_EVENTS = re.compile(r"\}\s*,\s*\{")
# Decoding is not strict, because torch leaves control characters in names unescaped.
_decode = json.JSONDecoder(strict=False).raw_decode


def trace_events(path: Path) -> Iterator[dict[str, Any]]:
    with open_chunks(path) as chunks:
        header, text = _split_header(path, chunks)
        while True:
            try:
                events, text = _all_at_once(text) or _one_by_one(text)
            except RecursionError:
                raise BadInput(f"{path}: nested too deeply to be a trace. {EXPECTED}") from None
            if not all(type(event) is dict and "ph" in event for event in events):
                raise BadInput(f"{path}: holds something other than trace events. {EXPECTED}")
            yield from events
            if text.startswith("]"):
                break
            if events:
                continue
            if len(text) > MAX_EVENT_CHARS or not (more := next(chunks, "")):
                raise _damaged(path)
            text += more
        last = text.rstrip()[-1:]
        for chunk in chunks:
            last = chunk.rstrip()[-1:] or last
        if "traceEvents" in header and last != "}":
            raise _damaged(path)


def trace_properties(path: Path, keys: Iterable[str]) -> dict[str, Any]:
    """Read the given top-level keys from before the events, which is where torch writes them."""
    with open_chunks(path) as chunks:
        header, _ = _split_header(path, chunks)
    properties = {}
    for key in keys:
        if found := re.search(rf'"{key}"\s*:\s*', header):
            with suppress(ValueError, RecursionError):
                properties[key], _ = _decode(header, found.end())
    return properties


def _all_at_once(text: str) -> tuple[list[Any], str] | None:
    """Parse many events at once, by guessing where the last ends. A wrong guess fails to parse."""
    ends = list(_BETWEEN_EVENTS.finditer(text, max(0, len(text) - GUESS_CHARS)))
    if not ends or len(text) <= GUESS_CHARS:
        return None
    try:
        return orjson.loads(f"[{text[: ends[-1].start() + 1]}]"), text[ends[-1].end() - 1 :]
    except orjson.JSONDecodeError:
        return None


def _one_by_one(text: str) -> tuple[list[Any], str]:
    """Return the whole events that the text starts with, and the rest."""
    events: list[Any] = []
    at = 0
    while found := _NEXT_VALUE.search(text, at):
        try:
            event, at = _decode(text, found.start())
        except ValueError:
            return events, text[found.start() :]
        events.append(event)
    return events, ""


def _split_header(path: Path, chunks: Iterator[str]) -> tuple[str, str]:
    """Return the text before the first event, and as much of the rest as was read."""
    text = ""
    for chunk in chunks:
        text += chunk
        if found := _EVENTS_START.search(text):
            return text[: found.end()], text[found.end() :]
        if len(text) > MAX_EVENT_CHARS:
            break
    raise BadInput(f'{path}: JSON with no "traceEvents": truncated, or no profile. {EXPECTED}')


def _damaged(path: Path) -> BadInput:
    return BadInput(
        f"{path}: truncated or damaged: an event, or the file, does not end. "
        "Let the profiler finish writing before you copy the trace."
    )
