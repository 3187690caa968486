"""Folders that are built once, shared between processes, and pruned by size."""

import fcntl
import hashlib
import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from perfci.system.watchdog import POLL_S, stop_if_set
from workers.workspace import kept_packages


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


class Store:
    """Each folder has a file NAME.lock beside it, which its users hold.

    Once it is whole there are NAME.size and, if it was built here, NAME.files with each file's
    size. Folders are built in place, since virtual environments cannot be moved.

    With `keeps_packages`, NAME.kept holds its packages as they were installed. Use that only where
    untrusted code cannot write beside the folders.
    """

    def __init__(
        self,
        root: Path,
        held: ExitStack,
        cancelled: threading.Event | None = None,
        *,
        keeps_packages: bool = False,
    ) -> None:
        self.root, self._keeps_packages = root, keeps_packages
        self._held, self._cancelled = held, cancelled
        # Each entry is checked only once, since that is slow and every arm asks for it.
        self._checked: set[str] = set()
        # The entries that were found with files missing or cut short.
        self.damaged: set[str] = set()
        self._launches = 0
        self._launch_ended = threading.Condition()

    def hold(self, name: str) -> Path:
        """Keep a folder from being pruned until `held` closes."""
        self._held.enter_context(_locked(self.root / f"{name}.lock", fcntl.LOCK_SH))
        return self.root / name

    def existing(self, name: str) -> Path | None:
        folder = self.hold(name)
        size = folder.with_suffix(".size")
        if not (size.exists() and folder.is_dir()):
            return None
        if name not in self._checked:
            self._restore(folder)
            if not _has_its_files(folder):
                self.damaged.add(name)
                return None
        self._checked.add(name)
        size.touch()
        return folder

    def entry(self, name: str, build: Callable[[Path], object]) -> Path:
        if whole := self.existing(name):
            return whole
        folder = self.root / name
        with self._building(folder):
            if not self.existing(name):
                _remove(folder)
                folder.mkdir()
                build(folder)
                if self._keeps_packages:
                    kept_packages.keep(folder, folder.with_suffix(".kept"))
                sizes = {file: status.st_size for file, status in _files(folder)}
                folder.with_suffix(".files").write_text(json.dumps(sizes))
                self.finish(name)
                self._checked.add(name)
        return folder

    @contextmanager
    def packages_for_a_launch(self) -> Iterator[None]:
        """Give a launch this run's environments as they were installed.

        Counted launches run at once, on the same files. If one that is running has changed them,
        this waits for it to end, since restoring them would undo what it relies on.
        """
        # A copy, since another launch's thread may add to the set.
        folders = [self.root / name for name in self._checked.copy()]
        with self._launch_ended:
            if self._launches and any(
                kept_packages.have_changed(each, each.with_suffix(".kept")) for each in folders
            ):
                self._launch_ended.wait_for(lambda: not self._launches)
            if not self._launches:
                for folder in folders:
                    self._restore(folder)
            self._launches += 1
        try:
            yield
        finally:
            with self._launch_ended:
                self._launches -= 1
                self._launch_ended.notify_all()

    def _restore(self, folder: Path) -> None:
        if self._keeps_packages:
            kept_packages.restore(folder, folder.with_suffix(".kept"))

    @contextmanager
    def _building(self, folder: Path) -> Iterator[None]:
        """Take the build lock. The wait can be cancelled, since another build may take hours."""
        with ExitStack() as held:
            while True:
                with suppress(BlockingIOError):
                    lock = folder.with_suffix(".building")
                    held.enter_context(_locked(lock, fcntl.LOCK_EX | fcntl.LOCK_NB))
                    break
                stop_if_set(self._cancelled)
                time.sleep(POLL_S)
            yield

    def finish(self, name: str) -> None:
        """Mark a held folder as whole."""
        folder = self.root / name
        folder.with_suffix(".size").write_text(str(_share_of_disk_bytes(folder)))

    def prune(self, max_bytes: float) -> list[str]:
        """Remove what was never finished, then the least recently used. Return their names."""
        entries = sorted((*_usage(lock), lock) for lock in self.root.glob("*.lock"))
        total_bytes = sum(size_bytes for _, size_bytes, _ in entries)
        removed = []
        for used_at, size_bytes, lock in entries:
            if used_at and total_bytes <= max_bytes:
                break
            with suppress(BlockingIOError), _locked(lock, fcntl.LOCK_EX | fcntl.LOCK_NB):
                if _usage(lock)[0] != used_at:
                    continue
                _remove(lock.with_suffix(""))
                lock.with_suffix(".building").unlink(missing_ok=True)
                lock.unlink()
                total_bytes -= size_bytes
                removed += [lock.stem] if used_at else []
        return removed


@contextmanager
def _locked(path: Path, mode: int) -> Iterator[None]:
    while True:
        with path.open("a") as file:
            fcntl.flock(file, mode)
            # Pruning may have unlinked this file while we waited for it.
            if os.fstat(file.fileno()).st_nlink:
                yield
                return


def _usage(lock: Path) -> tuple[float, int]:
    size = lock.with_suffix(".size")
    try:
        return size.stat().st_mtime, int(size.read_text())
    except (OSError, ValueError):
        return 0.0, 0


def _remove(folder: Path) -> None:
    folder.with_suffix(".size").unlink(missing_ok=True)
    folder.with_suffix(".files").unlink(missing_ok=True)
    shutil.rmtree(folder.with_suffix(".kept"), ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)


def _files(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    for parent, _, names in os.walk(folder):
        for path in (f"{parent}/{name}" for name in names):
            with suppress(OSError):
                yield path.removeprefix(f"{folder}/"), os.lstat(path)


def _share_of_disk_bytes(folder: Path) -> int:
    """Count a shared file only in part. Releases share most files, and a layer links each twice."""
    return sum(status.st_size // max(1, status.st_nlink // 2) for _, status in _files(folder))


def _has_its_files(folder: Path) -> bool:
    """Servers may add to their checkout, so only what is gone or shorter counts as damage.

    Bytecode that is gone is made again.
    """
    listing = folder.with_suffix(".files")
    if not listing.exists():
        return True
    try:
        sizes = json.loads(listing.read_bytes())
        return all(
            os.lstat(f"{folder}/{name}").st_size >= size
            for name, size in sizes.items()
            if "__pycache__" not in name or os.path.lexists(f"{folder}/{name}")
        )
    except (OSError, ValueError, TypeError, AttributeError):
        return False
