"""Run git on a repository of this host."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from perfci.errors import BadInput

GIT_TIMEOUT_S = 1800
GIT = ("git", "-c", "protocol.ext.allow=never", "-c", "core.quotePath=false")
FULL_SHA = re.compile(r"[0-9a-f]{40}")

# A git hook sets these, and they would point every command at the hook's repository.
_INHERITED_LOCATIONS = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"}


class GitError(BadInput):
    """Git refused; the message holds its own words."""


def git(*args: str, cwd: Path, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            [*GIT, *args],
            cwd=cwd,
            input=stdin.encode(),
            capture_output=True,
            env={**git_variables(), **(env or {})},
            timeout=GIT_TIMEOUT_S,
        )
    except FileNotFoundError as error:
        raise GitError(f"cannot run git in {cwd}: {error.strerror}. Is git installed?") from error
    except subprocess.TimeoutExpired as error:
        raise GitError(f"git {args[0]} took longer than {GIT_TIMEOUT_S} s") from error
    if done.returncode:
        raise GitError(without_credentials(done.stderr.decode(errors="replace").strip()))
    return done.stdout.decode(errors="replace")


def git_variables() -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if key not in _INHERITED_LOCATIONS}
    # Git's errors are told apart by their English words.
    return {**inherited, "GIT_TERMINAL_PROMPT": "0", "LANGUAGE": "en"}


def commit_named(rev: str, repository: Path, *options: str) -> str | None:
    verify = ("rev-parse", "--verify", "-q", "--end-of-options", f"{rev}^{{commit}}")
    try:
        found = git(*options, *verify, cwd=repository).strip()
    except GitError:
        return None
    return found if FULL_SHA.fullmatch(found) else None


def without_credentials(text: str) -> str:
    """Mask the user and password of every URL in the text."""
    return re.sub(r"(?<=://)[^/@\s]+@", "***@", text)
