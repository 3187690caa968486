"""Convert the lenient spellings of a table to the one form that the models accept."""

import re
import shlex
import shutil
from collections.abc import Collection
from datetime import date
from pathlib import Path
from typing import Any

from perfci.suite.problems import SuiteProblem, unknown

RawTable = dict[str, Any]

_LISTS = {
    *("notify", "paths", "ignore_paths", "install", "constraints", "overrides"),
    *("build_requires", "on", "watch", "labels"),
}
_KEYWORDS = {
    *("kind", "protocol", "on", "watch", "labels", "pull_requests", "device", "rounds"),
    *("rate", "script"),
}
_SHELL_LINES = {"command", "args", "engine_args", "build", "stop"}
_URL = re.compile(r"[a-z][a-z0-9+.-]*://|[^/]+:", re.IGNORECASE)
_EXPLICIT_PATH = re.compile(r"\.\.?(/|$)|~")


def as_table(value: object, where: str) -> RawTable:
    if not isinstance(value, dict):
        raise SuiteProblem(where, f"must be a table; start it with a [{where}] line")
    return value


def tidy(value: object, known: Collection[str], where: str, folder: Path | None) -> RawTable:
    """Refuse unknown keys; accept any letter case, and one item where a list is meant."""
    table: RawTable = {}
    is_image = "image" in map(str.lower, as_table(value, where))
    for written, item in as_table(value, where).items():
        key = written.lower().replace("-", "_")
        if key not in known:
            raise SuiteProblem(where, unknown("key", written, known))
        if key in table:
            raise SuiteProblem(where, f'"{key}" is given twice; keep one')
        item = _tidy_value(key, item)
        if _has_nul(item):
            raise SuiteProblem(f"{where}.{key}", "holds a NUL character; remove it")
        is_inside_image = is_image and key == "interpreter"
        if isinstance(item, str) and _is_path(key, item, folder) and not is_inside_image:
            item = _absolute(item, folder, f"{where}.{key}")
        table[key] = item
    return table


def _tidy_value(key: str, value: Any) -> Any:
    if key in _LISTS and isinstance(value, str):
        value = [value]
    if key in _KEYWORDS:
        return [_lower(item) for item in value] if isinstance(value, list) else _lower(value)
    if key in _SHELL_LINES and isinstance(value, list):
        return shlex.join(map(str, value))
    if key in _SHELL_LINES and isinstance(value, str):
        # A shell joins such lines, where shlex would make a word of the line break.
        return value.replace("\\\n", "")
    if key == "env" and isinstance(value, dict):
        return {name: _variable_text(item) for name, item in value.items()}
    if key == "min_effect_pct" and isinstance(value, dict):
        return {name.lower(): item for name, item in value.items()}
    return value.isoformat() if isinstance(value, date) else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _variable_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int | float) else value


def _has_nul(value: Any) -> bool:
    items = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    )
    return any(isinstance(item, str) and "\0" in item for item in items)


def _is_path(key: str, text: str, folder: Path | None) -> bool:
    if key == "repo":
        return bool(text) and not _URL.match(text)
    if key == "interpreter":
        beside = folder is not None and bool(shutil.which(folder / text / "bin" / "python"))
        return beside or "/" in text or text.startswith(".")
    return key == "dataset" or (key in ("model", "python") and bool(_EXPLICIT_PATH.match(text)))


def _absolute(text: str, folder: Path | None, where: str) -> str:
    try:
        path = Path(text).expanduser()
    except RuntimeError as error:
        raise SuiteProblem(where, f'cannot expand "{text}"; give the full path') from error
    if not path.is_absolute():
        if folder is None:
            raise SuiteProblem(where, f'"{text}" is relative to no folder here; give the full path')
        path = folder / path
    try:
        # Do not resolve the last part, since a virtual environment's python must stay a link.
        return str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)
    except (OSError, RuntimeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "its links go in a circle"
        raise SuiteProblem(
            where, f"cannot use the path {text!r:.80}: {reason}; check it"
        ) from error
