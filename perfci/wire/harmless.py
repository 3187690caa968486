"""The one rule for which of a suite's values may be shown: only what is known to be harmless.

A secret can have any name, so this lists what is not one: numbers, switches, programs, files, and
the words of settings such as a dtype. Each other piece is passed to `hide`, for its replacement.
"""

import json
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from perfci.suite.secret_names import MASK, is_secret_name

Hide = Callable[[str], str]

_SWITCH = re.compile(r"true|false|on|off|yes|no|none|null|auto|[01]|\*\*\*\d*|", re.I)
# Under these names not even a number is shown.
_CODE_NAME = re.compile(r"(^|[-_.])(pwd|pin|auth|keys|otp|salt|cookie)($|[-_.])", re.I)
# Nothing this short can be a secret.
_MAX_TRIVIAL_CHARS = 3
_PLAIN_WORDS = (
    "serve|server|run|start|stop|launch|build|install|exec|env|export|cd|pip|release|default|all|"
    "debug|info|warning|error|low|medium|high|fast|slow|required|user|assistant|system|text|"
    "string|integer|number|boolean|object|array|function|json_schema|json_object|torch|"
    "application/json|text/event-stream"
)
_HOST = r"localhost|(\d{1,3}\.){3}\d{1,3}|\[::1?\]|\{[\w.]+\}"
_NUMBER = r"[-+]?\d{1,12}(\.\d{1,12})?(e[-+]?\d{1,3})?([kmgt]i?b?|[mun]?s|[mhd%])?"
_FILE_ENDINGS = "py|sh|js|jar|so|json|jsonl|ya?ml|toml|ini|cfg|conf|txt|csv|jinja2?|whl|log|lock"
_PATH = r"(\{\w+\})?[\w./+-]*"
_OWN_FOLDER = r"/[\w./+-]*/(commit|run)-[0-9a-f]{12,20}|/tmp/perfci\w{8}"
_TERM = r"([A-Za-z]{1,30}\d{0,4}|e\dm\d|w\da\d{1,2}|\d{1,4})"
_ANYWHERE = re.compile(
    "|".join(
        [
            _NUMBER,
            _PLAIN_WORDS,
            rf"({_HOST})(:(\d{{1,5}}|\{{[\w.]+\}}))?",
            rf"{_PATH}\.({_FILE_ENDINGS})",
            # The checkout and a launch's folder, as placeholders and as perfci fills them in.
            rf"(\{{checkout\}}|\{{temp\}}|{_OWN_FOLDER})(/{_PATH})?",
            r"\.\.?|\$\{?\w+\}?",
        ]
    ),
    re.I,
)
# Each pair has the endings of settings' names, and the values that are harmless for them.
_BY_NAME = [
    (
        r"dtype|quantization|backend|policy|level|mode|format|method|parser|cls|class|type|role|"
        r"strategy|device|executor|connector|runner|task|order|ifname|algorithm|effort|^m|^make",
        rf"{_TERM}([-_.:]{_TERM})*",
    ),
    (r"model|model.(id|name|path)|tokenizer|revision|^serve", r"[\w./+-]+"),
    (
        r"^(\w*python|ld_library_|)path|dir|folder|home|root|base|logs|config|file|^cd",
        r"[/.][\w./+-]*",
    ),
]
_BY_NAME_COMPILED = [
    (re.compile(rf"(?:^|[-_.])(?:{names})$", re.I), re.compile(values))
    for names, values in _BY_NAME
]

_FLAG = re.compile(r"(--[a-z][a-z0-9_.-]{0,63}|-[a-z][a-z_.-]{0,31}|-[A-Z]{1,2}\d?|--)(=.*)?", re.S)
_ASSIGNMENT = re.compile(r"((?:[A-Z][A-Z0-9_]*|[a-z][a-z_.]*)=)([^=].*)", re.S)
_MAX_ASSIGNMENTS = 20
# JSON in a flag or a variable may be keyed by secrets, as a table of API keys and their users is.
_FIELD_NAME = re.compile(r"[a-z_.]{0,64}(\d{1,3}[a-z_.]{1,32}){0,2}\d{0,3}|\D{0,64}|\d{1,12}")
_OPERATOR = re.compile(r"&&|\|\||[;|&]")
_REDIRECTION = re.compile(r"\d?>>?(&\d|/dev/null)?|<")
_SHELL_WORD = re.compile(r"""(?:[^ \t\r\n'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")++""", re.S)
_SHELLS = ("sh", "bash", "dash")

