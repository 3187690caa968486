"""The environment of a target that runs from a container image."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from perfci.suite.model import Target
from perfci.system.watchdog import TimedOut, run_to_end
from workers.environments.environment import Environment
from workers.environments.inventory import INVENTORY_SCRIPT, Inventory, read_inventory
from workers.failures import StageFailed, clipped_log
from workers.images.container import runtime_error, start_container
from workers.images.pulling import fetch_image
from workers.images.runtime import Image
from workers.workspace.cache import key_of
from workers.workspace.workspace import Workspace

LISTING_TIMEOUT_S = 300

_NO_FIREWALL = (
    " Guarding its ports takes Docker 23 or Podman 4, with runc 1.1 or crun. Upgrade, or set "
    "PERFCI_PORTS=open to accept that other hosts can reach them."
)
_USUAL_PYTHONS = ("python3", "python")
_NOTHING = Inventory({}, frozenset(), frozenset(), frozenset(), frozenset())


def in_image(on_host: Environment, name: str, target: Target, workspace: Workspace) -> Environment:
    """`on_host` has the checkout, in which the target's `build` has run."""
    assert target.image
    tag = target.image.replace("{commit}", on_host.values["commit"])
    image = fetch_image(tag, f"targets.{name}.image", workspace, per_commit=tag != target.image)
    in_checkout = target.kind == "command" and image.workdir is None
    cwd = on_host.cwd if in_checkout else Path(image.workdir or "/")
    python, inventory = _python_in(image, name, target, cwd, workspace)
    if target.kind != "command" and target.kind not in inventory.engines:
        raise StageFailed(
            "install",
            f"{python} in {tag} has no {target.kind} package. Correct targets.{name}.image, or "
            'name the image\'s Python in "interpreter".',
        )
    written = str(target.model_dump(exclude={"image", "build"}))
    uses_commit = in_checkout or "{checkout}" in written or "{commit}" in written
    return replace(
        on_host,
        cwd=cwd,
        values=on_host.values | {"python": python},
        variables={},
        inventory=inventory,
        code_key=key_of(image.id, on_host.code_key if uses_commit else None),
        # Pins cannot change an image's packages.
        own_packages=tuple(inventory.packages),
        image=image,
    )


def _python_in(
    image: Image, name: str, target: Target, cwd: Path, workspace: Workspace
) -> tuple[str, Inventory]:
    """Find the image's Python and its packages. It may have none, as for a router in Go."""
    for python in _pythons_to_try(target.interpreter):
        output = _output_of([python, "-c", INVENTORY_SCRIPT], image, cwd, workspace)
        with suppress(ValueError):
            return python, read_inventory(output)
    if target.interpreter:
        raise StageFailed(
            "install",
            f"the image has no Python {target.interpreter}. Correct targets.{name}.interpreter.",
        )
    return _USUAL_PYTHONS[0], _NOTHING


def _pythons_to_try(interpreter: str | None) -> Sequence[str]:
    """As on a host, `interpreter` names a Python or an environment's folder."""
    if interpreter is None:
        return _USUAL_PYTHONS
    is_program = Path(interpreter).name.startswith("python")
    return [interpreter if is_program else f"{interpreter}/bin/python"]


def _output_of(argv: list[str], image: Image, cwd: Path, workspace: Workspace) -> str:
    log = workspace.new_records_folder() / "listing.log"
    tree = start_container(image, workspace, argv, {}, cwd, log, peers=()).tree
    try:
        status = run_to_end(tree, log, workspace.cancelled, timeout_s=LISTING_TIMEOUT_S)
    except TimedOut as error:
        raise StageFailed("placement", f"starting a {image.runtime} container {error}") from None
    workspace.fail_if_tampered_with("install")
    output = clipped_log(log, workspace.secrets).decode(errors="replace")
    if said := runtime_error(status, output):
        raise StageFailed(
            "placement",
            f"{image.runtime} cannot start a container: {said}. Give it the options "
            "that it needs in PERFCI_CONTAINER_RUNTIME or PERFCI_CONTAINER_OPTIONS."
            + (_NO_FIREWALL if "seccomp" in said.lower() else ""),
        )
    return output
