"""Keep secrets out of what is stored or shown. They are known by the names that they are given."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote

from perfci.suite.secret_names import MASK, is_secret_name
from perfci.system.git import without_credentials
from perfci.wire.results import Command, Plan

# Masking "1" or "EMPTY" wherever it occurs would only garble a log.
MIN_SECRET_CHARS = 6

# A name and what follows it within a word, as in a URL's query, JSON, a header or `sh -c`.
_NAMED = re.compile(
    r"""(?<![\w./-])(?=(?:(?P<flag>--[\w-]++) ++(?!-)|(?P<name>[\w.-]++)["']?(?:=|: *+)))"""
)
_VALUE = re.compile(r"""[\w.-]++["']?[=: ] *+["']?(?:Bearer |Basic )?([^\s"'&,;}]+)""")
_URL_CREDENTIALS = re.compile(r"://([^/\s]+)@")


def masked_plan(plan: Plan) -> Plan:
    """A plan to show. Only a worker needs the values of its secret headers."""
    scenario = plan.scenario.model_copy(update={"workload": plan.scenario.workload.masked()})
    return plan.model_copy(update={"scenario": scenario})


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
        self.learn_headers(plan.scenario.workload.secret_headers.values())
        for target in plan.targets.values():
            self.learn([target.repo or "", *target.install, *target.constraints], target.env)
            for line in (target.command, target.args, target.build, target.stop):
                self.learn(shlex.split(line or ""), {})

    def learn_headers(self, values: Iterable[str]) -> None:
        """A server may quote a header whole, or only what follows "Bearer" or a cookie's name."""
        for value in values:
            self._keep([value, value.partition(" ")[2], *re.findall(r"=([^;]+)", value)])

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
