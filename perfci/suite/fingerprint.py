"""Which measurements belong in one series."""

import hashlib
import json

from perfci.suite.model import Scenario, Target

# Keys that decide when and how long to measure, or how to judge, but not what is measured.
_SCENARIO_POLICY = {
    *("name", "subject", "reference", "on", "rounds", "max_rounds", "max_minutes"),
    *("min_effect_pct", "max_overhead_pct", "watch", "labels", "stands_for"),
    *("launch", "workloads_in_launch"),
}
_TARGET_POLICY = {"installed_by", "fronts", "ready_timeout_s", "build_timeout_s"}


def fingerprint(scenario: Scenario, targets: dict[str, Target]) -> str:
    """Hash all that shapes a measurement. Defaults are left out, so new keys split no series."""

    def described(name: str | None) -> object:
        if name is None:
            return None
        target = targets[name]
        keys = target.model_dump(exclude_defaults=True, exclude=_TARGET_POLICY)
        behind = [described(target.fronts)] if target.fronts else []
        return [keys, described(target.installed_by), *behind]

    measured = [
        scenario.model_dump(exclude_defaults=True, exclude={*_SCENARIO_POLICY, "workload"}),
        scenario.workload.masked().model_dump(exclude_defaults=True, exclude={"stall_timeout_s"}),
        described(scenario.subject),
        described(scenario.reference),
    ]
    return hashlib.sha256(json.dumps(measured, sort_keys=True).encode()).hexdigest()[:16]
