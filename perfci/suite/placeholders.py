"""The {names} that a target's lines and variables may hold."""

import re
import shlex
from collections.abc import Mapping

PLACEHOLDERS = (
    *("python", "model", "engine_args", "commit", "checkout"),
    *("host", "port", "gpus", "temp"),
)
# In a target that `fronts` an engine, these give the URLs of the engine's instances.
UPSTREAM_PLACEHOLDERS = ("upstreams", "upstreams_csv")
# Such a target finds the engine's host and port under this name, as in {upstream.port}.
UPSTREAM = "upstream"
# These describe a target's other processes, as in {redis.port}.
PROCESS_FIELDS = ("host", "port", "address")
PLACEHOLDER = re.compile(r"\{([\w.]+)\}")


def fill_text(text: str, values: Mapping[str, str]) -> str:
    """Fill in the known placeholders. Other braces, such as JSON's, stay as they are."""
    return PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)


def fill_env(env: Mapping[str, str], values: Mapping[str, str]) -> dict[str, str]:
    return {name: fill_text(text, values) for name, text in env.items()}


def fill_line(line: str, values: Mapping[str, str]) -> list[str]:
    """Split first and fill after, so that a value is never read as shell syntax."""
    words: list[str] = []
    for word in shlex.split(line):
        if word == "{engine_args}":
            words += shlex.split(values["engine_args"])
        elif word == "{upstreams}" and "upstreams" in values:
            words += values["upstreams"].split()
        else:
            words.append(fill_text(word, values))
    return words
