"""From a commit to its wheels, its lock, and the immutable layer that holds its dependencies."""

import os
import platform
import re
import shutil
import zipfile
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from perfci.suite.model import Target
from perfci.suite.placeholders import fill_text
from workers.environments.locks import LocalLocks, LockStore
from workers.environments.pythons import base_python
from workers.environments.requirements import LocalPackage, Requirements, requirements_of
from workers.environments.sources import Source
from workers.failures import StageFailed, during
from workers.workspace.cache import key_of
from workers.workspace.workspace import Workspace

_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_AFTER_A_NAME = re.compile(r"[^\w.-].*", re.DOTALL)
_NOT_SOURCE = re.compile(r"\..*|build|dist|__pycache__|.*\.egg-info")


@dataclass(frozen=True)
class Wheel:
    path: Path
    name: str
    extras: str
    requires: tuple[str, ...]
    # Equal for equal files, whichever commit they were built from.
    contents: str


@dataclass(frozen=True)
class Installation:
    python: Path
    layer: Path
    # Built from the checkout; they go into an overlay, never into the layer.
    wheels: tuple[Wheel, ...]
    # Those of the wheels that are not the target's own package.
    dependencies: tuple[Wheel, ...]


class Installer:
    def __init__(
        self, target: Target, source: Source, workspace: Workspace, locks: LockStore
    ) -> None:
        self._target, self._source, self._workspace, self._locks = target, source, workspace, locks
        self._env = {
            name: fill_text(text, {"commit": source.commit}) for name, text in target.env.items()
        }
        self._python = base_python(target.python)
        workspace.show(self._python.parents[1])

    def install(self) -> Installation:
        target, source = self._target, self._source

        def build_wheels(entry: Path) -> None:
            checkout = source.place_in(entry)
            for index, package in enumerate(self._requirements(checkout).local):
                if package.is_in(checkout):
                    self._build_wheel(package, entry / f"wheel-{index}", checkout)

        key = key_of(source.key, self._python, target.install, target.env)
        entry = self._workspace.entry(f"wheels-{key}", build_wheels)
        checkout = source.path_in(entry)
        requirements = self._requirements(checkout)
        wheels = tuple(
            _read_wheel(entry / f"wheel-{index}", package)
            if package.is_in(checkout)
            else self._wheel_from_elsewhere(package, checkout)
            for index, package in enumerate(requirements.local)
        )
        lock = self._lock(requirements, wheels, checkout)
        layer = self._workspace.layer(
            f"layer-{key_of(lock, self._python)}",
            lambda folder: self._build_layer(lock, folder, checkout),
        )
        dependencies = _dependencies(dict(zip(wheels, requirements.local, strict=True)), checkout)
        return Installation(self._python, layer, wheels, dependencies)

    def _wheel_from_elsewhere(self, package: LocalPackage, checkout: Path) -> Wheel:
        """No commit says what it holds, so it is built again whenever its files change."""
        key = key_of(package.path, _versions_of(package.path), self._python, self._env)
        entry = self._workspace.entry(
            f"wheels-{key}", lambda folder: self._build_wheel(package, folder / "wheel", checkout)
        )
        return _read_wheel(entry / "wheel", package)

    def _requirements(self, checkout: Path) -> Requirements:
        with during("install"):
            return requirements_of(self._target, checkout, confined=self._workspace.sandbox)

    def _uv(self, doing: str, *args: str | Path, checkout: Path) -> None:
        env = {
            name: fill_text(text, {"checkout": str(checkout)}) for name, text in self._env.items()
        }
        self._workspace.run("install", doing, [find_uv_bin(), *args], checkout, env)

    def _build_wheel(self, package: LocalPackage, folder: Path, checkout: Path) -> None:
        folder.mkdir()
        if package.path.suffix == ".whl":
            (folder / package.path.name).symlink_to(package.path)
            return
        options = ("--wheel", "--python", self._python, "--out-dir", folder)
        self._uv("building the package", "build", *options, package.path, checkout=checkout)

    def _lock(self, requirements: Requirements, wheels: tuple[Wheel, ...], checkout: Path) -> str:
        target, source = self._target, self._source
        version = target.python or platform.python_version_tuple()[:2]
        repo = source.mirror.repo if source.mirror else source.folder
        family = key_of(repo, version, platform.machine(), target.install, target.exclude_newer)
        key = key_of(
            family,
            [(wheel.name, wheel.extras, wheel.requires) for wheel in wheels],
            *(requirements.lines, requirements.constraints, requirements.overrides),
        )
        if (stored := self._locks.get(key)) is not None:
            return stored
        # What `perfci prepare` resolved on this host serves, unless the service has other pins.
        lock, earlier = LocalLocks().get(key), self._locks.latest(family)
        if lock is None or earlier not in (None, lock):
            lock = self._resolve(requirements, wheels, checkout, earlier)
        return self._locks.put(key, family, lock) if self._workspace.trusted else lock

    def _resolve(
        self,
        requirements: Requirements,
        wheels: tuple[Wheel, ...],
        checkout: Path,
        earlier_lock: str | None,
    ) -> str:
        folder = self._workspace.new_folder()
        own = [f"{wheel.name}{wheel.extras} @ {wheel.path.as_uri()}" for wheel in wheels]
        files = {
            "wanted.txt": [*requirements.lines, *own],
            "constraints.txt": requirements.constraints,
            "overrides.txt": requirements.overrides,
            # uv keeps the pins that it finds in its output, so only what must change does.
            "lock.txt": [earlier_lock or ""],
        }
        for name, lines in files.items():
            (folder / name).write_text("\n".join(lines) + "\n")
        lock, cutoff = folder / "lock.txt", self._target.exclude_newer
        self._uv(
            "resolving the requirements",
            *("pip", "compile", "--quiet", "--no-header", "--no-annotate", folder / "wanted.txt"),
            *("--constraints", folder / "constraints.txt", "--overrides", folder / "overrides.txt"),
            *("--python", self._python, "--output-file", lock),
            *(f"--no-emit-package={wheel.name}" for wheel in wheels),
            *([f"--exclude-newer={cutoff}"] if cutoff else []),
            checkout=checkout,
        )
        options = [line for line in requirements.lines if line.startswith("-")]
        pins = [line for line in lock.read_text().splitlines() if line and line[0] != "#"]
        shutil.rmtree(folder)
        return "\n".join([*options, *pins]) + "\n"

    def _build_layer(self, lock: str, folder: Path, checkout: Path) -> None:
        (folder / "lock.txt").write_text(lock)
        options = ("--no-project", "--allow-existing", "--python", self._python)
        self._uv("making the environment", "venv", *options, folder, checkout=checkout)
        self._uv(
            "installing the requirements",
            *("pip", "install", "--no-deps", "--compile-bytecode"),
            *("--python", folder / "bin" / "python", "--requirements", folder / "lock.txt"),
            checkout=checkout,
        )


