"""From a commit's requirements to a lock: one pinned line for each package."""

import platform
import re
import shutil
from collections.abc import Mapping, Sequence

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from perfci.suite.placeholders import fill_text
from workers.environments.locks import LocalLocks, LockStore
from workers.environments.requirements import Requirements, not_published, package_name, says_absent
from workers.environments.uv import Uv, cutoff_options
from workers.environments.wheels import Wheel
from workers.failures import StageFailed
from workers.workspace.cache import key_of

_INDEX_ANNOTATION = re.compile(r"\n\s+# from (.*)")

_NAME_AND_EXTRAS = re.compile(r"^([\w.-]+)(\[.*?\])", re.MULTILINE)


class Resolver:
    def __init__(
        self, uv: Uv, requirements: Requirements, wheels: Sequence[Wheel], locks: LockStore
    ) -> None:
        self._uv, self._requirements, self._wheels = uv, requirements, wheels
        self._locks = locks
        target, source = uv.target, uv.source
        version = target.python or platform.python_version_tuple()[:2]
        repo = source.mirror.repo if source.mirror else source.folder
        family = [repo, version, platform.machine(), target.install, target.exclude_newer]
        values = {"commit": source.commit, "checkout": source.tree}
        index_env = [fill_text(text, values) for text in uv.index_env.values()]
        # An empty value is left out of the key, so that stored locks keep their keys.
        self._family = key_of(*family, *([uv.index_env] if index_env else []))
        self._key = key_of(
            self._family,
            [(wheel.name, wheel.extras, wheel.requires) for wheel in wheels],
            *(requirements.lines, requirements.constraints, requirements.overrides, *index_env),
        )
        places = (*requirements.lines, *index_env)
        self._commit_places = [each for each in places if source.commit and source.commit in each]

    def lock(self, pins: Mapping[str, str]) -> list[str]:
        return self._with_pins(self._commits_lock(), pins).splitlines()

    def _commits_lock(self) -> str:
        if (stored := self._locks.get(self._key)) is not None:
            return stored
        # Use the lock that `perfci prepare` made on this host, unless the service has other pins.
        lock, earlier = LocalLocks().get(self._key), self._locks.latest(self._family)
        if lock is None or earlier not in (None, lock):
            lock = self._resolve(self._requirements, earlier or "", cutoff_options(self._uv.target))
        return self._stored(self._key, self._family, lock)

    def _with_pins(self, lock: str, pins: Mapping[str, str]) -> str:
        """Return the lock with these versions pinned. Other packages change only if they must."""
        names = [package_name(line) for line in lock.splitlines() if not line.startswith("-")]
        lines = self._pin_lines(pins, names)
        if not lines:
            return lock
        key = key_of(self._key, lock, lines)
        if (stored := self._locks.get(key)) is not None:
            return stored
        # An override drops the extras that others ask of its package, so it repeats them.
        asked = self._compile(self._requirements, lock, ["--no-strip-extras"])
        extras = dict(_NAME_AND_EXTRAS.findall(asked))
        lines = [line.replace("==", extras.get(package_name(line), "") + "==") for line in lines]
        pinned = self._resolve(self._requirements.with_overrides(lines), lock, cutoff=[])
        # Store it in a family of its own, or later commits would inherit these versions.
        return self._stored(key, key, pinned)

    def _pin_lines(self, pins: Mapping[str, str], installed: Sequence[str]) -> list[str]:
        lines = []
        for written, version in sorted(pins.items()):
            name = canonicalize_name(written)
            if any(wheel.name == name for wheel in self._wheels):
                raise StageFailed("install", f"{name} is built from source, so it cannot be pinned")
            try:
                lines += [f"{name}=={Version(version)}"] if name in installed else []
            except InvalidVersion:
                raise StageFailed("install", f'"{version}" is not a version of {name}') from None
        return lines

    def _stored(self, key: str, family: str, lock: str) -> str:
        return self._locks.put(key, family, lock) if self._uv.workspace.trusted else lock

    def _resolve(self, requirements: Requirements, earlier_lock: str, cutoff: list[str]) -> str:
        commit = self._uv.source.commit
        try:
            resolved = self._compile(requirements, earlier_lock, cutoff)
        except StageFailed as error:
            if self._commit_places and says_absent(error.failure.log_tail):
                missing = not_published(commit, self._commit_places[0]).failure
                error.amend(reason=missing.reason, cause="not-published")
            raise
        # Mark the pins that came from this commit's own index, and drop the other annotations.
        resolved = _INDEX_ANNOTATION.sub(
            lambda found: f"  # of {commit}" if commit in found[1] else "", resolved
        )
        pins = [line for line in resolved.splitlines() if line and not line.startswith("#")]
        if self._commit_places and not any(commit in line for line in pins):
            # uv went on to another index, whose release is not this commit.
            raise not_published(commit, self._commit_places[0])
        return "\n".join([*requirements.options, *pins]) + "\n"

    def _compile(self, requirements: Requirements, earlier_lock: str, options: list[str]) -> str:
        folder = self._uv.workspace.new_folder()
        own = [f"{wheel.name}{wheel.extras} @ {wheel.path.as_uri()}" for wheel in self._wheels]
        # uv keeps the pins that it finds in its output, so only what must change does.
        lock = folder / "lock.txt"
        lock.write_text("\n".join(filter(_is_release, earlier_lock.splitlines())) + "\n")
        self._uv.run(
            "resolving the requirements",
            *("pip", "compile", "--quiet", "--no-header", "--no-annotate"),
            *requirements.write_to(folder, own),
            *("--python", self._uv.python, "--output-file", lock),
            *options,
            *(f"--no-emit-package={wheel.name}" for wheel in self._wheels),
            *(["--emit-index-annotation"] if self._commit_places else []),
        )
        resolved = lock.read_text()
        shutil.rmtree(folder)
        return resolved


def _is_release(line: str) -> bool:
    """Whether a lock's line is neither an option nor a wheel of one particular commit."""
    return not line.startswith("-") and "  # of " not in line
