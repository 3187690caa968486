"""Wheels that a project's own CI publishes for each commit, named by {commit} in a target."""

import re

from perfci.system.git import without_credentials
from workers.failures import StageFailed

# Object stores answer 403 for a key that they lack.
_ABSENT = re.compile(
    r"client error \(40[34]|No such file|not found in the (package registry|provided package)"
    r"|Distribution not found|relative URL without a base|there (is|are) no versions? of"
)


def not_published(commit: str, place: str) -> StageFailed:
    reason = (
        f"no wheel of {commit[:7]} is published at {without_credentials(place)}. If none is on "
        'its way, correct "install" in the suite.'
    )
    return StageFailed("install", reason, cause="not-published")


def says_absent(uv_output: str) -> bool:
    """Not where the wheel is there, and something that it depends on is missing."""
    said = " ".join(uv_output.split())
    return bool(_ABSENT.search(said)) and "depends on" not in said
