"""A backup's files wait in a hidden folder, and move into place only once all is read."""

import filecmp
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dashboard.storage.archive import Member, damaged
from dashboard.storage.mirrors import add_kept_commits, unbundle_all
from perfci.errors import BadInput, PerfciError
from perfci.system.home import home_dir

# No other name is backed up or unpacked, so none can lead out of PERFCI_HOME or into git's hooks.
FILE_NAMES = re.compile(
    r"secret-key|deliveries/\w[\w-]{0,90}\.json|mirrors/[0-9a-f]{16}\.(bundle|shallow)"
    r"|trials/\d{4,16}/\d{1,19}/\d{1,10}-\d{1,10}-[a-z-]{1,32}/\w[\w.-]{0,99}",
    re.ASCII,
)
MIN_FREE_BYTES = 100 * 2**20


class Staging:
    def __init__(self, folder: Path) -> None:
        self._folder, self._home = folder, folder.parent
        self._moves: list[tuple[Path, Path]] = []

    def add(self, member: Member) -> None:
        staged, place = self._folder / member.name, self._home / member.name
        if not FILE_NAMES.fullmatch(member.name) or staged.exists():
            raise damaged(f"{member.name!r} does not belong in it")
        if member.size_bytes + MIN_FREE_BYTES > shutil.disk_usage(self._folder).free:
            raise PerfciError(
                f"{self._home} has no room for {member.name} ({member.size_bytes:,} bytes), so "
                "nothing was restored. Make room, or set PERFCI_HOME to a larger disk."
            )
        staged.parent.mkdir(parents=True, exist_ok=True)
        staged.touch(0o600)
        with staged.open("wb") as file:
            file.writelines(member.chunks)
        # An existing secret key may be replaced: the database is empty, so it has signed nothing.
        if member.name != "secret-key" and place.exists():
            # Moving to another database in the same PERFCI_HOME meets every file again.
            if not filecmp.cmp(staged, place, shallow=False):
                raise in_the_way(place)
            staged.unlink()

    def move_into_place(self) -> None:
        unbundle_all(self._folder / "mirrors")
        for mirror in sorted(self._folder.glob("mirrors/*.git")):
            if (existing := home_dir("mirrors") / mirror.name).exists():
                add_kept_commits(mirror, existing)
                shutil.rmtree(mirror)
        # Otherwise a power cut could leave rows whose files were never written.
        os.sync()
        staged = sorted(self._folder.iterdir())
        if self._folder / "secret-key" in staged and (self._home / "secret-key").exists():
            self._move(self._home / "secret-key", self._folder / "earlier-key")
        for each in staged:
            self._merge(each, self._home / each.name)

    def undo(self) -> None:
        for source, place in reversed(self._moves):
            shutil.move(place, source)

    def _merge(self, staged: Path, place: Path) -> None:
        if not place.exists():
            self._move(staged, place)
        elif staged.is_dir():
            for each in sorted(staged.iterdir()):
                self._merge(each, place / each.name)

    def _move(self, source: Path, place: Path) -> None:
        # A rename could fail, since trials/ may be a disk of its own.
        shutil.move(source, place)
        self._moves.append((source, place))


def in_the_way(path: Path) -> BadInput:
    return BadInput(
        f"{path} is not from this backup, so nothing was restored. Restore into an empty "
        f"PERFCI_HOME, or move {path.relative_to(home_dir()).parts[0]}/ away first."
    )


@contextmanager
def staging() -> Iterator[Staging]:
    """Make the folder, clearing what a killed restore left. Hold the lock on migrations."""
    folder = home_dir() / ".restoring"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(0o700)
    try:
        yield Staging(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
