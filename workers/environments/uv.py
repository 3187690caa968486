"""Run uv as one target's install needs it, and tell an index's outage from a commit's fault."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from uv import find_uv_bin

from perfci.suite.model import Target
from perfci.suite.placeholders import fill_env
from perfci.suite.secret_names import is_secret_name
from perfci.system.git import without_credentials
from perfci.system.git.remote import NETWORK_FAULT
from workers.environments.sources import Source
from workers.failures import StageFailed
from workers.workspace.workspace import Workspace

# These variables of uv's change neither what is resolved nor what is installed.
_OPERATIONAL = ("UV_HTTP_*", "UV_CONCURRENT_*", "UV_CACHE_DIR", "UV_LINK_MODE", "UV_*_USERNAME")
_INDEX_FAULT = re.compile(
    r"error sending request|request failed after|server error \(5\d\d|client error \(4(08|29)"
    r"|network timeout|error decoding response body"
    r"|An index .*(401 Unauthorized|403 Forbidden)",
    re.IGNORECASE,
)
# What follows this is the package's own output, and says nothing of the index.
_BUILD_OUTPUT = re.compile(r"\[std(out|err)\].*", re.DOTALL)
_HOST = re.compile(r"https?://(?:[^/@\s]+@)?([\w.:-]+)")
_UV_ERROR = re.compile(r"^\s*(error:|×) ", re.MULTILINE)  # noqa: RUF001


@dataclass(frozen=True)
class Uv:
    target: Target
    source: Source
    python: Path
    workspace: Workspace
    # uv runs in this folder, which is also what {checkout} stands for.
    checkout: Path

    @property
    def index_env(self) -> dict[str, str]:
        """The target's variables that choose packages, as written and without passwords."""
        return {
            name: without_credentials(text)
            for name, text in uv_variables(self.target).items()
            if not is_secret_name(name)
            and not any(fnmatchcase(name, pattern) for pattern in _OPERATIONAL)
        }

    @property
    def build_env(self) -> dict[str, str]:
        """The target's variables that are not uv's. Any may change what a source package builds."""
        return {name: text for name, text in self.target.env.items() if not name.startswith("UV_")}

    def run(self, doing: str, *args: str | Path, **more_env: str) -> str:
        values = {"commit": self.source.commit, "checkout": str(self.checkout)}
        env = fill_env(self.target.env, values) | more_env
        argv, timeout_s = [find_uv_bin(), *args], self.target.build_timeout_s
        self.workspace.before_building()
        try:
            return self.workspace.run("install", doing, argv, self.checkout, env, timeout_s)
        except StageFailed as error:
            if is_outage(error.log.decode(errors="replace")):
                hosts = _HOST.findall(error.failure.log_tail)
                reason = error.failure.reason + (f" (index {hosts[-1]})" if hosts else "")
                error.amend(cause="index", reason=reason)
            raise

    def make_environment(self, folder: Path) -> None:
        options = ("--no-project", "--allow-existing", "--python", self.python)
        self.run("making the environment", "venv", *options, folder)

    def install(self, doing: str, lines: Sequence[str], environment: Path, *options: str) -> None:
        wanted, python = environment / "lock.txt", environment / "bin" / "python"
        wanted.write_text("\n".join(lines) + "\n")
        self.run(doing, "pip", "install", *options, "--python", python, "--requirements", wanted)


def uv_variables(target: Target) -> dict[str, str]:
    return {name: text for name, text in target.env.items() if name.startswith("UV_")}


def cutoff_options(target: Target) -> list[str]:
    return [f"--exclude-newer={target.exclude_newer}"] if target.exclude_newer else []


def is_outage(output: str) -> bool:
    """Tell an outage from uv's last error. A package or version that is missing is not one."""
    said = _UV_ERROR.split(_BUILD_OUTPUT.sub("", output))[-1] if _UV_ERROR.search(output) else ""
    said = " ".join(said.split())
    git_failed = "Git operation failed" in said and NETWORK_FAULT.search(said)
    return bool(git_failed or _INDEX_FAULT.search(said))
