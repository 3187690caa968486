"""A bare mirror of a watched repository, and the questions that perfci asks of it."""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from perfci.errors import BadInput
from perfci.system.home import home_dir

# The revision that names uncommitted work.
WORKTREE = "WORKTREE"
GIT_TIMEOUT_S = 1800

_FULL_SHA = re.compile(r"[0-9a-f]{40}")
_BRANCHES_AND_TAGS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
_HEAD = "+HEAD:refs/perfci/HEAD"
# Set when perfci runs from a git hook, where they would point every command at that repository.
_INHERITED_LOCATIONS = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"}


class GitError(BadInput):
    """Git refused; the message holds its own words."""


@dataclass(frozen=True)
class CommitInfo:
    sha: str
    parent: str | None
    author_name: str
    author_email: str
    committed_at: datetime
    subject: str


def git(*args: str, cwd: Path, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    inherited = {key: value for key, value in os.environ.items() if key not in _INHERITED_LOCATIONS}
    try:
        done = subprocess.run(
            ["git", "-c", "protocol.ext.allow=never", "-c", "core.quotePath=false", *args],
            cwd=cwd,
            input=stdin.encode(),
            capture_output=True,
            env={**inherited, "GIT_TERMINAL_PROMPT": "0", **(env or {})},
            timeout=GIT_TIMEOUT_S,
        )
    except FileNotFoundError as error:
        raise GitError(f"cannot run git in {cwd}: {error.strerror}. Is git installed?") from error
    except subprocess.TimeoutExpired as error:
        raise GitError(f"git {args[0]} took longer than {GIT_TIMEOUT_S} s") from error
    if done.returncode:
        raise GitError(without_credentials(done.stderr.decode(errors="replace").strip()))
    return done.stdout.decode(errors="replace")


def without_credentials(text: str) -> str:
    """Mask the user and password of every URL in the text."""
    return re.sub(r"(?<=://)[^/@\s]+@", "***@", text)


class Mirror:
    """Shared by every process under one PERFCI_HOME; writes take a file lock."""

    def __init__(self, repo: str) -> None:
        self.repo = repo
        digest = hashlib.sha256(repo.encode()).hexdigest()[:16]
        self.path = home_dir("mirrors") / f"{digest}.git"
        self._lock = FileLock(self.path.with_suffix(".lock"))
        # The user's own, where HEAD~2, origin/main and work that was never pushed are found.
        self._clone = Path(repo) if Path(repo).is_dir() else None

    def fetch(self, refs: Sequence[str] = ()) -> None:
        """Bring branches, tags and any further refs up to date."""
        refspecs = [*_BRANCHES_AND_TAGS, *(f"+{ref}:{ref}" for ref in refs)]
        if self._is_shallow:
            # Deepening fails with no ref to fetch, and a CI job's clone may have only its HEAD.
            refspecs.append(_HEAD)
        try:
            self._fetch("--prune", "--", self.repo, *refspecs)
        except GitError as error:
            raise GitError(
                f"cannot fetch the repository {self._shown}: {str(error).partition(chr(10))[0]}. "
                'Check "repo" in the suite, and that this user may read it.'
            ) from error

    def adopt_clone_around(self, folder: Path) -> bool:
        """If the folder lies in a clone of this repository, revisions mean what they mean there."""
        try:
            root = Path(git("rev-parse", "--show-toplevel", cwd=folder).rstrip("\n"))
            roots = git("rev-list", "--max-parents=0", "HEAD", "--", cwd=root).split()
            remotes = re.findall(r"\t(.*) \(fetch\)", git("remote", "-v", cwd=root))
        except GitError:
            return False
        # A suite that names some other clone by its path means that one.
        is_meant = not Path(self.repo, ".git").exists() and any(map(self.has, roots))
        if is_meant or _plain_address(self.repo) in map(_plain_address, remotes):
            self._clone = root
        return self._clone == root

    def has(self, rev: str) -> bool:
        return self._find(rev) is not None

    def resolve(self, rev: str) -> str:
        """Return a revision's full SHA, as of the last fetch, and keep it through forced pushes."""
        if "\0" in rev or rev.startswith("-") or not rev:
            raise GitError(f"{rev!r} is not a revision. Name a commit, branch or tag.")
        sha = self._snapshot_worktree() if rev == WORKTREE else self._find_or_fetch(rev)
        if sha is None:
            raise GitError(
                f'unknown revision "{rev}" in {self._shown}. '
                "Name a commit, branch or tag that exists there."
            )
        self.keep([sha])
        return sha

    def keep(self, shas: Sequence[str]) -> None:
        updates = "".join(f"update refs/perfci/kept/{sha} {sha}\n" for sha in shas)
        with self._lock:
            self._write("update-ref", "--stdin", stdin=updates)

    def first_parents(
        self, tip: str, after: str | None = None, limit: int | None = None
    ) -> list[CommitInfo]:
        """The first-parent commits that tip has and `after` lacks, oldest first."""
        output = self._git(
            *("log", "--first-parent", "--no-show-signature", "-z"),
            "--format=%H%x00%P%x00%an%x00%ae%x00%ct%x00%s",
            *([f"--max-count={limit}"] if limit else []),
            *("--end-of-options", tip, *([f"^{after}"] if after else []), "--"),
        )
        fields = iter(output.split("\0"))
        commits = [
            CommitInfo(
                sha,
                parents[:40] or None,
                name,
                email,
                datetime.fromtimestamp(int(at), UTC),
                subject,
            )
            for sha, parents, name, email, at, subject in zip(*[fields] * 6, strict=False)
        ]
        return commits[::-1]

    def lineage(self, ancestor: str, tip: str) -> list[str]:
        """From one SHA to the other, each a parent of the next, and its first where it can be.

        Empty unless `tip` descends from `ancestor`.
        """
        span = f"{ancestor}..{tip}"
        rows = self._git("rev-list", "--ancestry-path", "--parents", "--end-of-options", span, "--")
        parents = {sha: rest for sha, *rest in map(str.split, rows.splitlines())}
        if tip not in parents:
            return []
        line = [tip]
        while line[-1] != ancestor:
            line.append(next(sha for sha in parents[line[-1]] if sha in parents or sha == ancestor))
        return line[::-1]

    def commit(self, sha: str) -> CommitInfo:
        return self.first_parents(sha, limit=1)[0]

    def merge_base(self, one: str, other: str) -> str | None:
        try:
            return self._git("merge-base", "--end-of-options", one, other).strip()
        except GitError:
            return None

    def tree(self, sha: str) -> str:
        """Names a commit's files: equal for commits that differ only in history."""
        return self._git("rev-parse", "--verify", "--end-of-options", f"{sha}^{{tree}}").strip()

    def changed_paths(self, base: str, head: str) -> list[str]:
        return self._diff("--name-only", "-z", base=base, head=head).split("\0")[:-1]

    def diff(self, base: str, head: str) -> str:
        return self._diff("--unified=0", base=base, head=head)

    def patch_id(self, sha: str) -> str | None:
        """Names a commit's change: equal after a rebase. None for an empty or a root commit."""
        parent = self.commit(sha).parent
        patch = self._diff(base=parent, head=sha) if parent else ""
        return self._git("patch-id", "--stable", stdin=patch).partition(" ")[0] or None

    def read_file(self, sha: str, path: str) -> str | None:
        try:
            return self._git("cat-file", "blob", f"{sha}:{path}")
        except GitError:
            return None

    def check_out(self, sha: str, folder: Path, *, submodules: bool = False) -> None:
        """Make a clone at one commit. It has history and tags, from which builds take versions."""
        git("clone", "-q", "--shared", "--no-checkout", str(self.path), str(folder), cwd=self.path)
        if self._is_shallow:
            # Git shares no objects of a shallow repository, and has cloned only its branches.
            git("fetch", "-q", "--update-shallow", "origin", f"{sha}:refs/perfci/head", cwd=folder)
        git("checkout", "-q", "--detach", sha, cwd=folder)
        if submodules:
            # Relative submodule addresses resolve against origin.
            git("remote", "set-url", "--", "origin", self.repo, cwd=folder)
            try:
                git("submodule", "update", "-q", "--init", "--recursive", cwd=folder)
            finally:
                git("remote", "set-url", "origin", str(self.path), cwd=folder)

    @property
    def _shown(self) -> str:
        return without_credentials(self.repo)

    @property
    def _is_shallow(self) -> bool:
        return (self.path / "shallow").exists()

    def _git(self, *args: str, stdin: str = "") -> str:
        return git("--git-dir=.", *args, cwd=self.path, stdin=stdin)

    def _write(self, *args: str, stdin: str = "") -> None:
        """Call it holding our lock. Any lock of git's own is then from a git that was killed."""
        try:
            self._git(*args, stdin=stdin)
        except GitError:
            stale = [*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")]
            if not stale:
                raise
            for lock in stale:
                lock.unlink(missing_ok=True)
            self._git(*args, stdin=stdin)

    def _diff(self, *options: str, base: str, head: str) -> str:
        plain = ("--no-ext-diff", "--no-color", "--no-renames")
        return self._git("diff", *plain, *options, "--end-of-options", base, head, "--")

    def _create(self) -> None:
        if not self.path.exists():
            draft = self.path.with_suffix(".new")
            shutil.rmtree(draft, ignore_errors=True)
            # HEAD names nothing here, or HEAD~2 could be read off a branch that the user is not on.
            options = ("-q", "--bare", "--initial-branch=perfci-no-head")
            git("init", *options, str(draft), cwd=self.path.parent)
            draft.rename(self.path)

    def _fetch(self, *args: str) -> None:
        with self._lock:
            self._create()
            # A CI job's clone is shallow, and may be deepened later.
            depth = ["--update-shallow", *(["--unshallow"] if self._is_shallow else [])]
            # A pack arrives whole or not at all; loose objects may leave a commit with no files.
            options = ("-c", "gc.autoDetach=false", "-c", "fetch.unpackLimit=1")
            self._write(*options, "fetch", "-q", "--no-tags", *depth, *args)

    def _find(self, rev: str) -> str | None:
        return _commit_named(rev, self.path, "--git-dir=.") if self.path.exists() else None

    def _find_or_fetch(self, rev: str) -> str | None:
        sources = [self.repo]
        if self._clone and (sha := _commit_named(rev, self._clone)):
            # A CI job's shallow clone would leave the commit without its parents.
            is_shallow = (
                git("rev-parse", "--is-shallow-repository", cwd=self._clone).strip() == "true"
            )
            rev, sources = sha, [self.repo] * is_shallow + [str(self._clone)]
        elif not self._clone and re.match(r"HEAD\b", rev):
            self._fetch("--", self.repo, _HEAD)
            rev = f"refs/perfci/{rev}"
        for source in sources:
            if _FULL_SHA.fullmatch(rev) and not self.has(rev):
                with contextlib.suppress(GitError):
                    self._fetch("--", source, f"{rev}:refs/perfci/kept/{rev}")
        return self._find(rev)

    def _snapshot_worktree(self) -> str:
        """Commit the files as they are now into the mirror, leaving the user's clone untouched."""
        clone = self._clone
        if clone is None or not (clone / ".git").exists():
            raise GitError(
                f'{WORKTREE} needs "repo" to be the path of a clone, but it is {self._shown}. '
                "Set it so, or keep the suite inside your clone."
            )
        parent = self.resolve("HEAD")
        # Only the clone itself knows all that it ignores, and what was added in spite of that.
        listed = git("ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=clone)
        paths = {name: clone / name for name in listed.split("\0")[:-1]}
        # It also lists files that are gone or have become folders, which `add --update` sees to.
        files = "".join(
            f"{name}\0"
            for name, path in paths.items()
            if path.is_file() or path.is_symlink() or (path / ".git").exists()
        )
        with tempfile.TemporaryDirectory() as scratch:
            env = {
                "GIT_DIR": str(self.path),
                "GIT_WORK_TREE": str(clone),
                "GIT_INDEX_FILE": f"{scratch}/index",
                **{f"GIT_{role}_NAME": "perfci" for role in ("AUTHOR", "COMMITTER")},
                **{f"GIT_{role}_EMAIL": "perfci@localhost" for role in ("AUTHOR", "COMMITTER")},
            }
            git("read-tree", parent, cwd=clone, env=env)
            git("add", "--update", cwd=clone, env=env)
            git("update-index", "--add", "-z", "--stdin", cwd=clone, env=env, stdin=files)
            tree = git("write-tree", cwd=clone, env=env).strip()
            message = ("-m", "Uncommitted work", "--no-gpg-sign")
            return git("commit-tree", tree, "-p", parent, *message, cwd=clone, env=env).strip()


def _plain_address(url: str) -> str:
    """Equal for the ways in which one repository is written, such as https and ssh."""
    bare = re.sub(r"^([\w+]+://)?([^/@]+@)?", "", url).replace(":", "/")
    return bare.rstrip("/").removesuffix(".git").rstrip("/").lower()


def _commit_named(rev: str, repository: Path, *options: str) -> str | None:
    try:
        found = git(
            *options,
            *("rev-parse", "--verify", "-q", "--end-of-options", f"{rev}^{{commit}}"),
            cwd=repository,
        ).strip()
    except GitError:
        return None
    return found if _FULL_SHA.fullmatch(found) else None
