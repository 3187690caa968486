"""Fit a count, a list or a long text into a line."""

from collections.abc import Sequence

_NAMES_LISTED = 3


def count_of(count: int, noun: str) -> str:
    """Return a phrase such as "1 run" or "1,200 runs"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(names: Sequence[str]) -> str:
    """Return a short list, such as "a, b, c and 9 more"."""
    listed, more = ", ".join(names[:_NAMES_LISTED]), len(names) - _NAMES_LISTED
    return f"{listed} and {more} more" if more > 0 else listed


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
