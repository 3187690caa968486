"""What perfci reads from a user's own clone."""

import re
import tempfile
from pathlib import Path

from perfci.system.git.command import git


def is_clone_of(repo: str, clone: Path) -> bool:
    remotes = re.findall(r"\t(.*) \(fetch\)", git("remote", "-v", cwd=clone))
    return _plain_address(repo) in map(_plain_address, remotes)


def root_of(folder: Path) -> Path:
    """Return the repository that a folder lies in, or the folder itself if there is none."""
    is_bare = (folder / "HEAD").is_file() and (folder / "objects").is_dir()
    clones = (each for each in (folder, *folder.parents) if (each / ".git").exists())
    return folder if is_bare else next(clones, folder)


def is_shallow(clone: Path) -> bool:
    return git("rev-parse", "--is-shallow-repository", cwd=clone).strip() == "true"


def commit_worktree(clone: Path, parent: str, mirror: Path) -> str:
    """Commit the files as they are now into the mirror, leaving the clone untouched."""
    # Ask the clone, since only it knows its ignore rules and the files added despite them.
    listed = git("ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=clone)
    paths = {name: clone / name for name in listed.split("\0")[:-1]}
    # The list includes files that are gone or have become folders. `add --update` handles those.
    files = "".join(
        f"{name}\0"
        for name, path in paths.items()
        if path.is_file() or path.is_symlink() or (path / ".git").exists()
    )
    with tempfile.TemporaryDirectory() as scratch:
        env = {
            "GIT_DIR": str(mirror),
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
    """Normalise a repository's address, so that its https and ssh forms compare equal."""
    bare = re.sub(r"^([\w+]+://)?([^/@]+@)?", "", url).replace(":", "/")
    return bare.rstrip("/").removesuffix(".git").rstrip("/").lower()
