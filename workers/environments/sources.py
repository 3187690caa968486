"""Where a target's code comes from."""

import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from perfci.suite.model import Target
from perfci.system.git import GitError, Mirror, RemoteError, RemoteUnreachable
from perfci.wire.results import Plan
from workers.failures import during

# A folder may change between two commands, so nothing made from it outlives one. Within a command
# it is one tree, so that a diagnosis finds the builds and the counts of its verdict.
_FOLDER_TREE = uuid.uuid4().hex


@dataclass(frozen=True)
class Source:
    """A commit of a repository or, with no mirror, a folder as it is."""

    commit: str
    # Sources with the same files have the same tree.
    tree: str
    mirror: Mirror | None = None
    folder: Path = Path()
    submodules: bool = False
    trusted: bool = True

    @property
    def key(self) -> tuple[str, str, bool, str]:
        subfolder = str(self.mirror.subfolder) if self.mirror else ""
        return self.commit, self.tree, self.submodules, subfolder

    def path_in(self, entry: Path) -> Path:
        return entry / "checkout" / self.mirror.subfolder if self.mirror else self.folder

    def root_above(self, checkout: Path) -> Path:
        """Return the top of the repository, of which `checkout` may be one folder."""
        depth = len(self.mirror.subfolder.parts) if self.mirror else 0
        return [checkout, *checkout.parents][depth]

    def place_in(self, entry: Path) -> Path:
        if self.mirror:
            with during("checkout"):
                self.mirror.check_out(
                    self.commit,
                    entry / "checkout",
                    submodules=self.submodules,
                    trusted=self.trusted,
                )
        return self.path_in(entry)


class Sources:
    """Each revision is resolved once, so that both sides of a run agree on a moving branch."""

    def __init__(self, plan: Plan, cancelled: threading.Event) -> None:
        self._plan, self._cancelled = plan, cancelled
        self._resolved: dict[tuple[str, str], Source] = {}
        self._folder = Source("", _FOLDER_TREE, folder=Path(plan.folder or ".").absolute())

    def of(self, target: Target, commit: str) -> Source:
        repo = target.repo or self._plan.repo
        if repo is None:
            return self._folder
        rev = target.rev or ("HEAD" if target.repo else commit)
        if (repo, rev) not in self._resolved:
            with during("checkout"):
                mirror = Mirror(repo, self._cancelled)
                self._resolved[repo, rev] = self._resolve(mirror, rev, commit)
        source = self._resolved[repo, rev]
        return replace(source, submodules=target.submodules, trusted=self._plan.trusted)

    def _resolve(self, mirror: Mirror, rev: str, commit: str) -> Source:
        known = mirror.has(rev) and mirror.resolve(rev).startswith(rev)
        if not known:
            _fetch(mirror, self._plan.fetch_refs if rev == commit else ())
        sha = mirror.resolve(rev)
        try:
            tree = mirror.tree(sha)
        except GitError:
            mirror.repair(sha)
            tree = mirror.tree(sha)
        return Source(sha, tree, mirror)


def _fetch(mirror: Mirror, refs: Sequence[str]) -> None:
    try:
        mirror.fetch(refs)
    except RemoteError as error:
        if not refs or isinstance(error, RemoteUnreachable):
            raise
        # A pull request's ref that is gone is no outage.
        mirror.fetch()
