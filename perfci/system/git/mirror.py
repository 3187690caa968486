"""A bare mirror of a watched repository: fetched, repaired and checked out."""

import contextlib
import hashlib
import os
import re
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from perfci.system.git.clones import commit_worktree, is_clone_of, is_shallow, root_of
from perfci.system.git.command import FULL_SHA, GitError, commit_named, git, without_credentials
from perfci.system.git.history import History
from perfci.system.git.remote import RemoteError, RemoteUnreachable, remote_git
from perfci.system.home import home_dir
from perfci.system.watchdog import POLL_S, stop_if_set

# The revision that names uncommitted work.
WORKTREE = "WORKTREE"

_BRANCHES_AND_TAGS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
_HEAD = "+HEAD:refs/perfci/HEAD"
# A CI job's clone often has a branch only as origin's.
_ORIGINS_BRANCHES = "+refs/remotes/origin/*:refs/remotes/origin/*"
# Git LFS would ask the mirror for its files, which has only their pointers.
_WITHOUT_LFS = (
    *("-c", "filter.lfs.process=", "-c", "filter.lfs.smudge=", "-c", "filter.lfs.required=false"),
)
_FETCHED_BUT_NOT_WHOLE = re.compile(r"filepath: (.*)\n.*\ncheckout: false\ndownload: true")