def _dependencies(packages: dict[Wheel, LocalPackage], checkout: Path) -> tuple[Wheel, ...]:
    """vLLM, what another of these requires, and what comes from outside a checkout that builds."""
    required = {
        canonicalize_name(_AFTER_A_NAME.sub("", line))
        for each in packages
        for line in each.requires
    }
    builds_its_own = any(package.is_in(checkout) for package in packages.values())
    return tuple(
        wheel
        for wheel, package in packages.items()
        if wheel.name == "vllm"
        or (wheel.name in required and package.path != checkout)
        or (builds_its_own and not package.is_in(checkout))
    )


def _versions_of(path: Path) -> list[tuple[str, int, int]]:
    """The size and time of each file, but for what a build leaves behind."""
    files = [] if path.is_dir() else [path]
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not _NOT_SOURCE.fullmatch(name)]
        files += [Path(parent, name) for name in names]
    found = ((str(file), file.stat()) for file in sorted(files) if file.exists())
    return [(name, status.st_size, status.st_mtime_ns) for name, status in found]


def _read_wheel(folder: Path, package: LocalPackage) -> Wheel:
    try:
        path = next(folder.glob("*.whl"))
        with zipfile.ZipFile(path) as archive:
            listing = next(filter(_METADATA.fullmatch, archive.namelist()))
            metadata = BytesHeaderParser().parsebytes(archive.read(listing))
            files = sorted((each.filename, each.CRC) for each in archive.infolist())
    except (StopIteration, zipfile.BadZipFile) as error:
        raise StageFailed("install", f"{package.path.name} gave no readable wheel") from error
    requires = tuple(sorted(metadata.get_all("Requires-Dist", [])))
    return Wheel(path, canonicalize_name(metadata["Name"]), package.extras, requires, key_of(files))
