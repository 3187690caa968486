"""Choose the kernels for a vLLM built with VLLM_USE_PRECOMPILED, and warn if they are not its own.

Left alone, its setup.py takes the nightly kernels whenever it cannot find the base commit.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from perfci.suite.model import Target
from perfci.suite.placeholders import fill_env
from perfci.system.git import Mirror, without_credentials
from perfci.system.git.command import FULL_SHA
from workers.environments.sources import Source
from workers.failures import StageFailed

COMMIT_VARIABLE = "VLLM_PRECOMPILED_WHEEL_COMMIT"
LOCATION_VARIABLE = "VLLM_PRECOMPILED_WHEEL_LOCATION"
# Upstream publishes a wheel for each commit of this branch.
PUBLISHED_BRANCH = "main"

_COMPILED_PATHS = ("csrc/", "cmake/", "CMakeLists.txt", "rust/")
_ABSENT = re.compile(r"HTTP Error 40[34]")
_UNREACHABLE = re.compile(r"HTTP Error (5\d\d|429)|urlopen error|retrieval incomplete")


@dataclass(frozen=True)
class Kernels:
    # The commit or the address that they are downloaded for; None where nothing is.
    origin: str | None = None
    # These variables are set for the build.
    variables: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def kernels_for(target: Target, source: Source) -> Kernels:
    env = fill_env(target.env, {"commit": source.commit})
    if location := without_credentials(env.get(LOCATION_VARIABLE, "")):
        named = FULL_SHA.search(location)
        return Kernels(location, notes=_notes(source, named[0] if named else location))
    if env.get("VLLM_USE_PRECOMPILED", "").strip().lower() in ("", "0", "false"):
        return Kernels()
    wanted, mirror = env.get(COMMIT_VARIABLE, "").strip(), source.mirror
    if mirror is None or not _reads_commit_variable(mirror, source.commit):
        return Kernels("its base commit", notes=_notes(source, "its setup.py's own choosing"))
    commit = wanted if FULL_SHA.fullmatch(wanted) else _branch_point(mirror, source.commit, wanted)
    return Kernels(commit, {COMMIT_VARIABLE: commit}, _notes(source, commit))


@contextmanager
def downloading_kernels(kernels: Kernels) -> Iterator[None]:
    """Do not blame the commit's code for a build that could not download its kernels."""
    try:
        yield
    except StageFailed as error:
        tail = error.failure.log_tail if kernels.origin else ""
        if _UNREACHABLE.search(tail):
            error.amend(cause="index", reason="vLLM's precompiled kernels could not be downloaded")
        elif _ABSENT.search(tail):
            reason = (
                f"no precompiled kernels are published for {kernels.origin}. In a fork, set "
                f'{COMMIT_VARIABLE} in "env" to a branch that follows upstream\'s main.'
            )
            error.amend(cause="not-published", reason=reason)
        raise


def _reads_commit_variable(mirror: Mirror, commit: str) -> bool:
    """Whether setup.py reads COMMIT_VARIABLE. An old one knows only LOCATION_VARIABLE."""
    setup = mirror.read_file(commit, str(mirror.subfolder / "setup.py")) or ""
    return COMMIT_VARIABLE in setup or LOCATION_VARIABLE not in setup


def _branch_point(mirror: Mirror, commit: str, branch: str) -> str:
    """Return the newest ancestor of the commit that is on the branch."""
    # In a user's clone only origin's branch is published, and a CI job's clone has no other.
    for name in (f"origin/{branch or PUBLISHED_BRANCH}", branch or PUBLISHED_BRANCH):
        if shared := mirror.merge_base(commit, name):
            return shared
    if not branch:
        return commit
    raise StageFailed(
        "install",
        f'{COMMIT_VARIABLE} in "env" is "{branch}", which shares no history with {commit[:7]}. '
        "Set it to a branch of the repository that follows upstream's main, or to a full SHA.",
    )


def _notes(source: Source, origin: str) -> tuple[str, ...]:
    """Return a warning, unless the kernels are known to match the commit's own sources."""
    name, mirror = source.commit[:7] or "The folder", source.mirror
    if not (mirror and FULL_SHA.fullmatch(origin) and mirror.has(origin)):
        return (f"{name} runs on precompiled kernels that may not be its own: those of {origin}.",)
    changed = mirror.changed_paths(origin, source.commit)
    compiled = [path for path in changed if path.startswith(_COMPILED_PATHS)]
    if not compiled:
        return ()
    more = f" and {len(compiled) - 1} more" if len(compiled) > 1 else ""
    return (
        f"{name} runs on the precompiled kernels of {origin[:7]}, not on its own: its changes "
        f"to {compiled[0]}{more} are not measured.",
    )
