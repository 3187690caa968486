"""How names are ordered, matched and listed."""

import re
from collections.abc import Sequence

from dashboard.models import User

_NAMES_LISTED = 3


def natural_key(name: str) -> str:
    """Order numbers by their value, so that a sweep's chat-c8 comes before chat-c16."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name)


def first_few(names: Sequence[str]) -> str:
    """Return a short list, such as "a, b, c and 9 more"."""
    listed, more = ", ".join(names[:_NAMES_LISTED]), len(names) - _NAMES_LISTED
    return f"{listed} and {more} more" if more > 0 else listed


def stored_name(typed: str) -> str:
    """Return the account's own spelling of a name that was typed in any case."""
    alike = list(User.objects.filter(username__iexact=typed).values_list("username", flat=True))
    return alike[0] if len(alike) == 1 else typed
