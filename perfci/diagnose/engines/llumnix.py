"""Llumnix, which serves through vLLM and logs a few things of its own."""

import re

# This captures the instance. Llumnix has spelled it both ways. Another process's line may run into
# the end of this one, so an id of the usual form ends after its 32 digits.
DISPATCHED = re.compile(
    r"(?i)dispatc?h(?:ed)? request \S+ to (?:\w+ )?instance:? ([0-9a-f]{32}|\w+)"
)