_URL = re.compile(r"([a-z][a-z0-9+]{1,15}://)(?:([^/\s]*)@)?([^/?#\s]*)(\S*)")
_PUBLIC_HOSTS = re.compile(
    r"github\.com|gitlab\.com|huggingface\.co|pypi\.org|download\.pytorch\.org|wheels\.vllm\.ai"
)
_ROUTE_WORD = re.compile(
    r"v\d|api|openai|chat|completions|responses|messages|generate|models|health[a-z_]{0,9}|"
    r"(is_)?ready|ping|status|metrics|simple|\{[\w.]+\}|\*\*\*\d*|"
)
_REQUIREMENT = re.compile(r"[\w.{}/+-]*(\[[\w, -]+\])?( *[<>=!~]=? *[\w.*+!{}-]++,?)*( *;[^@]*)?")
# The keys of a suite's tables whose text is free. All others hold names, numbers and switches.
_SHELL_LINES = ("command", "args", "engine_args", "build", "stop")
_REQUIREMENT_LISTS = ("install", "constraints", "overrides", "build_requires")
_TABLES_OF_VALUES = ("env", "headers", "body")
_ROUTES = ("path", "ready")
_PLACES = ("repo", "model", "dataset")


def shown_table(table: dict[str, Any], hide: Hide) -> dict[str, Any]:
    """Return a target, a scenario or a workload, as `model_dump` gives it, fit to be shown."""
    return {key: value and _shown_key(key, value, hide) for key, value in table.items()}


def _shown_key(key: str, value: Any, hide: Hide) -> Any:
    if key in _TABLES_OF_VALUES:
        return shown_value("", value, hide)
    if isinstance(value, dict):
        return shown_table(value, hide)
    if isinstance(value, list | tuple):
        return type(value)(_shown_key(key, each, hide) for each in value)
    if key in _SHELL_LINES:
        return _shown_line(value, hide, has_program=not key.endswith("args"))
    if key in _REQUIREMENT_LISTS:
        return _shown_requirement(value, hide)
    if key in _ROUTES:
        return _shown_route(value, hide)
    return _shown_source(value, hide) if key in _PLACES else value


def shown_value(name: str, value: Any, hide: Hide) -> Any:
    """Return what a variable, a flag or a field of this name holds, fit to be shown."""
    is_secret = _names_a_secret(name)
    if isinstance(value, dict):
        return {
            key: shown_value(name if is_secret else key, each, hide) for key, each in value.items()
        }
    if isinstance(value, list):
        return [shown_value(name, each, hide) for each in value]
    text = str(value)
    if _SWITCH.fullmatch(text) or (not is_secret and _is_harmless(name, value)):
        return value
    if is_secret:
        return hide(text)
    if url := _URL.fullmatch(text):
        host = url[3] if _ANYWHERE.fullmatch(url[3]) or _PUBLIC_HOSTS.fullmatch(url[3]) else None
        return _url_start(url, hide) + (host or hide(url[3])) + _shown_route(url[4], hide)

    def with_shown_keys(table: dict[str, Any]) -> dict[str, Any]:
        return {key if _FIELD_NAME.fullmatch(key) else hide(key): v for key, v in table.items()}

    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(text), dict | list):
            shown = shown_value(name, json.loads(text, object_hook=with_shown_keys), hide)
            return text if shown == parsed else json.dumps(shown)
    if text.count("=") <= _MAX_ASSIGNMENTS and (assignment := _ASSIGNMENT.fullmatch(text)):
        return assignment[1] + shown_value(assignment[1][:-1], assignment[2], hide)
    return hide(text)


