"""Get an image onto this host, and remove those that perfci pulled long ago."""

import re
from contextlib import suppress
from typing import NoReturn

from perfci.system.home import home_dir
from perfci.system.processes import ProcessTree
from perfci.system.settings import whole_number
from perfci.system.watchdog import TimedOut, run_to_end
from workers.failures import StageFailed, clipped_log
from workers.images.runtime import Image, Runtime, find_runtimes, last_line, local_image
from workers.workspace.workspace import Workspace

PULL_TIMEOUT_S = 3600
# Docker's client is silent while its daemon downloads one layer, which may be gigabytes.
PULL_IDLE_TIMEOUT_S = 1200

# Neither runtime tells why a pull failed by its exit status.
_REGISTRY_TROUBLE = re.compile(
    r"dial tcp|no such host|timeout|timed out|deadline exceeded|connection (refused|reset)"
    r"|unreachable|\bEOF\b|toomanyrequests|too many requests|internal server error|bad gateway"
    r"|service unavailable|(status|code):? (429|5\d\d)\b",
    re.IGNORECASE,
)
# Docker takes a name with no registry for Docker Hub's. Podman wants an alias, or a list to search.
_SHORT_NAME = re.compile(r"short-name")
_NO_SUCH_IMAGE = re.compile(
    r"manifest unknown|name unknown|not found|not known|does not exist"
    r"|resource is denied|(status|code):? 404\b",
    re.IGNORECASE,
)


def fetch_image(name: str, key: str, workspace: Workspace, *, per_commit: bool) -> Image:
    """Pull an image unless the host has it. `key` is where the suite names the image."""
    runtimes = find_runtimes()
    for runtime in runtimes:
        if image := local_image(runtime, name):
            # Only images that perfci pulled have a record, whose time is that of their last use.
            if (record := home_dir("images") / image.id).exists():
                record.touch()
            return image
    # Podman gives this prefix to images that were built here, and no registry has them.
    if name.startswith("localhost/"):
        _fail_as_missing(name, key, "this host has no such image", per_commit)
    runtime = runtimes[0]
    workspace.before_building()
    _pull(runtime, name, key, workspace, per_commit)
    image = local_image(runtime, name)
    if image is None:
        raise StageFailed("worker", f"{runtime} pulled {name}, and then did not have it")
    (home_dir("images") / image.id).write_text(name)
    _remove_least_used(runtime)
    return image


def _pull(runtime: Runtime, name: str, key: str, workspace: Workspace, per_commit: bool) -> None:
    log = workspace.new_records_folder() / "pull.log"
    status = None
    pull = ProcessTree([*runtime.argv, "pull", "--", name], log_path=log, stop_grace_s=2)
    with suppress(TimedOut):
        status = run_to_end(
            pull,
            log,
            workspace.cancelled,
            timeout_s=PULL_TIMEOUT_S,
            idle_timeout_s=PULL_IDLE_TIMEOUT_S,
        )
    if status == 0:
        return
    log.write_bytes(clipped_log(log, workspace.secrets))
    said = last_line(log.read_text(errors="replace"))
    # The name itself may hold a word such as "timeout".
    why = said.replace(name, "")
    if status is None or _REGISTRY_TROUBLE.search(why):
        said = "the pull timed out" if status is None else said
        reason = f"the registry of {name} ({key}) is out of reach: {said}"
        raise StageFailed("install", reason, log, cause="registry")
    if _SHORT_NAME.search(why):
        reason = (
            f"{runtime} does not know which registry has {name}. Write the registry into {key}, "
            f'as in "docker.io/{name}".'
        )
        raise StageFailed("install", reason, log, cause="suite")
    if _NO_SUCH_IMAGE.search(why):
        _fail_as_missing(name, key, said, per_commit)
    reason = f"{name} cannot be pulled: {said}. Correct {key}, or log in to its registry."
    raise StageFailed("placement", reason, log)


def _fail_as_missing(name: str, key: str, said: str, per_commit: bool) -> NoReturn:
    if per_commit:
        reason = f"this commit has no image {name} ({said}). If it should have, correct {key}."
        raise StageFailed("install", reason, cause="not-published")
    raise StageFailed(
        "install", f"there is no image {name} ({said}). Correct {key}, or log in to its registry."
    )


def _remove_least_used(runtime: Runtime) -> None:
    """An engine's image takes gigabytes, and there may be one for every commit."""
    kept = whole_number("PERFCI_IMAGES_KEPT", least=4, most=1_000_000)
    records = sorted(home_dir("images").iterdir(), key=lambda record: record.stat().st_mtime)
    for record in records[:-kept]:
        # The runtime refuses while a container uses the image or it has a second name.
        runtime.call("image", "rm", "--", record.name)
        if local_image(runtime, record.name) is None:
            record.unlink(missing_ok=True)
