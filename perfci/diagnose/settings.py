"""A side's effective settings, from its flags, its variables and what its engine logged."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence

from perfci.diagnose.engines import ENGINES
from perfci.diagnose.evidence import Evidence
from perfci.wire.diagnosis import ValueDifference
from perfci.wire.masking import is_secret_name

MAX_VALUE_CHARS = 200
MAX_LISTED = 100
MAX_CONFIG_CHARS = 40_000
# The name of the words that come before a command line's first flag.
COMMAND = "command"

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_ASSIGNMENT = re.compile(
    r"""\b(\w+)(?:=|['"]: ?)(?!\w+\(|\{)('[^']*'|"[^"]*"|\[[^\]]*\]|[^,\s)}]+)"""
)
_FLAG = re.compile(r"(--?[A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)
_VARIABLE = re.compile(r"([A-Za-z_][\w.]*)=(.*)", re.DOTALL)
_ONLY_PLACEHOLDERS = re.compile(r"(?:https?://|\{\w+\}|[\s,:/])+")
_OWN_FOLDER = "{perfci}"
_SHELLS = ("sh", "bash", "dash")
_NEGATED_FLAGS = {flag: name for e in ENGINES for flag, name in e.negated_flags.items()}
# perfci sets these, or they differ between any two launches.
_INCIDENTAL = re.compile(
    r"(?i)(^|_)(port|host|ip|uds|commit|pid|id|random_seed)$|^(perfci_step_\w+|address|pwd|"
    r"virtual_env|cuda_visible_devices|cuda_device_order|ray_auth_mode|served_model_name)$"
)
# An engine makes up folders and addresses of its own, so in its log none is a difference.
_LOGGED_PLACE = re.compile(r"(^|_)(dir|path|addr|address|url|model|tokenizer)$")


def logged_settings(log: str) -> dict[str, str]:
    settings: dict[str, str] = {}
    for engine in ENGINES:
        if config := re.search(engine.config_line, log):
            pairs = _ASSIGNMENT.findall(_COLOUR.sub("", config[1][:MAX_CONFIG_CHARS]))
            # The first use of a name is the outermost.
            settings |= {name: value.strip("'\"") for name, value in reversed(pairs)}
        for pattern, name, value in engine.announcements:
            if re.search(pattern, log):
                settings[name] = value
    return {
        name: value
        for name, value in settings.items()
        if not (_LOGGED_PLACE.search(name) or value.startswith("/"))
    }


def given_settings(side: Evidence) -> dict[str, str]:
    """Flags and variables. Where a name is given several values, they are all listed."""
    values: defaultdict[str, list[str]] = defaultdict(list)
    for command in side.commands:
        # The flags of a Ray node are perfci's own, and not the engine's.
        if "ray.scripts.scripts" not in command.argv:
            for name, value in [*command.env.items(), *_arguments(command.argv)]:
                values[name].append(value)
    settings = {}
    for name, given in values.items():
        is_switch = set(given) <= {"True", "False"}
        shown = (_without_own_choices(value, side) for value in given)
        kept = [value for value in dict.fromkeys(shown) if value is not None]
        if kept:
            settings[name] = given[-1] if is_switch else ", ".join(kept)
    return _worth_comparing(settings)


def effective_settings(side: Evidence) -> dict[str, str]:
    return given_settings(side) | _worth_comparing(logged_settings(side.log))


def value_differences(
    base: Mapping[str, str], head: Mapping[str, str]
) -> tuple[ValueDifference, ...]:
    """Those that both sides have come first."""
    names = (name for name in base.keys() | head.keys() if base.get(name) != head.get(name))
    return tuple(
        ValueDifference(name=name, base=_short(base.get(name)), head=_short(head.get(name)))
        for name in sorted(names, key=lambda name: (name not in base or name not in head, name))
    )[:MAX_LISTED]


def _worth_comparing(settings: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in settings.items()
        if not (_INCIDENTAL.search(name) or is_secret_name(name))
    }


def _without_own_choices(value: str, side: Evidence) -> str | None:
    """With placeholders for what perfci chose; None where nothing of the user's is left."""
    # The longest first: a checkout may lie in perfci's folder, or that folder in a checkout.
    names = {**dict.fromkeys(side.own_folders, _OWN_FOLDER), **side.placeholders}
    for chosen in sorted(names, key=len, reverse=True):
        value = re.sub(rf"(?<!\d){re.escape(chosen)}(?!\d)", names[chosen], value)
    # A search path may hold the user's folders beside perfci's.
    parts = value.split(":") if value.startswith(("/", "{checkout}", _OWN_FOLDER)) else [value]
    kept = [part for part in parts if _OWN_FOLDER not in part]
    if not kept or _ONLY_PLACEHOLDERS.fullmatch(":".join(kept)):
        return None
    return ":".join(kept)


def _arguments(argv: Sequence[str]) -> list[tuple[str, str]]:
    """Each flag with the words up to the next, and each NAME=value that no flag takes."""
    groups: list[tuple[str, list[str]]] = [(COMMAND, [])]
    variables = []
    for word in _words(argv):
        awaits_value = len(groups) > 1 and not groups[-1][1]
        if flag := _FLAG.fullmatch(word):
            groups.append((flag[1], [] if flag[2] is None else [flag[2]]))
        elif not awaits_value and (variable := _VARIABLE.fullmatch(word)):
            variables.append((variable[1], variable[2]))
        else:
            groups[-1][1].append(word)
    return variables + [_setting(flag, words) for flag, words in groups]


def _words(argv: Sequence[str]) -> list[str]:
    """A shell's script is read as the command line that it holds."""
    if len(argv) > 2 and argv[0].rpartition("/")[2] in _SHELLS and argv[1].endswith("c"):
        try:
            return [*shlex.split(argv[2]), *argv[3:]]
        except ValueError:
            return list(argv)
    return list(argv)


def _setting(flag: str, words: Sequence[str]) -> tuple[str, str]:
    """A long flag takes the name that engines log it by; a short one stays as it is typed."""
    name = flag[2:].replace("-", "_") if flag.startswith("--") else flag
    if words:
        return name, " ".join(words)
    if name in _NEGATED_FLAGS or name.startswith("no_"):
        return _NEGATED_FLAGS.get(name, name.removeprefix("no_")), "False"
    return name, "True"


def _short(value: str | None) -> str | None:
    return value and value[:MAX_VALUE_CHARS]
