"""Mirrors of watched repositories, and the git commands behind them."""

from perfci.system.git.command import GitError, git, without_credentials
from perfci.system.git.history import CommitInfo
from perfci.system.git.mirror import WORKTREE, Mirror
from perfci.system.git.remote import RemoteError, RemoteUnreachable

__all__ = [
    "WORKTREE",
    "CommitInfo",
    "GitError",
    "Mirror",
    "RemoteError",
    "RemoteUnreachable",
    "git",
    "without_credentials",
]
