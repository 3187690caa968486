"""Keep secrets out of what is stored or shown. harmless.py says what may be shown."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import unquote

from perfci.suite.model import Scenario, Target
from perfci.suite.placeholders import PLACEHOLDER
from perfci.suite.secret_names import MASK, is_secret_name
from perfci.suite.standard import standard_tables
from perfci.suite.table import Table
from perfci.system.git import without_credentials
from perfci.wire.harmless import Hide, shown_table, shown_value, shown_words
from perfci.wire.results import Command, Plan

# Masking "1" or "EMPTY" wherever it occurs would only garble a log.
MIN_SECRET_CHARS = 6
# The host's URLs apply to every suite, and their shorter parts are words such as "python".
MIN_KEY_IN_URL_CHARS = 12

# A name and what follows it within a word, as in a URL's query, JSON, a header or `sh -c`.
_NAMED = re.compile(
    r"""(?<![\w./-])(?=(?:(?P<flag>--[\w-]++) ++(?!-)|(?P<name>[\w.-]++)["']?(?:=|: *+)))"""
)
_VALUE = re.compile(r"""[\w.-]++["']?[=: ] *+["']?(?:Bearer |Basic )?([^\s"'&,;}]+)""")
_URL_CREDENTIALS = re.compile(r"://([^/\s]+)@")
_SEPARATORS = re.compile(r"""[\s,;:=&'"()]+""")

_Table = TypeVar("_Table", bound=Table)


def masked_plan(plan: Plan, hide: Hide = lambda _: MASK) -> Plan:
    """Return a plan to show to those who may not read its suite."""

    def masked(table: _Table) -> _Table:
        own = table.model_dump(exclude={"workload", "processes"})
        shown = shown_table(own, hide)
        changes = {key: shown[key] for key in own if shown[key] != own[key]}
        # A masked value need not pass the suite's checks, so nested tables are copied likewise.
        if isinstance(table, Scenario):
            workload = masked(table.workload.model_copy(update={"body": own_body(table)}))
            body = table.workload.body | workload.body
            changes["workload"] = workload.model_copy(update={"body": body})
        if isinstance(table, Target):
            changes["processes"] = tuple(map(masked, table.processes))
        return table.model_copy(update=changes)

    targets = {name: masked(target) for name, target in plan.targets.items()}
    repo = shown_table({"repo": plan.repo}, hide)
    return plan.model_copy(update={"scenario": masked(plan.scenario), "targets": targets, **repo})


def own_body(scenario: Scenario) -> dict[str, Any]:
    """Return the request's fields that the suite wrote, without a standard workload's."""
    standard = standard_tables().get(scenario.standard_workload or "", {})
    added = {*standard.get("body", ()), *standard.get("without_chat", {}).get("body", ())}
    return {key: value for key, value in scenario.workload.body.items() if key not in added}


def shown_command(command: Command) -> Command:
    """Return a command to show to those who may not read its suite."""
    argv = shown_words(command.argv, lambda _: MASK)
    env = shown_value("", command.env, lambda _: MASK)
    return command.model_copy(update={"argv": tuple(argv), "env": env})


class Secrets:
    """The values to mask in free text: a suite's that are not harmless, and the host's secrets."""

    def __init__(self) -> None:
        # These values were given under a name that marks a secret.
        self._values: set[str] = set()
        # These are the suite's other values that may be secret. Each has a number, so that a
        # diagnosis can tell that it changed.
        self._numbers: dict[str, int] = {}

    def learn(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        for name, value in [*_arguments(argv), *env.items()]:
            self._keep([value] if is_secret_name(name) else _within(value))

    def learn_host(self, variables: Mapping[str, str]) -> None:
        """A private index may have a key in its path, which an installer's errors quote."""

        def keep_if_long(part: str) -> str:
            self._keep([part] if len(part) >= MIN_KEY_IN_URL_CHARS else [])
            return MASK

        self.learn((), variables)
        urls = [word for value in variables.values() for word in value.split() if "://" in word]
        shown_table({"install": urls}, keep_if_long)

    def learn_plan(self, plan: Plan) -> None:
        """One target's log may quote another's settings, and a remote host's the driver's."""
        self.learn([plan.repo or "", *shlex.split(plan.scenario.engine_args)], {})
        self.learn_headers(plan.scenario.workload.secret_headers.values())
        for target in plan.targets.values():
            self.learn([target.repo or "", *target.install, *target.constraints], target.env)
            for line in (target.command, target.args, target.build, target.stop):
                self.learn(shlex.split(line or ""), {})
        masked_plan(plan, self._keep_unknown)

    def learn_headers(self, values: Iterable[str]) -> None:
        """A server may quote a header whole, or only what follows "Bearer" or a cookie's name."""
        for value in values:
            self._keep([value, value.partition(" ")[2], *re.findall(r"=([^;]+)", value)])

    def masked(self, text: str) -> str:
        return self._without_unknown(self.without_named(text), numbered=False)

    def without_named(self, text: str) -> str:
        """Mask only what had a secret's name. That is enough for those who may read the suite."""
        # Mask the longest first, since one value may contain another.
        for value in sorted(self._values, key=len, reverse=True):
            text = text.replace(value, MASK)
        return without_credentials(text)

    def masked_bytes(self, data: bytes) -> bytes:
        return self.masked(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def masked_setting(self, name: str, value: str) -> str:
        """Mask the value of a flag or a variable. Different values get different masks."""
        if is_secret_name(name):
            return MASK
        if value in self._numbers:
            return f"{MASK}{self._numbers[value]}"
        return self._without_unknown(self.without_named(value), numbered=True)

    def masked_command(self, command: Command) -> Command:
        self.learn(command.argv, command.env)
        argv = tuple(
            word.removesuffix(value) + self.masked_setting(name, value)
            for word, (name, value) in zip(command.argv, _arguments(command.argv), strict=True)
        )
        env = {name: self.masked_setting(name, value) for name, value in command.env.items()}
        return command.model_copy(update={"argv": argv, "env": env})

    def _without_unknown(self, text: str, *, numbered: bool) -> str:
        for value in sorted(self._numbers, key=len, reverse=True):
            if len(value) >= MIN_SECRET_CHARS and value in text:
                # A plain word is not masked inside a longer one.
                pattern = (
                    rf"{value}(?![a-z])(?<![a-z]{value})" if value.isalpha() else re.escape(value)
                )
                text = re.sub(pattern, f"{MASK}{self._numbers[value] if numbered else ''}", text)
        return text

    def _keep_unknown(self, value: str) -> str:
        """A server may print one item of a list, or a value as it is after decoding."""
        for literal in PLACEHOLDER.sub("\n", value).splitlines():
            # The path of a file on this host is no secret.
            if all(part.startswith("/") and os.path.exists(part) for part in literal.split(":")):  # noqa: PTH110
                continue
            parts = [*_SEPARATORS.split(literal), literal.rpartition("/")[2]]
            items = (each for each in parts if len(each) >= MIN_SECRET_CHARS)
            is_prose = literal.count(" ") > 2
            pieces = [
                literal.strip(),
                *(each for each in items if not (is_prose and each.isalpha())),
            ]
            for piece in filter(None, [*pieces, *map(unquote, pieces)]):
                if piece == value or shown_value("", piece, lambda _: MASK) != piece:
                    self._numbers.setdefault(piece, len(self._numbers) + 1)
        return MASK

    def _keep(self, values: Iterable[str]) -> None:
        lines = (line.strip() for value in values for line in value.splitlines())
        self._values.update(line for line in lines if len(line) >= MIN_SECRET_CHARS)


def _arguments(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield a name and a value for each word. The name is from `name=`, or the flag before."""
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
