"""Find this host's Docker or Podman, and query it."""

import json
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from typing import Any

from workers.failures import StageFailed

ANSWER_TIMEOUT_S = 60
_KNOWN = ("docker", "podman")


@dataclass(frozen=True)
class Runtime:
    # The program, with its global options.
    argv: tuple[str, ...]
    is_podman: bool
    # Whether root in a container is this user on the host.
    is_rootless: bool

    def __str__(self) -> str:
        return "Podman" if self.is_podman else "Docker"

    def inspect(self, kind: str, name: str) -> dict[str, Any] | None:
        """Describe an "image" or a "container", or return None if it does not exist."""
        done = self.call(kind, "inspect", "--", name)
        return None if done.returncode else dict(json.loads(done.stdout)[0])

    def call(self, *args: str) -> subprocess.CompletedProcess[str]:
        return _call([*self.argv, *args])


def find_runtimes() -> list[Runtime]:
    """Return the runtimes that answer: PERFCI_CONTAINER_RUNTIME, or else Docker and Podman."""
    chosen = setting_words("PERFCI_CONTAINER_RUNTIME")
    candidates = [chosen] if chosen else [[name] for name in _KNOWN if shutil.which(name)]
    runtimes, complaints = [], []
    for argv in candidates:
        try:
            runtimes.append(_identified(argv))
        except StageFailed as error:
            complaints.append(str(error))
    if not runtimes:
        raise StageFailed(
            "placement",
            f'a target\'s "image" needs Docker or Podman, and '
            f"{'; '.join(complaints) or 'neither is on PATH'}. Install one that this user may run, "
            'name it in PERFCI_CONTAINER_RUNTIME, or replace "image" with "install".',
        )
    return runtimes


def setting_words(name: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(name, ""))
    except ValueError as error:
        raise StageFailed(
            "placement", f"{name} cannot be read: {error}. Quote it as for a shell."
        ) from None


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].rstrip(".")[:400]


def _identified(argv: list[str]) -> Runtime:
    """Identify a runtime by its `info`, since a program named docker may be Podman."""
    done = _call([*argv, "info", "--format", "{{json .}}"])
    try:
        info = dict(json.loads(done.stdout))
    except (ValueError, TypeError):
        info = {}
    if done.returncode or not info or info.get("ServerErrors"):
        said = last_line(done.stderr or "\n".join(info.get("ServerErrors", [])))
        raise StageFailed("placement", f"`{argv[0]} info` failed: {said or 'no answer'}")
    if "host" in info:
        return Runtime(tuple(argv), True, bool(info["host"]["security"]["rootless"]))
    return Runtime(tuple(argv), False, "name=rootless" in (info.get("SecurityOptions") or []))


def _call(argv: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=ANSWER_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        reason = f"{argv[0]} gave no answer within {ANSWER_TIMEOUT_S} s"
        raise StageFailed("placement", reason) from None
    except OSError as error:
        raise StageFailed("placement", f"{argv[0]} cannot be run: {error.strerror}") from None


@dataclass(frozen=True)
class Image:
    runtime: Runtime
    # Containers start from the id, so that a tag that moves does not change a run halfway.
    id: str
    digest: str
    # Its WORKDIR, unless that is the root.
    workdir: str | None
    variables: dict[str, str]


def local_image(runtime: Runtime, name: str) -> Image | None:
    found = runtime.inspect("image", name)
    if found is None:
        return None
    config, image_id = found.get("Config") or {}, found["Id"].removeprefix("sha256:")
    variables = dict(line.partition("=")[::2] for line in config.get("Env") or [])
    published = [each.rpartition("@")[2] for each in found.get("RepoDigests") or []]
    return Image(
        runtime=runtime,
        id=image_id,
        # Under Docker, an image that was built here and never pushed has only its id.
        digest=found.get("Digest") or next(iter(published), f"sha256:{image_id}"),
        workdir=(config.get("WorkingDir") or "").rstrip("/") or None,
        variables=variables,
    )
