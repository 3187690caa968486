"""A side's effective settings, from its flags, its variables and what its engine logged."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from perfci.diagnose.evidence import Evidence
from perfci.wire.diagnosis import ValueDifference

MAX_VALUE_CHARS = 120
MAX_LISTED = 100
MAX_CONFIG_CHARS = 20_000

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_ENGINE_CONFIG = re.compile(
    r"Initializing an? (?:V\d )?LLM engine \(v?([^)\s]*)\) with config: (.*)"
)
_ASSIGNMENT = re.compile(
    r"""\b(\w+)(?:=|['"]: ?)(?!\w+\(|\{)('[^']*'|"[^"]*"|\[[^\]]*\]|[^,\s)}]+)"""
)
# What the engine says that it did, which outranks what it was configured to do.
_ANNOUNCEMENTS = (
    (r"Async output processing [^\n]{0,200}(?i:disabling)", "use_async_output_proc", "False"),
    (r"Asynchronous scheduling is enabled", "async_scheduling", "True"),
    (r"Asynchronous scheduling is disabled", "async_scheduling", "False"),
    (r"fall(?:ing )?back to the eager mode", "enforce_eager", "True"),
)
_NEGATED_FLAGS = {"disable_async_output_proc": "use_async_output_proc"}
# These differ between any two launches, or say only where things are.
_INCIDENTAL = re.compile(
    r"(?i)(^|_)(port|host|ip|address|uds|dir|path|home|tmpdir|commit|pid|id)$|^(pythonpath|pwd|"
    r"virtual_env|cuda_visible_devices|cuda_device_order|ray_auth_mode|"
    r"vllm_cache_root|model|tokenizer|served_model_name)$"
)
_SECRET = re.compile(r"(?i)(^|_)(key|token|secret|password|credentials?)(_|$)")


def logged_settings(log: str) -> dict[str, str]:
    settings = {}
    if config := _ENGINE_CONFIG.search(log):
        pairs = _ASSIGNMENT.findall(_COLOUR.sub("", config[2][:MAX_CONFIG_CHARS]))
        # The first use of a name is the outermost.
        settings = {name: value.strip("'\"") for name, value in reversed(pairs)}
    return settings | {name: value for said, name, value in _ANNOUNCEMENTS if re.search(said, log)}


def effective_settings(side: Evidence) -> dict[str, str]:
    settings: dict[str, str] = {}
    # The flags of a Ray head are perfci's own, and not the engine's.
    for command in (each for each in side.commands if "--head" not in each.argv):
        settings |= command.env
        settings |= _flags(command.argv)
    settings |= logged_settings(side.log)
    return {
        name: value
        for name, value in settings.items()
        if not (_INCIDENTAL.search(name) or _SECRET.search(name) or value.startswith("/"))
    }


def value_differences(
    base: Mapping[str, str], head: Mapping[str, str]
) -> tuple[ValueDifference, ...]:
    """Those that both sides have come first."""
    names = (name for name in base.keys() | head.keys() if base.get(name) != head.get(name))
    return tuple(
        ValueDifference(name=name, base=_short(base.get(name)), head=_short(head.get(name)))
        for name in sorted(names, key=lambda name: (name not in base or name not in head, name))
    )[:MAX_LISTED]


def _flags(argv: Sequence[str]) -> dict[str, str]:
    flags = {}
    for word, following in pairwise([*argv, "--"]):
        if word.startswith("--") and len(word) > 2:
            name, has_value, value = word[2:].partition("=")
            name = name.replace("-", "_")
            if not has_value:
                value = "True" if following.startswith("--") else following
            if value == "True" and (name in _NEGATED_FLAGS or name.startswith("no_")):
                name, value = _NEGATED_FLAGS.get(name, name.removeprefix("no_")), "False"
            flags[name] = value
    return flags


def _short(value: str | None) -> str | None:
    return value and value[:MAX_VALUE_CHARS]
