"""Which plans a worker can carry out. A worker refuses a suite key that it does not know."""

from typing import Any

from perfci.suite.defaults import without_defaults
from perfci.wire.results import Plan

FIRST_REVISION = 1
# What this release's workers offer. Raise it when plans gain something that a worker must obey.
PLAN_REVISION = 2

_FIRST_KEYS = {
    "scenario": {
        *("name", "subject", "reference", "model", "engine_args", "instances", "gpus_per_instance"),
        *("labels", "simulated", "on", "rounds", "max_rounds", "max_minutes", "min_effect_pct"),
        *("max_overhead_pct", "watch", "workload"),
    },
    "workload": {
        *("concurrency", "rate", "burstiness", "requests", "warmup_requests", "prompt_tokens"),
        *("output_tokens", "length_distribution", "prompt_spread_pct", "output_spread_pct"),
        *("shared_prefix_tokens", "shared_prefixes", "dataset", "goodput_ttft_ms"),
        *("goodput_tpot_ms", "goodput_e2e_ms", "stall_timeout_s"),
    },
    "target": {
        *("kind", "python", "interpreter", "install", "installed_by", "constraints", "overrides"),
        *("exclude_newer", "repo", "rev", "submodules", "build", "command", "stop", "processes"),
        *("args", "env", "protocol", "ready", "ready_timeout_s"),
    },
    "process": {"name", "command", "per_instance", "env", "ready", "stop"},
}
_LATER_METRICS = {"step_gap_ms", "server_memory_peak_mib"}


def revision_needed(plan: Plan) -> int:
    scenario, targets = plan.scenario, plan.targets.values()
    tables = [
        ("scenario", scenario),
        ("workload", scenario.workload),
        *(("target", target) for target in targets),
        *(("process", process) for target in targets for process in target.processes),
    ]
    has_later_key = any(
        not table.model_dump(exclude_defaults=True).keys() <= _FIRST_KEYS[kind]
        for kind, table in tables
    )
    # The first workers would read these without complaint, and then ignore them.
    has_later_order = plan.base_pins or plan.head_pins or not plan.known_slower
    if has_later_key or has_later_order or _LATER_METRICS.intersection(scenario.watch):
        return PLAN_REVISION
    return FIRST_REVISION


def plan_for_worker(plan_json: dict[str, Any], revision: int) -> dict[str, Any]:
    """A stored plan as a worker of that revision reads it."""
    plan = without_defaults(plan_json)
    if revision == FIRST_REVISION and plan["scenario"].get("rounds") == "auto":
        # It is the service that asks for more.
        plan["scenario"]["rounds"] = 1
    return plan
