"""The program that `perfci doctor` runs, since the dashboard may not import the workers' code.

It reads {"given": SUITE or null, "projects": {NAME: SUITE}} and prints the checks, both as JSON.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict

from perfci.suite.model import Suite
from perfci.system.checks import Check
from workers.daemon.host_checks import check_host
from workers.daemon.suite_checks import check_for_current_vllm, check_suite
from workers.probes.gpus import find_gpus


def _checks(given: Suite | None, projects: dict[str, Suite]) -> Iterator[Check]:
    yield from check_host()
    if given:
        yield from check_suite(given)
    elif find_gpus() and not projects:
        yield from (_as_warning(check, check.name) for check in check_for_current_vllm())
    for project, suite in projects.items():
        if suite != given:
            yield from (
                _as_warning(each, f"{each.name} of {project}") for each in check_suite(suite)
            )


def _as_warning(check: Check, name: str) -> Check:
    """This host may never be asked to run that."""
    return Check(name, "warning" if check.state == "failed" else check.state, check.detail)


if __name__ == "__main__":
    asked = json.load(sys.stdin)
    checks = _checks(
        Suite.model_validate(asked["given"]) if asked["given"] else None,
        {name: Suite.model_validate(suite) for name, suite in asked["projects"].items()},
    )
    print(json.dumps([asdict(check) for check in checks]))
