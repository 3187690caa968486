"""A request's JSON: the protocol's own fields, changed as the workload says."""

from typing import Any

from perfci.suite.workload import Workload

# Stands for the request's prompt in the text of a workload's `body`.
PROMPT_PLACEHOLDER = "{prompt}"

Fields = dict[str, Any]


def body_of(fields: Fields, workload: Workload, prompt: str, output_tokens: int) -> Fields:
    length: Any = output_tokens
    for name in reversed(workload.max_tokens_field.split(".")):
        length = {name: length}
    body = _merged(_merged(fields, length), _with_prompt(workload.body, prompt))
    for dotted in workload.omit:
        _remove(body, dotted)
    return body


def _merged(fields: Fields, extra: Fields) -> Fields:
    """Tables merge at every depth. Any other value, a list too, replaces what was there."""
    merged = dict(fields)
    for name, value in extra.items():
        both_tables = isinstance(value, dict) and isinstance(fields.get(name), dict)
        merged[name] = _merged(fields[name], value) if both_tables else value
    return merged


def _with_prompt(value: Any, prompt: str) -> Any:
    """Always a copy, so that omitting a field leaves the workload as it was."""
    if isinstance(value, dict):
        return {name: _with_prompt(item, prompt) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_prompt(item, prompt) for item in value]
    return value.replace(PROMPT_PLACEHOLDER, prompt) if isinstance(value, str) else value


def _remove(fields: Any, dotted: str) -> None:
    name, _, rest = dotted.partition(".")
    if not isinstance(fields, dict):
        return
    if rest:
        _remove(fields.get(name), rest)
    else:
        fields.pop(name, None)
