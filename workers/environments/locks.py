"""Resolved requirements, kept so that a package's release is never blamed on a commit."""

from pathlib import Path
from typing import Protocol

from filelock import FileLock

from perfci.system.atomic_write import write_durably
from perfci.system.home import home_dir


class LockStore(Protocol):
    """A key names one set of requirements; a family, one target's sets over time."""

    def get(self, key: str) -> str | None: ...

    def latest(self, family: str) -> str | None: ...

    def put(self, key: str, family: str, text: str) -> str:
        """Store a lock unless the key has one, and return the key's lock."""


class LocalLocks:
    """Commands that run with no service keep their locks in files, which are never pruned."""

    def get(self, key: str) -> str | None:
        return _read(home_dir("locks") / f"{key}.txt")

    def latest(self, family: str) -> str | None:
        return _read(home_dir("locks") / f"{family}.latest")

    def put(self, key: str, family: str, text: str) -> str:
        folder = home_dir("locks")
        with FileLock(folder / "writing"):
            if (first := self.get(key)) is not None:
                return first
            for name in (f"{key}.txt", f"{family}.latest"):
                write_durably(folder / name, [text.encode()])
        return text


class KnownLocks:
    """This remembers the locks that a run uses, so that its other hosts get the same ones."""

    def __init__(self, store: LockStore, known: dict[str, str] | None = None) -> None:
        self._store = store
        self.known = dict(known or {})

    def get(self, key: str) -> str | None:
        if key not in self.known and (text := self._store.get(key)) is not None:
            self.known[key] = text
        return self.known.get(key)

    def latest(self, family: str) -> str | None:
        return self._store.latest(family)

    def put(self, key: str, family: str, text: str) -> str:
        self.known[key] = self._store.put(key, family, text)
        return self.known[key]


def _read(path: Path) -> str | None:
    return path.read_text() if path.exists() else None
