"""All that needs a network or a compiler, done before any trial starts."""

from collections.abc import Callable
from pathlib import Path

from perfci.wire.results import Plan
from workers.environments.locks import LockStore
from workers.environments.models import model_folder, tokenizer_in
from workers.servers.arms import Arm, prepare_arms
from workers.workspace.workspace import Workspace


def prepare(
    plan: Plan, workspace: Workspace, locks: LockStore, announce: Callable[[str], None]
) -> tuple[list[Arm], Path | None]:
    """Return the arms, and the model's tokenizer."""
    arms = prepare_arms(plan, workspace, locks, announce)
    if plan.scenario.model:
        announce(f"finding the model {plan.scenario.model}")
    if folder := model_folder(plan):
        # A snapshot in the hub's cache is made of links to blobs two levels up.
        workspace.model_paths = [folder.parents[1] if folder.parent.name == "snapshots" else folder]
        workspace.show(*workspace.model_paths)
    return arms, tokenizer_in(folder)
