"""A side's effective settings, from its flags, its variables and what its engine logged."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os.path import commonprefix

from perfci.diagnose.engines import ENGINES
from perfci.diagnose.evidence import Evidence
from perfci.suite.secret_names import MASK, is_secret_name
from perfci.wire.diagnosis import ValueDifference
from perfci.wire.results import Command

MAX_VALUE_CHARS = 200
# How much of two long values' common start is shown before they differ.
CONTEXT_CHARS = 40
MAX_LISTED = 100
MAX_CONFIG_CHARS = 40_000
# The name of a command line's words that belong to no flag.
COMMAND = "command"

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_ASSIGNMENT = re.compile(
    r"""\b(\w+)(?:=|['"]: ?)(?!\w+\(|\{)('[^']*'|"[^"]*"|\[[^\]]*\]|[^,\s)}]+)"""
)
_FLAG = re.compile(r"(--?[A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)
_VARIABLE = re.compile(r"([A-Za-z_][\w.]*)=(.*)", re.DOTALL)
_ONLY_PLACEHOLDERS = re.compile(r"(?:\w++://|[\w.-]++(?=:\{port\})|\{\w++\}|[\s,:/])++")
_OWN_FOLDER = "{perfci}"
_SHELLS = ("sh", "bash", "dash")
_NEGATED_FLAGS = {flag: name for e in ENGINES for flag, name in e.negated_flags.items()}
# Where a server listens has no bearing on its speed, whoever chose it.
_ADDRESS = re.compile(r"(?i)(^|[-_])(port|host|ip|uds)$|^(--)?address$")
_SET_BY_PERFCI = re.compile(
    r"PERFCI_STEP_\w+|PWD|VIRTUAL_ENV|CUDA_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|RAY_AUTH_MODE"
)
# An engine generates these for each launch, so their logged values are not compared.
_MADE_UP = re.compile(
    r"(^|_)(dir|path|addr|address|url|model|model_name|tokenizer|commit|pid|id|random_seed)$"
)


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
        if _is_worth_comparing(name) and not (_MADE_UP.search(name) or value.startswith("/"))
        # Two masked values would look alike, and hide the difference between the flags.
        if MASK not in value
    }


def given_settings(side: Evidence) -> dict[str, str]:
    """Return a side's flags and variables. A name that is given several values lists them all."""
    values: defaultdict[str, list[str]] = defaultdict(list)
    for command in side.commands:
        # The flags of a Ray node are perfci's own, and not the engine's.
        if starts_ray(command):
            continue
        words = [_with_placeholders(word, side) for word in _words(command.argv)]
        variables = [(name, [_with_placeholders(v, side)]) for name, v in command.env.items()]
        for name, given in [*variables, *_arguments(words)]:
            kept = [part for part in map(_users_part, given) if part is not None]
            if kept and _is_worth_comparing(name):
                values[name].append(" ".join(kept))
    return {name: _as_one_value(given) for name, given in values.items()}


def effective_settings(side: Evidence) -> dict[str, str]:
    return given_settings(side) | logged_settings(side.log)


def listed_differences(base: Evidence, head: Evidence) -> tuple[ValueDifference, ...]:
    """List each flag and variable that differs, even to no effect, then what engines logged."""
    given = value_differences(given_settings(base), given_settings(head))
    effective = value_differences(effective_settings(base), effective_settings(head))
    return tuple({each.name: each for each in (*given, *effective)}.values())[:MAX_LISTED]


def starts_ray(command: Command) -> bool:
    return "ray.scripts.scripts" in command.argv


def value_differences(
    base: Mapping[str, str], head: Mapping[str, str]
) -> tuple[ValueDifference, ...]:
    """List the values that differ, starting with the names that both sides have."""
    names = [name for name in base.keys() | head.keys() if base.get(name) != head.get(name)]
    names.sort(key=lambda name: (name not in base or name not in head, name))
    return tuple(_shortened(name, base.get(name), head.get(name)) for name in names[:MAX_LISTED])


def _shortened(name: str, base: str | None, head: str | None) -> ValueDifference:
    if base and head:
        same_chars = len(commonprefix([base, head]))  # noqa: RUF071
        if same_chars > MAX_VALUE_CHARS - CONTEXT_CHARS:
            base, head = (f"…{value[same_chars - CONTEXT_CHARS :]}" for value in (base, head))
    return ValueDifference(
        name=name, base=base and base[:MAX_VALUE_CHARS], head=head and head[:MAX_VALUE_CHARS]
    )


def _is_worth_comparing(name: str) -> bool:
    return not (_ADDRESS.search(name) or _SET_BY_PERFCI.fullmatch(name) or is_secret_name(name))


def _as_one_value(given: Sequence[str]) -> str:
    is_switch = set(given) <= {"True", "False"}
    return given[-1] if is_switch else ", ".join(dict.fromkeys(given))


def _with_placeholders(word: str, side: Evidence) -> str:
    """Put a placeholder in place of each port and path that perfci chose."""
    names = {**dict.fromkeys(side.own_folders, _OWN_FOLDER), **side.placeholders}
    # The longest first: a checkout may lie in perfci's folder, or that folder in a checkout.
    for chosen in sorted(names, key=len, reverse=True):
        word = re.sub(rf"(?<!\d){re.escape(chosen)}(?!\d)", names[chosen], word)
    return word


def _users_part(word: str) -> str | None:
    """Return what the user chose of this word, or None where perfci chose all of it."""
    # A search path may hold the user's folders beside perfci's.
    parts = word.split(":") if word.startswith(("/", "{checkout}", _OWN_FOLDER)) else [word]
    kept = [part for part in parts if _OWN_FOLDER not in part]
    if not kept or _ONLY_PLACEHOLDERS.fullmatch(":".join(kept)):
        return None
    return ":".join(kept)


def _arguments(words: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Split into each NAME=value that no flag takes, each flag with its values, and the rest."""
    variables = []
    flags: list[tuple[str, list[str]]] = []
    remaining: list[str] = []
    for word in words:
        awaits_value = bool(flags) and not flags[-1][1]
        if flag := _FLAG.fullmatch(word):
            flags.append((flag[1], [] if flag[2] is None else [flag[2]]))
        elif not awaits_value and (variable := _VARIABLE.fullmatch(word)):
            variables.append((variable[1], [variable[2]]))
        elif awaits_value or (flags and _takes_more_values(*flags[-1])):
            flags[-1][1].append(word)
        else:
            remaining.append(word)
    return [*variables, (COMMAND, remaining), *(_setting(*flag) for flag in flags)]


def _takes_more_values(flag: str, values: Sequence[str]) -> bool:
    """An ignored flag takes only one value, so that later words are not ignored along with it."""
    return _is_worth_comparing(flag) and _users_part(values[0]) is not None


def _words(argv: Sequence[str]) -> list[str]:
    """A shell's script is read as the command line that it holds."""
    if len(argv) > 2 and argv[0].rpartition("/")[2] in _SHELLS and argv[1].endswith("c"):
        with suppress(ValueError):
            return [*shlex.split(argv[2]), *argv[3:]]
    return list(argv)


def _setting(flag: str, values: list[str]) -> tuple[str, list[str]]:
    """A long flag takes the name that engines log it by; a short one stays as it is typed."""
    name = flag[2:].replace("-", "_") if flag.startswith("--") else flag
    if values:
        return name, values
    if name in _NEGATED_FLAGS or name.startswith("no_"):
        return _NEGATED_FLAGS.get(name, name.removeprefix("no_")), ["False"]
    return name, ["True"]
