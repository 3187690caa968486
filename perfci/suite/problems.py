"""Say what is wrong with a suite: the key, the fault and the remedy."""

import difflib
from collections.abc import Iterable

from pydantic_core import ErrorDetails

_EXPECTED = {
    "int_type": "a whole number without quotes",
    "float_type": "a number without quotes",
    "float_parsing": "a number without quotes",
    "finite_number": "a finite number",
    "string_type": "text in quotes",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "tuple_type": "a list in [brackets]",
    "dict_type": "a table",
    "model_type": "a table",
}


class SuiteProblem(Exception):
    def __init__(self, where: str, what: str) -> None:
        super().__init__(f"{where}: {what}" if where else what)


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    choices = list(known)
    if close := difflib.get_close_matches(name.lower()[:100], choices, n=1):
        return f'unknown {what} "{name}" (did you mean "{close[0]}"?)'
    return f'unknown {what} "{name}" (choose from: {", ".join(choices) or "none is defined"})'


def problem_of(error: ErrorDetails, where: str) -> SuiteProblem:
    # The rest of the location names list items and the branches of a union.
    key = str(error["loc"][0]) if error["loc"] else ""
    if error["type"] == "missing":
        return SuiteProblem(where, f'the key "{key}" is required; add it')
    where = f"{where}.{key}" if key else where
    given = f"{error['input']!r:.80}"
    if key == "rounds":
        return SuiteProblem(where, f'must be a whole number from 1 to 200, or "auto", not {given}')
    if key == "rate":
        return SuiteProblem(where, f'must be a number from 0 to 100,000, or "max", not {given}')
    if error["type"] == "value_error":
        return SuiteProblem(where, str(error["ctx"]["error"]))
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"].split("'")[1::2]
        return SuiteProblem(where, unknown("value", str(error["input"]), choices))
    if error["type"] in _EXPECTED:
        return SuiteProblem(where, f"must be {_EXPECTED[error['type']]}, not {given}")
    if error["type"] == "too_short":
        return SuiteProblem(where, "must not be empty; list something or leave the key out")
    return SuiteProblem(where, f"{error['msg'].replace('Input should', 'must')}, not {given}")
