"""All that the rules may look at, and the words that they share."""

from collections.abc import Sequence
from dataclasses import dataclass

from perfci.diagnose.evidence import Evidence
from perfci.diagnose.stacks.findings import Comparison, Finding
from perfci.wire.diagnosis import Side, ValueDifference


@dataclass(frozen=True)
class Case:
    base: Evidence
    head: Evidence
    sides: tuple[Side, Side]
    # None unless both sides have a profile.
    profiles: Comparison | None
    # The clear ones, weightiest first.
    findings: Sequence[Finding]
    settings: Sequence[ValueDifference]
    packages: Sequence[ValueDifference]
    # A reference and a subject differ in flags, packages and plumbing by design.
    different_programs: bool

    def setting(self, name: str) -> ValueDifference | None:
        return next((setting for setting in self.settings if setting.name == name), None)

    def contrast(self, what: str, base: object, head: object) -> str:
        return f"{what}: {base} in {self.sides[0].name}, {head} in {self.sides[1].name}."

    def changed(self, value: ValueDifference) -> str:
        return self.contrast(value.name, value.base or "not set", value.head or "not set")
