"""The rows of a JSON array or of JSON lines, from the start of a file of any size."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perfci.errors import BadInput
from perfci.system.text_files import decode_text

MAX_BYTES_READ = 2**26
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff\x1a]*")


def json_rows(path: Path) -> Iterator[Any]:
    text, is_whole = _start_of(path)
    decoder = json.JSONDecoder(strict=False)
    position = _skip(text, 0)
    in_array = text.startswith("[", position)
    position += in_array
    while (position := _skip(text, position)) < len(text):
        if in_array and text[position] == "]":
            return
        try:
            row, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            if not is_whole and len(text) - position < MAX_BYTES_READ // 16:
                break
            raise BadInput(
                f"{path}: line {error.lineno}, column {error.colno}: not JSON ({error.msg}). "
                "Give ShareGPT JSON, or one JSON object on each line."
            ) from error
        except (RecursionError, ValueError) as error:
            raise BadInput(f"{path}: a value is too deep or too long. Remove it.") from error
        yield row
    if not is_whole:
        raise BadInput(
            f"{path}: only its first {MAX_BYTES_READ // 2**20} MiB are read, and they hold too "
            "few usable rows. Send fewer requests."
        )
    if in_array:
        raise BadInput(f'{path}: ends before its closing "]". Copy or download it again.')


def _skip(text: str, position: int) -> int:
    gap = _BETWEEN_ROWS.match(text, position)
    return gap.end() if gap else position


def _start_of(path: Path) -> tuple[str, bool]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES_READ)
            is_whole = not file.read(1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}. Check the path.") from error
    end = len(data)
    # A cut inside a character would make the whole text look wrongly encoded.
    while not is_whole and not data[end - 4 : end].isascii():
        end -= 4
    return decode_text(data[:end], str(path)), is_whole
