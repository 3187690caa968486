"""Read series from JSON lines: {"id": ..., "values": [...]}."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path

from perfci.errors import BadInput
from perfci.formats.documents import documents_in
from perfci.system.text_files import read_text

MAX_BYTES = 64 * 2**20
MAX_VALUES = 1_000_000

_SHAPE = 'Write one series a line, such as {"id": "tpot", "values": [20.1, 20.3]}.'
_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class NamedSeries:
    id: str | int
    values: tuple[float | None, ...]


def read_series(path: Path) -> list[NamedSeries]:
    """Objects may also span lines or stand in one list. Other keys are ignored."""
    records = documents_in(read_text(path, MAX_BYTES), str(path), _SHAPE, parse_int=int)
    found = [_series(record, where) for where, record in records]
    if not found:
        raise BadInput(f"{path}: holds no series. {_SHAPE}")
    return found


def _series(record: object, where: str) -> NamedSeries:
    if not isinstance(record, dict):
        raise BadInput(f"{where}: {_shown(record)} is not a series. {_SHAPE}")
    fields = {key.strip().lower(): value for key, value in record.items()} | record
    for key in ("id", "values"):
        if key not in fields:
            raise BadInput(f'{where}: "{key}" is missing. {_SHAPE}')
    name, values = fields["id"], fields["values"]
    if isinstance(name, bool) or not isinstance(name, str | int):
        raise BadInput(f'{where}: "id" is {_shown(name)}. Give text or a whole number.')
    if not isinstance(values, list):
        raise BadInput(f'{where}: "values" is {_shown(values)}. Give a list of numbers.')
    if len(values) > MAX_VALUES:
        raise BadInput(f"{where}: more than the limit of {MAX_VALUES:,} values. Split the series.")
    return NamedSeries(name, tuple(_number(v, where, index) for index, v in enumerate(values)))


def _number(value: object, where: str, index: int) -> float | None:
    if isinstance(value, str) and _DECIMAL.fullmatch(value.strip()):
        return float(value)
    if value is None or value == "":
        return None
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise BadInput(
            f"{where}: values[{index}] is {_shown(value)}. "
            "Give a number such as 20.1, or null where nothing was measured."
        )
    try:
        return float(value)
    except OverflowError:
        return math.inf


def _shown(value: object) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    text = json.dumps(value)
    return text if len(text) <= 40 else f"{text[:40]}..."
