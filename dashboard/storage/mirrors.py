"""Mirrors travel as git bundles, which can carry neither hooks nor settings."""

import tempfile
from pathlib import Path

from filelock import FileLock

from dashboard.storage.archive import Writer, damaged
from perfci.errors import PerfciError
from perfci.system.git import GitError, git
from perfci.system.home import home_path

_KEPT = "refs/perfci/kept/*"


def add_mirrors(archive: Writer, scratch_in: Path) -> None:
    """Add each mirror whole, since its origin may be gone, or have lost commits that it keeps."""
    for mirror in sorted(home_path().glob("mirrors/*.git")):
        with tempfile.TemporaryDirectory(prefix=".perfci-bundle-", dir=scratch_in) as scratch:
            bundle = Path(scratch, "bundle")
            try:
                if not _git(mirror, "for-each-ref", "--count=1"):
                    continue
                _git(mirror, "bundle", "create", "-q", str(bundle), "--all")
            except GitError as error:
                _refuse_if_damaged(mirror)
                raise PerfciError(
                    f"cannot write in {scratch_in}: {error}. Make room there, or back up elsewhere."
                ) from error
            for path in (mirror / "shallow", bundle):
                if path.exists():
                    with path.open("rb") as file:
                        archive.add(f"mirrors/{mirror.stem}.{path.name}", file)


def _refuse_if_damaged(mirror: Path) -> None:
    try:
        _git(mirror, "fsck", "--no-dangling", "--no-progress")
    except GitError as error:
        raise PerfciError(
            f"cannot read the mirror {mirror}: {error}. Repair it, or move it away: it is "
            "fetched again, without the commits that were forced off its branches."
        ) from error


def unbundle_all(folder: Path) -> None:
    """Turn the files that `add_mirrors` wrote into mirrors, in the same folder."""
    for bundle in sorted(folder.glob("*.bundle")):
        mirror, shallow = bundle.with_suffix(".git"), bundle.with_suffix(".shallow")
        git("init", "-q", "--bare", str(mirror), cwd=folder)
        if shallow.exists():
            shallow.rename(mirror / "shallow")
        try:
            _git(mirror, "fetch", "-q", "--no-auto-gc", str(bundle), "+refs/*:refs/*")
        except GitError as error:
            raise damaged(f"git cannot read mirrors/{bundle.name}") from error
        _git(mirror, "pack-refs", "--all")
        bundle.unlink()


def add_kept_commits(source: Path, mirror: Path) -> None:
    """Add a backup's kept commits to an existing mirror, whose branches may be newer and stay."""
    with FileLock(mirror.with_suffix(".lock")):
        _git(mirror, "fetch", "-q", "--update-shallow", str(source), f"{_KEPT}:{_KEPT}")


def _git(mirror: Path, *args: str) -> str:
    return git("--git-dir=.", "-c", "gc.autoDetach=false", *args, cwd=mirror)
