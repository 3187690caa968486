"""Llumnix, which serves through vLLM and logs a few things of its own."""

import re

# Its group is the instance. Llumnix has spelled it both ways.
DISPATCHED = re.compile(r"(?i)dispatc?h(?:ed)? request \S+ to (?:\w+ )?instance:? (\w+)")
