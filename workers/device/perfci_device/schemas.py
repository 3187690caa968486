"""A value that keeps to a JSON schema. The engine's grammar has the last word where this errs."""

from __future__ import annotations

import math
from typing import Any

# Stands for a string that may be of any length.
FREE_TEXT = "PERFCIFREETEXT"
# Past this depth, only what the schema requires is written, so that a recursive one ends.
_OPTIONAL_DEPTH = 6
_MAX_VALUES = 2000


def example_of(schema: Any) -> Any:
    """Any object will do for an empty schema, which is what `json_object` asks for."""
    try:
        return _Example(schema).of(schema or {"type": "object"}, 0)
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        return {}


class _Example:
    def __init__(self, root: Any) -> None:
        self._root, self._values_left = root, _MAX_VALUES

    def of(self, schema: Any, depth: int) -> Any:
        self._values_left -= 1
        if self._values_left < 0:
            raise ValueError("the schema asks for too much")
        if not isinstance(schema, dict):
            return FREE_TEXT
        if "$ref" in schema:
            target = self._root
            for name in schema["$ref"].split("/")[1:]:
                target = target[name]
            return self.of(target, depth + 1)
        if "const" in schema or "enum" in schema:
            return schema["const"] if "const" in schema else schema["enum"][0]
        for key in ("anyOf", "oneOf", "allOf"):
            if key in schema:
                # The last choice is where Pydantic puts null.
                return self.of(schema[key][0 if depth < _OPTIONAL_DEPTH else -1], depth + 1)
        kind = schema.get("type", "object" if "properties" in schema else "string")
        return self._of_kind(kind[0] if isinstance(kind, list) else kind, schema, depth)

    def _of_kind(self, kind: str, schema: dict[str, Any], depth: int) -> Any:
        is_shallow = depth < _OPTIONAL_DEPTH
        if kind == "object":
            is_open = schema.get("additionalProperties", True)
            fields = schema.get("properties", {"text": is_open} if is_open else {})
            names = [name for name in fields if is_shallow or name in schema.get("required", ())]
            return {name: self.of(fields[name], depth + 1) for name in names}
        if kind == "array":
            count = min(
                max(schema.get("minItems", 0), is_shallow), schema.get("maxItems", math.inf)
            )
            return [self.of(schema.get("items"), depth + 1) for _ in range(count)]
        if kind in ("integer", "number"):
            least = schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
            return min(math.ceil(least), schema.get("maximum", math.inf))
        if kind == "string":
            if not schema.keys() & {"minLength", "maxLength"}:
                return FREE_TEXT
            return "a" * min(schema.get("minLength", 0), _MAX_VALUES)
        return True if kind == "boolean" else None
