"""All that needs a network or a compiler, done before any trial starts."""

from collections.abc import Callable
from pathlib import Path

from perfci.wire.results import Plan
from workers.environments.locks import LockStore
from workers.environments.models import fetch_model
from workers.servers.arms import Arm, prepare_arms
from workers.workspace.workspace import Workspace


def prepare(
    plan: Plan, workspace: Workspace, locks: LockStore, announce: Callable[[str], None]
) -> tuple[list[Arm], Path | None]:
    """Return the arms, and the model's tokenizer."""
    arms = prepare_arms(plan, workspace, locks, announce)
    if plan.scenario.model:
        announce(f"finding the model {plan.scenario.model}")
    # Base and head have the same targets, and a router leaves the model to its engine.
    servers = {arm.innermost.target_name: arm.innermost for arm in arms}.values()
    tokenizers = [
        fetch_model(plan.scenario, arm.target, arm.environment.cwd, workspace) for arm in servers
    ]
    return arms, next(filter(None, tokenizers), None)
