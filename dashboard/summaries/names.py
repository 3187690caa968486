"""The order of names that hold numbers, as a sweep's do: chat-c8 comes before chat-c16."""

import re


def natural_key(name: str) -> str:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name)
