"""Build the packages that a target installs from folders, such as its checkout."""

import os
import re
import tomllib
import zipfile
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name

from workers.environments.precompiled import Kernels, downloading_kernels
from workers.environments.requirements import LocalPackage, Requirements, package_name
from workers.environments.uv import Uv, cutoff_options
from workers.failures import StageFailed
from workers.workspace.cache import key_of

_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_NOT_SOURCE = re.compile(r"\..*|build|dist|__pycache__|.*\.egg-info")
# What PEP 517 gives a package that declares nothing.
_DEFAULT_BUILD_REQUIRES = ["setuptools>=40.8.0"]


@dataclass(frozen=True)
class Wheel:
    path: Path
    name: str
    extras: str
    requires: tuple[str, ...]
    # This is a hash of the wheel's files, whichever commit they were built from.
    contents: str


def build_wheel(
    uv: Uv, package: LocalPackage, requirements: Requirements, kernels: Kernels, folder: Path
) -> None:
    folder.mkdir()
    if package.path.suffix == ".whl":
        (folder / package.path.name).symlink_to(package.path)
        return
    options: list[str | Path] = ["--python", uv.python]
    if requirements.for_building:
        tools = _build_tools(uv, package, requirements)
        options = ["--no-build-isolation", "--python", tools / "bin" / "python"]
    with downloading_kernels(kernels):
        arguments = ("build", "--wheel", *options, "--out-dir", folder, package.path)
        uv.run("building the package", *arguments, **kernels.variables)


def wheel_from_elsewhere(uv: Uv, package: LocalPackage, requirements: Requirements) -> Wheel:
    """Build a package from outside the checkout, and build it again whenever its files change."""

    def build(entry: Path) -> None:
        build_wheel(uv, package, requirements, Kernels(), entry / "wheel")

    # A variable that holds {commit} changes the build at each commit.
    commit = uv.source.commit if "{commit}" in str(uv.target.env) else None
    files, tools = _file_versions(package.path), requirements.for_building
    key = key_of(package.path, files, uv.python, uv.target.env, commit, tools)
    return read_wheel(uv.workspace.entry(f"wheels-{key}", build) / "wheel", package)


def read_wheel(folder: Path, package: LocalPackage) -> Wheel:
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


def dependencies_among(packages: dict[Wheel, LocalPackage], checkout: Path) -> tuple[Wheel, ...]:
    """Pick the wheels that are dependencies, and not the target's own package.

    They are vLLM, any wheel that another requires, and any from outside a checkout that builds one
    itself.
    """
    required = {package_name(line) for wheel in packages for line in wheel.requires}
    builds_its_own = any(package.is_in(checkout) for package in packages.values())
    return tuple(
        wheel
        for wheel, package in packages.items()
        if wheel.name == "vllm"
        or (wheel.name in required and package.path != checkout)
        or (builds_its_own and not package.is_in(checkout))
    )


def _build_tools(uv: Uv, package: LocalPackage, requirements: Requirements) -> Path:
    """Make an environment with the target's `build_requires` and the package's own."""
    declared = _declared_build_requires(package.path)
    lines = [*requirements.options, *requirements.for_building, *declared]
    cutoff = cutoff_options(uv.target)

    def install(folder: Path) -> None:
        uv.make_environment(folder)
        uv.install('installing "build_requires"', lines, folder, *cutoff)

    key = key_of(lines, uv.python, cutoff, uv.index_env)
    return uv.workspace.layer(f"tools-{key}", install)


def _declared_build_requires(folder: Path) -> list[str]:
    file = folder / "pyproject.toml"
    try:
        settings = tomllib.loads(file.read_text("utf-8-sig")) if file.is_file() else {}
        return [str(line) for line in settings["build-system"]["requires"]]
    except (KeyError, TypeError, ValueError):
        # If the file is broken, the build will give a better error than this could.
        return _DEFAULT_BUILD_REQUIRES


def _file_versions(path: Path) -> list[tuple[str, int, int]]:
    """Return the size and modification time of each file, except a build's leftovers."""
    files = [] if path.is_dir() else [path]
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not _NOT_SOURCE.fullmatch(name)]
        files += [Path(parent, name) for name in names]
    found = ((str(file), file.stat()) for file in sorted(files) if file.exists())
    return [(name, status.st_size, status.st_mtime_ns) for name, status in found]
