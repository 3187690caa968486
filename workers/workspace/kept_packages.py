"""Undo what a server did to its installed packages, so that no launch changes the next.

LiteLLM's proxy, for one, moves and rewrites its pages as it starts. Hard links keep the installed
files at almost no cost. Data files may be rewritten in place, so servers get copies of those.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PACKAGES = ("lib/python*/site-packages", "env/lib/python*/site-packages")
_CODE_SUFFIXES = (".py", ".pyi", ".so", ".a", ".h", ".hpp", ".cuh", ".inl", ".cu", ".cubin")
_MAX_COPIED_BYTES = 4 * 2**20


def keep(folder: Path, kept: Path) -> None:
    """Save the installed packages of the virtual environment at `folder` or at `folder/env`."""
    for packages in (each for pattern in _PACKAGES for each in folder.glob(pattern)):
        if packages.resolve() != folder.resolve() / packages.relative_to(folder):
            continue
        copy = kept / packages.relative_to(folder)
        bytecode = shutil.ignore_patterns("__pycache__")
        shutil.copytree(packages, copy, symlinks=True, ignore=bytecode, copy_function=_keep_file)


def restore(folder: Path, kept: Path) -> None:
    """Another run may be restoring the same folder, so errors are left to the check for damage."""
    for copy, packages in _kept_and_installed(folder, kept):
        with suppress(OSError):
            _restore_folder(copy, packages)


def have_changed(folder: Path, kept: Path) -> bool:
    try:
        return any(_differ(*pair) for pair in _kept_and_installed(folder, kept))
    except OSError:
        # A server is moving them at this moment.
        return True


def _kept_and_installed(folder: Path, kept: Path) -> Iterator[tuple[Path, Path]]:
    for copy in (each for pattern in _PACKAGES for each in kept.glob(pattern)):
        packages = folder / copy.relative_to(kept)
        if packages.resolve() == folder.resolve() / copy.relative_to(kept):
            yield copy, packages


def _differ(kept: Path, folder: Path) -> bool:
    wanted, found = (
        {name: _state(entry) for name, entry in _entries(each).items()} for each in (kept, folder)
    )
    subfolders = (name for name, state in wanted.items() if state is None)
    return wanted != found or any(_differ(kept / name, folder / name) for name in subfolders)


def _restore_folder(kept: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    wanted, found = _entries(kept), _entries(folder)
    for name, entry in found.items():
        if name not in wanted or _state(entry) != _state(wanted[name]):
            remove = shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink
            remove(entry.path)
    for name, entry in wanted.items():
        if entry.is_dir(follow_symlinks=False):
            _restore_folder(kept / name, folder / name)
        elif name not in found or _state(found[name]) != _state(entry):
            _place(entry.path, f"{folder}/{name}")


def _entries(folder: Path) -> dict[str, os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return {entry.name: entry for entry in entries if entry.name != "__pycache__"}


def _state(entry: os.DirEntry[str]) -> tuple[int, int] | None:
    if entry.is_dir(follow_symlinks=False):
        return None
    status = entry.stat(follow_symlinks=False)
    return status.st_size, status.st_mtime_ns


def _keep_file(installed: str, kept: str) -> None:
    """Save a link to the file. A data file is replaced by a copy, to protect uv's cache too."""
    os.link(installed, kept)
    if _is_data(kept):
        Path(installed).unlink()
        _place(kept, installed)


def _place(kept: str, installed: str) -> None:
    put = shutil.copy2 if _is_data(kept) else os.link
    put(kept, installed, follow_symlinks=False)


def _is_data(path: str) -> bool:
    return not path.endswith(_CODE_SUFFIXES) and os.lstat(path).st_size <= _MAX_COPIED_BYTES