class Mirror(History):
    """All processes under one PERFCI_HOME share a mirror, so fetches take a file lock."""

    def __init__(self, repo: str, cancelled: threading.Event | None = None) -> None:
        digest = hashlib.sha256(repo.encode()).hexdigest()[:16]
        super().__init__(home_dir("mirrors") / f"{digest}.git")
        self.repo = repo
        self._cancelled = cancelled
        self._lock = FileLock(self.path.with_suffix(".lock"))
        # The user's own clone resolves HEAD~2, origin/main and work that was never pushed.
        self._clone = root_of(Path(repo)) if Path(repo).is_dir() else None
        self._address = str(self._clone or repo)
        # In a monorepo, `repo` may name one folder of the clone. Targets install and run there.
        self.subfolder = Path(repo).relative_to(self._clone) if self._clone else Path()

    def fetch(self, refs: Sequence[str] = ()) -> None:
        """Bring branches, tags and any further refs up to date."""
        refspecs = [*_BRANCHES_AND_TAGS, *(f"+{ref}:{ref}" for ref in refs)]
        if Path(self._address).is_dir():
            refspecs.append(_ORIGINS_BRANCHES)
        if self._is_shallow:
            # Deepening fails with no ref to fetch, and a CI job's clone may have only its HEAD.
            refspecs.append(_HEAD)
        self._fetch(self._address, refspecs, "--prune")

    def adopt_clone_around(self, folder: Path) -> bool:
        """If the folder is in a clone of this repository, resolve revisions there. Say if so."""
        try:
            root = Path(git("rev-parse", "--show-toplevel", cwd=folder).rstrip("\n"))
            first_commits = git("rev-list", "--max-parents=0", "HEAD", "--", cwd=root).split()
            has_the_remote = is_clone_of(self.repo, root)
        except GitError:
            return False
        # A suite that names some other clone by its path means that one.
        names_a_clone = Path(self._address, ".git").exists()
        if has_the_remote or (not names_a_clone and any(map(self.has, first_commits))):
            self._clone = root
        return self._clone == root

    def has(self, rev: str) -> bool:
        return self._find(rev) is not None

    def resolve(self, rev: str) -> str:
        """Return a revision's full SHA, as of the last fetch, and keep it through forced pushes."""
        if "\0" in rev or rev.startswith("-") or not rev:
            raise GitError(f"{rev!r} is not a revision. Name a commit, branch or tag.")
        sha = self._commit_worktree() if rev == WORKTREE else self._find_or_fetch(rev)
        if sha is None:
            raise GitError(
                f'unknown revision "{rev}" in {self._shown}. '
                "Name a commit, branch or tag that exists there."
            )
        self.keep([sha])
        return sha

    def keep(self, shas: Sequence[str]) -> None:
        updates = "".join(f"update refs/perfci/kept/{sha} {sha}\n" for sha in shas)
        update = partial(self._git, "update-ref", "--stdin", stdin=updates)
        try:
            # Git locks each ref itself, so this need not wait for a fetch that hangs.
            update()
        except GitError:
            with self._locked():
                self._retry_without_stale_locks(update)

    def check_out(
        self, sha: str, folder: Path, *, submodules: bool = False, trusted: bool = True
    ) -> None:
        """Make a clone at one commit. It has history and tags, from which builds take versions.

        A commit can name any address for its submodules and its Git LFS files, which git would
        call with this user's keys. So nothing is fetched for a commit that is not `trusted`.
        """
        try:
            self._clone_at(sha, folder)
        except GitError:
            if not self.repair(sha):
                raise
            shutil.rmtree(folder, ignore_errors=True)
            self._clone_at(sha, folder)
        if not (folder / self.subfolder).is_dir():
            raise GitError(f'{sha[:7]} has no folder {self.subfolder}, which "repo" names')
        if shutil.which("git-lfs") and git("ls-files", ":(attr:filter=lfs)", cwd=folder):
            self._check_out_lfs_files(folder, may_fetch=trusted)
        if submodules and trusted:
            update = ("submodule", "update", "--progress", "--init", "--recursive")
            self._fetch_into(folder, "the submodules", *update)

    def repair(self, sha: str) -> bool:
        """If the mirror is damaged, fetch it afresh with this commit and return True."""
        with self._locked():
            if not self._remove_if_damaged(sha):
                return False
            self.fetch()
            self.resolve(sha)
        return True

    @property
    def _shown(self) -> str:
        return without_credentials(self.repo)

    @property
    def _is_shallow(self) -> bool:
        return (self.path / "shallow").exists()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        while True:
            with contextlib.suppress(Timeout):
                self._lock.acquire(timeout=POLL_S)
                break
            stop_if_set(self._cancelled)
        try:
            yield
        finally:
            self._lock.release()

    def _retry_without_stale_locks(self, write: Callable[[], object]) -> None:
        """Retry a write after removing git's lock files.

        The caller must hold the mirror's lock, so any such file was left by a git that was killed.
        """
        try:
            write()
        except GitError:
            stale = [*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")]
            if not stale:
                raise
            for lock in stale:
                lock.unlink(missing_ok=True)
            write()

    def _check_out_lfs_files(self, folder: Path, *, may_fetch: bool) -> None:
        # The mirror keeps the files, so that each is fetched once.
        git("config", "lfs.storage", str(self.path / "lfs"), cwd=folder)
        if may_fetch:
            fetch = ("-c", "lfs.forceprogress=true", "lfs", "fetch")
            self._fetch_into(folder, "the Git LFS files", *fetch)
        # Without this filter, which `git lfs install` would set, it writes nothing.
        git("-c", "filter.lfs.clean=git-lfs clean -- %f", "lfs", "checkout", cwd=folder)
        # It succeeds even where it could not write a file whole.
        if cut := _FETCHED_BUT_NOT_WHOLE.search(git("lfs", "ls-files", "--debug", cwd=folder)):
            raise GitError(f"unable to write file {cut[1]}")
        git("config", "--unset", "lfs.storage", cwd=folder)

    def _fetch_into(self, folder: Path, what: str, *args: str) -> None:
        # Relative addresses resolve against origin.
        git("remote", "set-url", "--", "origin", self._address, cwd=folder)
        try:
            remote_git(*args, cwd=folder, cancelled=self._cancelled)
        except RemoteUnreachable:
            raise
        except RemoteError as error:
            # The commit itself names an address or an object that is not there.
            raise GitError(f"cannot check out {what}: {error}") from None
        finally:
            git("remote", "set-url", "origin", str(self.path), cwd=folder)

    def _clone_at(self, sha: str, folder: Path) -> None:
        git("clone", "-q", "--shared", "--no-checkout", str(self.path), str(folder), cwd=self.path)
        if self._is_shallow:
            # Git shares no objects of a shallow repository, and has cloned only its branches.
            git("fetch", "-q", "--update-shallow", "origin", f"{sha}:refs/perfci/head", cwd=folder)
        # Without --force, git succeeds even where it could not read a file or write it whole.
        git(*_WITHOUT_LFS, "checkout", "-q", "--force", "--detach", sha, cwd=folder)

    def _fetch(self, source: str, refspecs: Sequence[str], *options: str) -> None:
        fetch_once = partial(self._fetch_once, *options, "--", source, *refspecs)
        with self._locked():
            try:
                self._retry_without_stale_locks(fetch_once)
            except RemoteError as error:
                # Damage can look like a broken transfer, so it is looked for after any failure.
                if not self._remove_if_damaged():
                    said = f"cannot fetch the repository {self._shown}: {error}. {error.remedy}"
                    raise type(error)(said) from None
                self.fetch()
                self._fetch(source, refspecs, *options)
            with contextlib.suppress(GitError):
                self._git("-c", "gc.autoDetach=false", "gc", "--auto", "--quiet")

    def _fetch_once(self, *args: str) -> None:
        self._create()
        # A CI job's clone is shallow, and may be deepened later.
        depth = ["--update-shallow", *(["--unshallow"] if self._is_shallow else [])]
        remote_git(
            # A pack arrives whole or not at all; loose objects may leave a commit with no files.
            *("--git-dir=.", "-c", "fetch.unpackLimit=1"),
            *("fetch", "--progress", "--no-auto-gc", "--no-tags", *depth, *args),
            cwd=self.path,
            cancelled=self._cancelled,
        )

    def _create(self) -> None:
        if not self.path.exists():
            draft = self.path.with_suffix(".new")
            shutil.rmtree(draft, ignore_errors=True)
            # Leave HEAD unborn, or HEAD~2 could resolve on a branch that the user is not on.
            options = ("-q", "--bare", "--initial-branch=perfci-no-head")
            git("init", *options, str(draft), cwd=self.path.parent)
            draft.rename(self.path)

    def _remove_if_damaged(self, sha: str | None = None) -> bool:
        """A mirror is damaged if it lacks an object, or if the files of `sha` cannot be read."""
        # This raises if git itself is broken, so that the mirror is not removed for that.
        git("--version", cwd=Path("/"))
        try:
            self._git("rev-list", "--all", "--objects", "--quiet")
            if sha:
                self._git(*_WITHOUT_LFS, "archive", "--format=tar", f"--output={os.devnull}", sha)
        except GitError:
            shutil.rmtree(self.path, ignore_errors=True)
            return True
        return False

    def _find(self, rev: str) -> str | None:
        return commit_named(rev, self.path, "--git-dir=.") if self.path.exists() else None

    def _find_or_fetch(self, rev: str) -> str | None:
        sources = [self._address]
        if self._clone and (sha := commit_named(rev, self._clone)):
            rev, sources = sha, [str(self._clone)]
            if is_shallow(self._clone):
                # A CI job's shallow clone would leave the commit without its parents.
                sources.insert(0, self._address)
        elif not self._clone and re.match(r"HEAD\b", rev):
            self._fetch(self._address, [_HEAD])
            rev = f"refs/perfci/{rev}"
        if FULL_SHA.fullmatch(rev) and not self.has(rev):
            self._fetch_commit(rev, sources)
        return self._find(rev)

    def _fetch_commit(self, sha: str, sources: Sequence[str]) -> None:
        """Fetch from the first source that has the commit. If none does, raise any outage."""
        outage = None
        for source in sources:
            try:
                self._fetch(source, [f"{sha}:refs/perfci/kept/{sha}"])
                return
            except RemoteUnreachable as error:
                outage = error
            except RemoteError:
                continue
        if outage:
            raise outage

    def _commit_worktree(self) -> str:
        if self._clone is None or not (self._clone / ".git").exists():
            raise GitError(
                f'{WORKTREE} needs "repo" to be the path of a clone, but it is {self._shown}. '
                "Set it so, or keep the suite inside your clone."
            )
        return commit_worktree(self._clone, self.resolve("HEAD"), self.path)
