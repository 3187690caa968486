"""PERFCI_HOME, where all state lives. It holds secrets, so other users are kept out of it."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from perfci.errors import BadInput
from perfci.system.atomic_write import NO_ROOM

SQLITE_NAME = "perfci.sqlite3"


def home_path() -> Path:
    """Return PERFCI_HOME, which need not exist."""
    root = Path(os.environ.get("PERFCI_HOME") or platformdirs.user_data_dir("perfci"))
    return root.expanduser().absolute()


def home_dir(*parts: str) -> Path:
    """Return a folder under PERFCI_HOME, creating it if need be."""
    home = home_path()
    folder = home.joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno in NO_ROOM:
            # A full disk is not bad input, and the same call may succeed later.
            raise
        raise BadInput(
            f"cannot create {folder}: {error.strerror}. Set PERFCI_HOME to a writable folder."
        ) from error
    # A shared home, such as /tmp or a container's volume, stays open, so protect the subfolder.
    if not make_private(home) and parts:
        make_private(home / parts[0])
    return folder


def make_private(path: Path) -> bool:
    """Remove the access of group and others. Return False if the path is shared or not ours."""
    try:
        status = path.stat()
        if status.st_mode & 0o077:
            if status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX:
                return False
            path.chmod(stat.S_IMODE(status.st_mode) & ~0o077)
    except OSError:
        return False
    return True


def numbered(folder: Path) -> dict[int, Path]:
    """List the groups in `trials/`, or the runs in a group, in order."""
    found = (each for each in folder.glob("[0-9]*") if each.name.isdecimal())
    return dict(sorted((int(each.name), each) for each in found))


def run_folders(*, newest_first: bool = False) -> Iterator[tuple[int, Path]]:
    """Yield each run's id and folder, a group at a time, since others add and remove them."""
    for _, group in sorted(numbered(home_path() / "trials").items(), reverse=newest_first):
        yield from sorted(numbered(group).items(), reverse=newest_first)
