"""Keep secrets out of what is stored or shown. They are known by the names that they are given."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote

from perfci.system.git import without_credentials
from perfci.wire.results import Command, Plan

MASK = "***"
# Masking "1" or "EMPTY" wherever it occurs would only garble a log.
MIN_SECRET_CHARS = 6

_SECRET_NAME = re.compile(
    r"(^|[-_.])(token|(api)?key|pat|pass|authorization)$|passw(or)?d|secret|credential", re.I
)
# A name and what follows it within a word, as in a URL's query, JSON, a header or `sh -c`.
_NAMED = re.compile(
    r"""(?<![\w./-])(?=(?:(?P<flag>--[\w-]++) ++(?!-)|(?P<name>[\w.-]++)["']?(?:=|: *+)))"""
)
_VALUE = re.compile(r"""[\w.-]++["']?[=: ] *+["']?(?:Bearer |Basic )?([^\s"'&,;}]+)""")
_URL_CREDENTIALS = re.compile(r"://([^/\s]+)@")


def is_secret_name(name: str) -> bool:
    """Of a variable or a flag: HF_TOKEN and --api-key are, --max-tokens is not."""
    return bool(_SECRET_NAME.search(name))


class Secrets:
    """The values seen so far under a secret's name, to be masked wherever else they turn up."""

    def __init__(self) -> None:
        self._values: set[str] = set()

    def learn(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        for name, value in [*_arguments(argv), *env.items()]:
            self._keep([value] if is_secret_name(name) else _within(value))

    def learn_plan(self, plan: Plan) -> None:
        """One target's log may quote another's settings, and a remote host's the driver's."""
        self.learn([plan.repo or "", *shlex.split(plan.scenario.engine_args)], {})
        for target in plan.targets.values():
            self.learn([target.repo or "", *target.install, *target.constraints], target.env)
            for line in (target.command, target.args, target.build, target.stop):
                self.learn(shlex.split(line or ""), {})

    def masked(self, text: str) -> str:
        # The longest first, since one may hold another.
        for value in sorted(self._values, key=len, reverse=True):
            text = text.replace(value, MASK)
        return without_credentials(text)

    def masked_bytes(self, data: bytes) -> bytes:
        return self.masked(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def masked_command(self, command: Command) -> Command:
        def shown(name: str, value: str) -> str:
            return MASK if is_secret_name(name) else self.masked(value)

        self.learn(command.argv, command.env)
        argv = tuple(
            word.removesuffix(value) + shown(name, value)
            for word, (name, value) in zip(command.argv, _arguments(command.argv), strict=True)
        )
        env = {name: shown(name, value) for name, value in command.env.items()}
        return command.model_copy(update={"argv": argv, "env": env})

    def _keep(self, values: Iterable[str]) -> None:
        lines = (line.strip() for value in values for line in value.splitlines())
        self._values.update(line for line in lines if len(line) >= MIN_SECRET_CHARS)


def _arguments(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each word's value, with the name that it or the flag before it gives to that."""
    for before, word in zip(("", *argv), argv, strict=False):
        if re.fullmatch(r"-[\w.-]+", before) and is_secret_name(before) and word[:2] != "--":
            yield before, word
        elif named := re.fullmatch(r"(-[\w.-]+|\w+(?==\S*$))=(.*)", word, re.DOTALL):
            yield named[1], named[2]
        else:
            yield "", word


def _within(text: str) -> Iterator[str]:
    for credentials in _URL_CREDENTIALS.findall(text):
        # A token may stand alone, in the user's place.
        password = credentials.partition(":")[2] or credentials
        yield from (password, unquote(password))
    for named in _NAMED.finditer(text):
        is_secret = is_secret_name(named["flag"] or named["name"])
        if is_secret and (value := _VALUE.match(text, named.start())):
            yield value[1]
