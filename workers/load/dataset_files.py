"""The records at the start of a data set of any size: a JSON array, JSON lines or CSV."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ijson

from perfci.errors import BadInput
from perfci.system.text_files import decode_text, without_a_cut_character
from workers.load.csv_traces import csv_records

MAX_BYTES_READ = 2**26

_FORMS = "Give ShareGPT JSON, one JSON object on each line, or a CSV trace."
# With the marks that joining files leaves.
_BETWEEN_RECORDS = " \t\n,\ufeff\x1a"
_AN_OBJECT_ON_ONE_LINE = re.compile(r"\{.*\}[ \t,\x1a]*$", re.M)
# Half a character, which JSON can spell and ijson refuses.
_LONE_LOW_SURROGATE = re.compile(r"\\u[dD][c-fC-F]..(?<!\\u[dD][89abAB]..\\u....)")


def records_in(path: Path) -> Iterator[Any]:
    text, is_whole = _start_of(path)
    start = text.lstrip(_BETWEEN_RECORDS)
    if _AN_OBJECT_ON_ONE_LINE.match(start):
        yield from _json_lines(text, path, is_whole)
    elif start.startswith(("[", "{")):
        yield from _json_values(start, path, is_whole)
    elif start:
        yield from csv_records(text if is_whole else text[: text.rfind("\n")], str(path))
    if not is_whole:
        raise BadInput(
            f"{path}: only its first {MAX_BYTES_READ // 2**20} MiB are read, and they hold too "
            "few usable rows. Send fewer requests."
        )


def _json_lines(text: str, path: Path, is_whole: bool) -> Iterator[Any]:
    """Python's own parser gives the line of a fault, and takes the NaN that pandas writes."""
    for number, line in enumerate(io.StringIO(text), start=1):
        if not (is_whole or line.endswith("\n")):
            return
        try:
            # As a list, since objects may share a line.
            yield from json.loads(f"[{line.strip(_BETWEEN_RECORDS)}]", strict=False)
        except json.JSONDecodeError as error:
            place = f"line {number}, column {error.colno - 1}"
            raise BadInput(f"{path}: {place}: not JSON ({error.msg}). {_FORMS}") from error
        except (RecursionError, ValueError) as error:
            raise BadInput(
                f"{path}: line {number}: a value is too deep or too long. Remove it."
            ) from error


def _json_values(text: str, path: Path, is_whole: bool) -> Iterator[Any]:
    """The items of an array, or objects that span lines."""
    if re.match(r"(\[\s*){100}", text):
        raise BadInput(f"{path}: its lists are nested too deep. {_FORMS}")
    text = _LONE_LOW_SURROGATE.sub(r"\\ufffd", text)
    source = io.BytesIO(text.rstrip(_BETWEEN_RECORDS).encode(errors="replace"))
    prefix = "item" if text.startswith("[") else ""
    count = 0
    try:
        for record in ijson.items(source, prefix, multiple_values=True):
            count += 1
            yield record
    except (ijson.JSONError, ValueError) as error:
        fault = str(error).partition("\n")[0].strip(". ")[:100]
        if "premature EOF" not in fault:
            raise BadInput(f"{path}: after {count} rows: not JSON ({fault}). {_FORMS}") from error
        if is_whole:
            raise BadInput(
                f"{path}: ends before its closing bracket. Copy or download it again."
            ) from error


def _start_of(path: Path) -> tuple[str, bool]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES_READ)
            is_whole = not file.read(1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}. Check the path.") from error
    return decode_text(data if is_whole else without_a_cut_character(data), str(path)), is_whole