def shown_words(words: Sequence[str], hide: Hide, *, has_program: bool = True) -> list[str]:
    """Return a command's words, fit to be shown."""
    shown, name, program = [], "", None if has_program else ""
    for word in words:
        if _OPERATOR.fullmatch(word) or word in ("exec", "env"):
            shown.append(word)
            name, program = "", None
        elif flag := _FLAG.fullmatch(word):
            name = flag[1].lstrip("-")
            shown.append(f"{flag[1]}={shown_value(name, flag[2][1:], hide)}" if flag[2] else word)
        elif program is None and re.fullmatch(_PATH, word):
            name = program = word.rpartition("/")[2]
            shown.append(word)
        elif program in _SHELLS and name.endswith("c"):
            shown.append(_shown_line(word, hide, has_program=True))
        else:
            shown.append(word if _REDIRECTION.fullmatch(word) else shown_value(name, word, hide))
            # A secret flag may take several values. After any other flag, the next word may be an
            # argument.
            if not _names_a_secret(name):
                name = "make" if program == "make" else word if word == "serve" else ""
    return shown


def _names_a_secret(name: str) -> bool:
    return is_secret_name(name) or bool(_CODE_NAME.search(name))


def _is_harmless(name: str, value: object) -> bool:
    if isinstance(value, float) or len(str(value)) <= _MAX_TRIVIAL_CHARS:
        return True
    patterns = [_ANYWHERE, *(values for names, values in _BY_NAME_COMPILED if names.search(name))]

    def fits(text: str) -> bool:
        return len(text) < 1000 and any(pattern.fullmatch(text) for pattern in patterns)

    return fits(str(value)) or all(map(fits, re.split("[,:]", str(value))))


def _shown_line(line: str, hide: Hide, *, has_program: bool) -> str:
    """Mask a shell line, and keep the original quoting of each word that is not masked."""
    try:
        words = shlex.split(line)
    except ValueError:
        return hide(line)
    pairs = zip(words, shown_words(words, hide, has_program=has_program), strict=True)

    def rewritten(written: re.Match[str]) -> str:
        word, shown = next(pairs, ("", MASK))
        return written[0] if shown == word else shlex.quote(shown)

    return _SHELL_WORD.sub(rewritten, line)


def _shown_requirement(line: str, hide: Hide) -> str:
    """Return a line that names a package, a file or one of pip's options, fit to be shown."""
    if _REQUIREMENT.fullmatch(line):
        return line

    def shown(word: re.Match[str]) -> str:
        before, scheme, after = word[0].partition("://")
        if not scheme:
            return word[0] if word[0] == "@" or _REQUIREMENT.fullmatch(word[0]) else hide(word[0])
        start = max(before.rfind("="), before.rfind("@")) + 1
        return before[:start] + _shown_source(before[start:] + scheme + after, hide)

    return re.sub(r"\S+", shown, line)


def _shown_source(place: str, hide: Hide) -> str:
    """Return where code, a model or data comes from. A private index may have a key in its path."""
    if not (url := _URL.fullmatch(place)):
        return place
    path, mark, query = url[4].partition("?")
    is_plain = _PUBLIC_HOSTS.fullmatch(url[3]) or url[1] == "file://" or ".git" in path
    shown = (path if is_plain else _shown_route(path, hide)) + _shown_route(mark + query, hide)
    return _url_start(url, hide) + url[3] + shown


def _url_start(url: re.Match[str], hide: Hide) -> str:
    return url[1] + (f"{hide(url[2])}@" if url[2] else "")


def _shown_route(route: str, hide: Hide) -> str:
    path, mark, query = route.partition("?")
    steps = (step if _ROUTE_WORD.fullmatch(step) else hide(step) for step in path.split("/"))
    fields = (str(shown_value("", field, hide)) for field in query.split("&"))
    return "/".join(steps) + mark + "&".join(fields)
