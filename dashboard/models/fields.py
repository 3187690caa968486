"""A column that holds one of perfci's frozen values."""

import re
from typing import Any, Generic, TypeVar, cast

from django.db import models
from pydantic import BaseModel

V = TypeVar("V", bound=BaseModel)

_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")


class Parsed(Generic[V]):
    """A descriptor that parses the JSON column `NAME_json` into a value when it is first read."""

    def __init__(self, kind: type[V]) -> None:
        self._kind = kind

    def __set_name__(self, owner: type, name: str) -> None:
        self._column = f"{name}_json"
        self._cache = f"_{name}_parsed"

    def __get__(self, row: models.Model | None, owner: type) -> V:
        if row is None:
            # Only Django's introspection reads it from the class.
            return cast(V, self)
        stored = getattr(row, self._column)
        source, value = row.__dict__.get(self._cache, (None, None))
        if source is not stored:
            value = None if stored is None else self._kind.model_validate(stored)
            row.__dict__[self._cache] = (stored, value)
        return cast(V, value)


class ParsedOrNone(Parsed[V]):
    """A `Parsed` for a column that may be null."""

    def __get__(self, row: models.Model | None, owner: type) -> V | None:  # type: ignore[override]
        return super().__get__(row, owner)


def as_json(value: BaseModel | None) -> Any:
    return None if value is None else storable(value.model_dump(mode="json"))


def storable(data: Any) -> Any:
    """A server's log may hold NUL or half a surrogate pair, which PostgreSQL refuses."""
    if isinstance(data, dict):
        return {storable(key): storable(item) for key, item in data.items()}
    if isinstance(data, list):
        return [storable(item) for item in data]
    return _UNSTORABLE.sub("\N{REPLACEMENT CHARACTER}", data) if isinstance(data, str) else data


def without_nul(text: str) -> str:
    """Drop NUL, which PostgreSQL refuses, from a title or a message."""
    return text.replace("\0", "")
