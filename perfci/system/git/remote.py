"""Run git against a remote, which may refuse or never answer."""

import re
import tempfile
import threading
from pathlib import Path

from perfci.system.git.command import (
    GIT,
    GIT_TIMEOUT_S,
    GitError,
    git_variables,
    without_credentials,
)
from perfci.system.processes import ProcessTree
from perfci.system.settings import amount
from perfci.system.watchdog import TimedOut, run_to_end

MAX_OUTPUT_BYTES = 2**16

# These are the messages of git, curl and ssh for a fault of the network or of the server.
NETWORK_FAULT = re.compile(
    r"connection (refused|reset|closed|timed out)|(failed|unable) to connect|couldn't connect"
    r"|could not resolve|unable to look up|network is unreachable|no route to host|timed out"
    r"|returned error: (5\d\d|408|429)|empty reply|(recv|send) failure|rpc failed|ssl_connect"
    r"|gnutls_handshake|unexpected disconnect|early eof|hung up unexpectedly",
    re.IGNORECASE,
)
_ERROR_LINE = re.compile(r"^(fatal|error|ssh|cannot run)\b.*", re.MULTILINE)
# ssh prints these with no prefix, and git then adds only "Could not read from remote repository".
_SSH_REFUSALS = {
    "Host key verification failed": "Put the host's key in this user's ~/.ssh/known_hosts, as "
    "`ssh-keyscan HOST` prints it.",
    "Permission denied (": "Give this user a key that may read the repository, such as a deploy "
    "key. One with a passphrase must be in an agent.",
    "Repository not found": 'Check "repo" in the suite, and that this user\'s key may read it.',
}


class RemoteError(GitError):
    """A fetch failed, and no commit is to blame."""

    remedy = 'Check "repo" in the suite, and that this user may read it.'


class RemoteUnreachable(RemoteError):
    """The remote refused or did not answer, so the same call may succeed later."""

    remedy = 'If this lasts, check the network, and "repo" in the suite.'


def remote_git(*args: str, cwd: Path, cancelled: threading.Event | None = None) -> None:
    """Git and its helpers end when `cancelled` is set, and when this process dies.

    Pass --progress, or a long transfer looks like a remote that hangs.
    """
    idle_timeout_s = remote_timeout_s()
    with tempfile.NamedTemporaryFile(prefix="perfci-git-") as output:
        log = Path(output.name)
        tree = ProcessTree(
            [*GIT, *args], env=git_variables(), cwd=cwd, log_path=log, stop_grace_s=1
        )
        try:
            status = run_to_end(
                tree, log, cancelled, timeout_s=GIT_TIMEOUT_S, idle_timeout_s=idle_timeout_s
            )
        except TimedOut as error:
            raise RemoteUnreachable(f"the remote does not answer (git {error})") from None
        output.seek(max(0, log.stat().st_size - MAX_OUTPUT_BYTES))
        said = without_credentials(output.read().decode(errors="replace").replace("\r", "\n"))
    if status:
        raise _error_of(said, status)


def _error_of(said: str, status: int) -> RemoteError:
    for words, remedy in _SSH_REFUSALS.items():
        if line := next((line for line in said.splitlines() if words in line), None):
            refusal = RemoteError(line.rstrip(". "))
            refusal.remedy = remedy
            return refusal
    first_error = _ERROR_LINE.search(said)
    reason = first_error[0] if first_error else said.strip().rpartition("\n")[2]
    kind = RemoteUnreachable if NETWORK_FAULT.search(said) else RemoteError
    return kind(reason.rstrip(".: ") or f"git ended with status {status}")


def remote_timeout_s() -> float:
    """Return how long a remote or a model hub may stay silent."""
    return amount("PERFCI_REMOTE_TIMEOUT_S", least=0.1)
