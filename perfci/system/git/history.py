"""The questions that perfci asks of a bare repository."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from perfci.system.git.command import GitError, git

# As seconds this is in the year 5138, and as milliseconds in 1973.
MAX_TIMESTAMP_S = 10**11


@dataclass(frozen=True)
class CommitInfo:
    sha: str
    parent: str | None
    author_name: str
    author_email: str
    committed_at: datetime
    subject: str


class History:
    def __init__(self, path: Path) -> None:
        self.path = path

    def first_parents(
        self, tip: str, after: str | None = None, limit: int | None = None
    ) -> list[CommitInfo]:
        """Return the first-parent commits that `tip` has and `after` lacks, oldest first."""
        output = self._git(
            *("log", "--first-parent", "--no-show-signature", "-z"),
            "--format=%H%x00%P%x00%an%x00%ae%x00%ct%x00%s",
            *([f"--max-count={limit}"] if limit else []),
            *("--end-of-options", tip, *([f"^{after}"] if after else []), "--"),
        )
        fields = iter(output.split("\0"))
        commits = [
            CommitInfo(sha, parents[:40] or None, name, email, _commit_time(at), subject)
            for sha, parents, name, email, at, subject in zip(*[fields] * 6, strict=False)
        ]
        return commits[::-1]

    def lineage(self, ancestor: str, tip: str) -> list[str]:
        """Return a chain of commits from `ancestor` to `tip`, by first parents where possible.

        The list is empty unless `tip` descends from `ancestor`.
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
        """Return the id of a commit's files, which does not depend on its history."""
        return self._git("rev-parse", "--verify", "--end-of-options", f"{sha}^{{tree}}").strip()

    def changed_paths(self, base: str, head: str) -> list[str]:
        return self._diff("--name-only", "-z", base=base, head=head).split("\0")[:-1]

    def diff(self, base: str, head: str) -> str:
        return self._diff("--unified=0", base=base, head=head)

    def patch_id(self, sha: str) -> str | None:
        """Return an id that survives a rebase, or None for an empty or a root commit."""
        parent = self.commit(sha).parent
        patch = self._diff(base=parent, head=sha) if parent else ""
        return self._git("patch-id", "--stable", stdin=patch).partition(" ")[0] or None

    def read_file(self, sha: str, path: str) -> str | None:
        try:
            return self._git("cat-file", "blob", f"{sha}:{path}")
        except GitError:
            return None

    def _git(self, *args: str, stdin: str = "") -> str:
        return git("--git-dir=.", *args, cwd=self.path, stdin=stdin)

    def _diff(self, *options: str, base: str, head: str) -> str:
        plain = ("--no-ext-diff", "--no-color", "--no-renames")
        return self._git("diff", *plain, *options, "--end-of-options", base, head, "--")


def _commit_time(timestamp: str) -> datetime:
    """Some tools write finer units than seconds, and git prints nothing for a bad date."""
    seconds = int(timestamp) if timestamp.isdecimal() else 0
    while seconds >= MAX_TIMESTAMP_S:
        seconds //= 1000
    return datetime.fromtimestamp(seconds, UTC)
