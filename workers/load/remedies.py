"""What to change when a server refuses requests: a suite's key, or a flag of `perfci load`."""

import re
from typing import Any

from workers.load.job import LoadJob
from workers.load.records import Reply

_REFUSED_BODY = (400, 413, 415, 422)
# The fields that perfci adds, and that a server may not know. The most specific comes first.
_OPTIONAL_FIELDS = (
    *("ignore_eos", "stream_options.continuous_usage_stats", "stream_options", "temperature"),
)
_OTHER_LENGTH_FIELD = re.compile(r"\bmax_(completion|new|output)_tokens\b")
_HEADER = re.compile(r"\b[Xx](-[A-Za-z0-9]+)+")
TOO_LONG = re.compile(r"context (length|window)|too (long|large)|max_model_len", re.I)
_AS_FLAG = {"headers": "--header"}


def remedy_for(reply: Reply, job: LoadJob) -> str | None:
    """Say what to change in the request, or return None if the fault is the server's."""

    def setting(key: str, value: str = "") -> str:
        if job.from_command:
            return f"{_AS_FLAG.get(key, '--' + key.replace('_', '-'))} {value}".strip()
        if key == "model":
            return 'the scenario\'s "model"'
        written = f'["{value}"]' if key == "omit" else f'"{value}"'
        return f"the workload's {key} = {written}" if value else f'the workload\'s "{key}"'

    words, status, workload, model = reply.error or "", reply.status, job.workload, job.model
    if 300 <= status < 400:
        url = "that address as the URL, or " if job.from_command else ""
        return f"Redirects are not followed. Give {url}its route in {setting('path')}."
    if status in (401, 403, 407):
        api_key = "--api-key or " if job.from_command else ""
        return f"Give the server's credentials with {api_key}{setting('headers')}."
    if status not in (*_REFUSED_BODY, 404, 405):
        return None
    if header := _HEADER.search(words):
        return f"Send {header[0]} with {setting('headers')}."
    if TOO_LONG.search(words) or status == 413:
        turns = f", {setting('turns')}" if workload.turns > 1 else ""
        return f"Lower {setting('prompt_tokens')}{turns} or {setting('output_tokens')}."
    length_field = _OTHER_LENGTH_FIELD.search(words)
    if length_field and length_field[0] != workload.max_tokens_field:
        return f"Try {setting('max_tokens_field', length_field[0])}."
    if own := [name for name in _names_in(workload.body) if _mentions(words, name)]:
        return f'Change "{own[0]}" in {setting("body")}.'
    for field in _OPTIONAL_FIELDS:
        is_sent = field not in workload.omit and field.partition(".")[0] not in workload.omit
        if is_sent and any(_mentions(words, part) for part in field.split(".")):
            return f"Try {setting('omit', field)}."
    if _mentions(words, workload.max_tokens_field):
        return f"Check {setting('max_tokens_field')} and {setting('output_tokens')}."
    if _mentions(words, "model"):
        fault = (
            f'The model "{model}" was sent' if model else "No model was listed, so none was sent"
        )
        return f"{fault}. Name the server's with {setting('model')}."
    protocol = "--protocol" if job.from_command else 'the target\'s "protocol"'
    if status not in _REFUSED_BODY:
        return f"Give the server's route with {setting('path')}, or check {protocol}."
    keys = ", ".join(map(setting, ("body", "omit", "max_tokens_field", "headers")))
    return f"Change the request with {keys} or {protocol}."


def _names_in(body: dict[str, Any]) -> list[str]:
    """List the body's fields, and those of the tables directly in it."""
    nested = [name for value in body.values() if isinstance(value, dict) for name in value]
    return [*body, *(name for name in nested if "_" in name)]


def _mentions(words: str, field: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(field)}(?!\w)", words, re.I))
