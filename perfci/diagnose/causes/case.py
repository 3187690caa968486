"""The evidence that the rules may read, and the phrases that they share."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from perfci.diagnose.engines.facts import EngineFacts
from perfci.diagnose.evidence import Evidence
from perfci.diagnose.frames import Frame
from perfci.diagnose.stacks.findings import ProfilePair, StackFinding
from perfci.wire.diagnosis import Cause, ProfiledSide, TimePart, ValueDifference


@dataclass(frozen=True)
class Case:
    base: Evidence
    head: Evidence
    sides: tuple[ProfiledSide, ProfiledSide]
    facts: tuple[EngineFacts, EngineFacts]
    time_parts: Sequence[TimePart]
    # This is None unless both sides have a profile.
    profiles: ProfilePair | None
    # This tells whether the culprit's diff changed a function.
    touched: Callable[[Frame], bool]
    # Only findings that are clear of noise are kept, ordered by falling weight.
    findings: Sequence[StackFinding]
    settings: Sequence[ValueDifference]
    packages: Sequence[ValueDifference]
    # A reference and a subject differ in flags, packages and RPC by design.
    different_programs: bool
    # Whether a verdict found head slower.
    slower: bool

    def setting(self, name: str) -> ValueDifference | None:
        return next((setting for setting in self.settings if setting.name == name), None)

    def settings_like(self, patterns: Iterable[str]) -> list[ValueDifference]:
        pattern = "|".join(patterns)
        return [setting for setting in self.settings if re.search(pattern, setting.name)]

    def switched(self, tables: Iterable[Mapping[str, str]]) -> ValueDifference | None:
        """Return the first setting that has its listed value in head but not in base."""
        for table in tables:
            for name, value in table.items():
                setting = self.setting(name)
                if setting and value in (setting.head or "") and value not in (setting.base or ""):
                    return setting
        return None

    def contrast(self, what: str, base: object, head: object) -> str:
        return f"{what}: {base} in {self.sides[0].name}, {head} in {self.sides[1].name}."

    def changed(self, value: ValueDifference) -> str:
        return self.contrast(value.name, value.base or "not set", value.head or "not set")


class Suspect(NamedTuple):
    """A cause in one function, with what ranking needs to know of it."""

    cause: Cause
    # This is the added time, as a share of its thread's time.
    share: float
    in_step: bool
