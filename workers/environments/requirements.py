"""Sort a target's `install` into what the checkout builds and what an index serves."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from perfci.errors import BadInput
from perfci.suite.driven import MAX_REQUIREMENTS_BYTES
from perfci.suite.model import Target
from perfci.suite.placeholders import fill_text
from perfci.system.git import without_credentials
from perfci.system.text_files import read_text
from workers.failures import StageFailed

MAX_INCLUDES = 100

_INCLUDE = re.compile(r"(?P<flag>-[rc]|--requirement|--constraint)[\s=]*(?P<file>\S.*)")
_LOCAL = re.compile(r"(?:(?:-e|--editable)[\s=]*)?(?P<path>[^\[\]@]+?)(?P<extras>\[.*\])?")
_NAMED = re.compile(r"[\w.-]+\s*(?P<extras>\[.*\])?\s*@\s*(?P<path>[^;]+)")
_FILE_SCHEME = re.compile(r"\bfile:(//(?=/))?")
_AFTER_A_NAME = re.compile(r"[^\w.-].*", re.DOTALL)
_COMMENT = re.compile(r"(^|\s)#.*")


# Object stores answer 403 for a key that they lack.
_ABSENT = re.compile(
    r"client error \(40[34]|No such file|not found in the (package registry|provided package)"
    r"|Distribution not found|relative URL without a base|there (is|are) no versions? of"
)


@dataclass(frozen=True)
class LocalPackage:
    path: Path
    extras: str

    def is_in(self, checkout: Path) -> bool:
        return Path(os.path.normpath(self.path)).is_relative_to(os.path.normpath(checkout))


@dataclass(frozen=True)
class Requirements:
    local: tuple[LocalPackage, ...]
    # Requirement lines, and option lines such as --extra-index-url.
    lines: tuple[str, ...]
    constraints: tuple[str, ...]
    overrides: tuple[str, ...]
    for_building: tuple[str, ...]

    @property
    def options(self) -> list[str]:
        return [line for line in self.lines if line.startswith("-")]

    def with_overrides(self, lines: Sequence[str]) -> "Requirements":
        """Add overrides that replace every other constraint and override on their packages."""
        names = set(map(package_name, lines))
        constraints, overrides = (
            tuple(line for line in group if package_name(line) not in names)
            for group in (self.constraints, self.overrides)
        )
        return replace(self, constraints=constraints, overrides=(*overrides, *lines))

    def write_to(self, folder: Path, more_lines: Sequence[str] = ()) -> list[str]:
        """Write the input files of `uv pip compile`, and return the arguments that name them."""
        wanted, constraints, overrides = (
            folder / f"{name}.txt" for name in ("wanted", "constraints", "overrides")
        )
        wanted.write_text("\n".join([*self.lines, *more_lines]) + "\n")
        constraints.write_text("\n".join(self.constraints) + "\n")
        overrides.write_text("\n".join(self.overrides) + "\n")
        return [str(wanted), "--constraints", str(constraints), "--overrides", str(overrides)]


def package_name(line: str) -> str:
    """Return the canonical name that a requirement starts with."""
    return canonicalize_name(_AFTER_A_NAME.sub("", line))


def requirements_of(
    target: Target, checkout: Path, *, confined: bool, commit: str = "", root: Path | None = None
) -> Requirements:
    """Files are read here, so that a lock's key changes when their contents do.

    `root` is the top of the repository, where `checkout` is only one of its folders.
    """
    reader = _Reader(root or checkout, confined)
    install = (fill_text(line, {"commit": commit}) for line in target.install)
    wanted = list(reader.lines(install, checkout))
    local = {
        line: package for line in wanted if (package := _local_package(line, checkout, commit))
    }
    constraints = list(reader.lines(target.constraints, checkout))
    return Requirements(
        local=tuple(local.values()),
        lines=tuple(line for line in wanted if line not in local),
        overrides=tuple(reader.lines(target.overrides, checkout)),
        constraints=(*constraints, *reader.constraints),
        for_building=tuple(reader.lines(target.build_requires, checkout)),
    )


class _Reader:
    def __init__(self, checkout: Path, confined: bool) -> None:
        self._checkout, self._confined = checkout.resolve(), confined
        self._files_read = 0
        self.constraints: list[str] = []

    def lines(self, written: Iterable[str], folder: Path) -> Iterator[str]:
        for line in filter(None, (_COMMENT.sub("", each).strip() for each in written)):
            include = _INCLUDE.fullmatch(line)
            if include and "://" not in line:
                lines = self._file(folder / include["file"])
                if include["flag"] in ("-c", "--constraint"):
                    self.constraints += list(lines)
                else:
                    yield from lines
            elif line.endswith((".txt", ".in")) and "://" not in line:
                yield from self._file(folder / line)
            else:
                yield line

    def _file(self, path: Path) -> Iterator[str]:
        self._files_read += 1
        if self._files_read > MAX_INCLUDES:
            raise BadInput(f"{path.name}: over {MAX_INCLUDES} requirement files include each other")
        if self._confined and not Path(os.path.realpath(path)).is_relative_to(self._checkout):
            raise BadInput(f"{path.name}: sandboxed code may include only files of its checkout")
        text = read_text(path, MAX_REQUIREMENTS_BYTES).replace("\\\n", " ")
        return self.lines(text.splitlines(), path.parent)


def _local_package(line: str, checkout: Path, commit: str) -> LocalPackage | None:
    if _FILE_SCHEME.search(line):
        line = unquote(_FILE_SCHEME.sub("", line))
    match = _LOCAL.fullmatch(line) or _NAMED.fullmatch(line)
    if not match or re.search(r"^-|[:$#]", match["path"]):
        return None
    written = match["path"].strip()
    if not (written.startswith(".") or "/" in written or written.endswith(".whl")):
        return None
    if not os.path.exists(checkout / written):  # noqa: PTH110 (pathlib raises on a long name)
        if commit and commit in written:
            raise not_published(commit, written)
        raise BadInput(f'"install" names {written}, which this commit does not have')
    return LocalPackage(checkout / written, match["extras"] or "")


def not_published(commit: str, place: str) -> StageFailed:
    reason = (
        f"no wheel of {commit[:7]} is published at {without_credentials(place)}. If none is on "
        'its way, correct "install" in the suite.'
    )
    return StageFailed("install", reason, cause="not-published")


def says_absent(uv_output: str) -> bool:
    """Whether uv found no wheel. A wheel that only lacks a dependency does not count."""
    said = " ".join(uv_output.split())
    return bool(_ABSENT.search(said)) and "depends on" not in said
