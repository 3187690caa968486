"""The releases that the simulated device drives, so that a pin is refused before its install.

The device has the last word, and goes by an engine's source. A fork's version may be anything, so
only plain releases are judged here.
"""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from perfci.errors import BadInput
from perfci.suite.model import Suite, Target
from perfci.system.text_files import read_text

# By package: the engine's name, its releases in words, and the same as specifiers.
DRIVEN = {
    "vllm": ("vLLM", "0.6.3, and 0.11 or later", (">=0.6.0,<0.6.4", ">=0.11")),
    "sglang": ("SGLang", "0.5.23 or later", (">=0.5.23",)),
}
MAX_REQUIREMENTS_BYTES = 4 * 2**20


def undriven_pins(suite: Suite) -> Iterator[str]:
    """Yield a refusal for each target of a simulated scenario whose pin rules the device out."""
    simulated = [each for each in suite.scenarios.values() if each.is_simulated]
    targets = {
        name: target for each in simulated for name, target in suite.targets_of(each).items()
    }
    clone = Path(suite.project.repo) if suite.project else None
    for name, target in targets.items():
        if not target.fronts and (refusal := refusal_of(_requirements(target, clone))):
            yield f"targets.{name}: {refusal}"


def refusal_of(requirements: Iterable[str]) -> str | None:
    """The first of these lines that names an engine's release decides for that engine."""
    wanted: dict[str, SpecifierSet] = {}
    for line in requirements:
        with suppress(InvalidRequirement):
            requirement = Requirement(line.partition(" #")[0].strip(" \\"))
            if requirement.specifier and not requirement.marker:
                wanted.setdefault(requirement.name.lower(), requirement.specifier)
    for package, (name, in_words, driven) in DRIVEN.items():
        if package in wanted and not any(_may_meet(wanted[package], each) for each in driven):
            pin = str(wanted[package]).removeprefix("==")
            return (
                f"the simulated device cannot drive {name} {pin}, only {in_words}. "
                'Pin one of those, or remove "device" from the scenario.'
            )
    return None


def _may_meet(wanted: SpecifierSet, driven: str) -> bool:
    """Two ranges that overlap hold one of their bounds, or a version just above one."""
    both = wanted & driven
    try:
        bounds = [Version(each.version.removesuffix(".*")) for each in both]
    except InvalidVersion:
        return True
    if any(bound.is_devrelease or bound.local for bound in bounds):
        return True
    above = [Version(f"{bound.base_version}.0.1") for bound in bounds]
    return any(both.contains(version, prereleases=True) for version in bounds + above)


def _requirements(target: Target, clone: Path | None) -> Iterator[str]:
    """Files of requirements are read where the project is a folder on this host."""
    for line in (*target.overrides, *target.install, *target.constraints):
        if not line.startswith(("-r ", "-c ")):
            yield line
        elif clone:
            with suppress(BadInput, OSError, ValueError, IndexError):
                path = clone / shlex.split(line)[1]
                if path.is_file():
                    yield from read_text(path, MAX_REQUIREMENTS_BYTES).splitlines()
