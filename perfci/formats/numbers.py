"""Numbers as tools print them and spreadsheets save them."""

import math
import re
import unicodedata
from collections.abc import Iterable

from perfci.errors import BadInput

_ABSENT = re.compile(
    r"|[-\u2013\u2014]+|\[.*\]|#?n/?a|nan|null|none|[-+]?(inf|infinity|∞)|not supported|err!", re.I
)
_NUMBER = re.compile(r"([-+]?(?:\d[\d.,' ]*|[.,]\d+)(?:e[-+]?\d+)?) ?([a-zμ%][a-z/]*)?", re.I)
# In 1,234 or 1.234, the mark may group thousands or start the decimals.
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?\d{1,3}(?:[.,' ]\d{2,3})*[.,' ]\d{3}")
_MS = {"ns": 1e-6, "us": 1e-3, "μs": 1e-3, "ms": 1.0, "s": 1e3, "sec": 1e3, "seconds": 1e3}
# For each of perfci's units, how many of it another unit holds. NVIDIA's MB are MiB.
_UNITS = {
    "ms": _MS,
    "s": {unit: ms / 1e3 for unit, ms in _MS.items()},
    "MiB": {"mib": 1.0, "mb": 1.0, "gib": 1024.0, "gb": 1024.0},
    "tokens/s": {"tok/s": 1.0},
    "requests/s": {"req/s": 1.0},
}


def scale_of(given: str, unit: str) -> float | None:
    """Return the factor from the given unit to `unit`, or None if there is none."""
    return 1.0 if given.lower() == unit.lower() else _UNITS.get(unit, {}).get(given.lower())


class Numbers:
    """Reads one table's figures. All of them together show which mark is the decimal one."""

    def __init__(self, cells: Iterable[str], *, comma_is_decimal: bool = False) -> None:
        """`comma_is_decimal` settles what 1,234 is where no other cell does."""
        self._comma_is_decimal = comma_is_decimal
        matches = (_NUMBER.fullmatch(_plain(cell)) for cell in set(cells))
        marks = {_decimal_mark(match[1].strip()) for match in matches if match} - {None}
        self._mark = marks.pop() if len(marks) == 1 else None

    def read(self, cell: str, where: str, unit: str = "", scale: float = 1) -> float | None:
        """Return None for a cell with no value. A unit in the cell overrides `scale`."""
        text = _plain(cell)
        if _ABSENT.fullmatch(text):
            return None
        match = _NUMBER.fullmatch(text)
        own_scale = scale_of(match[2], unit) if match and match[2] else scale
        value = self._value(match[1].strip(), where) if match else None
        if value is None or own_scale is None or not math.isfinite(value * own_scale):
            expected = f"a number in {unit}" if unit else "a number"
            raise BadInput(f"{where}: {cell[:40]!r} is not {expected}. Correct it or empty it.")
        return value * own_scale

    def _value(self, digits: str, where: str) -> float | None:
        mark = _decimal_mark(digits) or self._mark
        if mark is None and "," in digits and self._comma_is_decimal:
            mark = ","
        if mark is None and "," in digits:
            raise BadInput(
                f'{where}: "{digits}" may be {digits.replace(",", ".")} or '
                f"{digits.replace(',', '')}. Write it as one of those."
            )
        whole, _, fraction = digits.partition(mark or ".")
        if _GROUPED.fullmatch(whole):
            whole = re.sub(r"[.,' ]", "", whole)
        try:
            return float(f"{whole}.{fraction}" if fraction else whole)
        except ValueError:
            return None


def _plain(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").replace("\u2019", "'")
    return text.strip().removeprefix("'")


def _decimal_mark(digits: str) -> str | None:
    """Return the decimal mark, or None where these digits alone do not show it."""
    marks = re.findall(r"[.,]", digits)
    if not marks or _EITHER_WAY.fullmatch(digits):
        return None
    last: str = marks[-1]
    return last if marks.count(last) == 1 else {",": ".", ".": ","}[last]
