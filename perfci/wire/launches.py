"""Which runs may be served by the same launches."""

import hashlib

from perfci.wire.results import Failure, Plan

# The rest of a plan says how to load a server or how to judge it, which each run does its own way.
_WHAT_IS_LAUNCHED = (
    *("kind", "repo", "folder", "targets", "head", "base", "trusted", "fetch_refs"),
    *("run_shared_reference", "base_pins", "head_pins"),
)
_OF_ONE_WORKLOAD = {"name", "standard_workload", "workload", "watch", "rounds"}


def launch_key(plan: Plan) -> str | None:
    """Plans with one key may go to `run_together`. None means that the plan runs alone."""
    if plan.scenario.launch is None or plan.kind == "profile":
        return None
    launched = plan.model_dump_json(include=set(_WHAT_IS_LAUNCHED))
    launched += plan.scenario.model_dump_json(exclude=_OF_ONE_WORKLOAD)
    return hashlib.sha256(launched.encode()).hexdigest()[:32]


def is_left_out(failure: Failure | None) -> bool:
    """Whether the run's workload is one that its server cannot take, which is nobody's fault."""
    return failure is not None and failure.cause == "not-served"
