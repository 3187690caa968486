"""Expand `extends` and sweeps, so that the rest of perfci sees plain targets and scenarios."""

import itertools
import math

from perfci.suite.model import INSTALL_KEYS
from perfci.suite.problems import SuiteProblem, unknown
from perfci.suite.spelling import RawTable

MAX_SCENARIOS = 200
MAX_EXTENDS_DEPTH = 20

_CODE_SOURCES = {"install", "installed_by", "interpreter", "image"}
# Each key that may list several values, and the letter that marks it in a scenario's name.
_SWEEPS = {"instances": "x", "concurrency": "c", "rate": "r"}


def extended(name: str, targets: dict[str, RawTable], chain: tuple[str, ...] = ()) -> RawTable:
    """Add its ancestors' keys to a target: `env` merges, `args` appends, and the rest replace."""
    own = dict(targets[name])
    if "extends" not in own:
        return own
    parent, where = own.pop("extends"), f"targets.{name}.extends"
    if not isinstance(parent, str) or parent not in targets:
        raise SuiteProblem(where, unknown("target", str(parent), targets))
    if parent in (*chain, name):
        circle = " -> ".join((*chain, name, parent))
        raise SuiteProblem(where, f"goes in a circle ({circle}); remove one link")
    if len(chain) >= MAX_EXTENDS_DEPTH:
        raise SuiteProblem(where, f"is more than {MAX_EXTENDS_DEPTH} deep; flatten it")
    inherited = extended(parent, targets, (*chain, name))
    if own.keys() & _CODE_SOURCES:
        replaced = _CODE_SOURCES | set(INSTALL_KEYS if "image" in own else ())
        inherited = {key: value for key, value in inherited.items() if key not in replaced}
    merged = inherited | own
    if isinstance(inherited.get("env"), dict) and isinstance(own.get("env"), dict):
        merged["env"] = inherited["env"] | own["env"]
    if isinstance(inherited.get("args"), str) and isinstance(own.get("args"), str):
        merged["args"] = f"{inherited['args']} {own['args']}"
    return merged


def swept(
    name: str, scenario: RawTable, workload: RawTable
) -> list[tuple[str, RawTable, RawTable]]:
    """Return a name, a scenario and a workload for each combination of the listed values."""
    keys = scenario | workload
    lists = {key: keys[key] for key in _SWEEPS if isinstance(keys.get(key), list)}
    if not 1 <= math.prod(map(len, lists.values())) <= MAX_SCENARIOS:
        raise SuiteProblem(
            f"scenarios.{name}",
            f"the lists of {' and '.join(lists)} must make 1 to {MAX_SCENARIOS} combinations",
        )
    combinations = (
        dict(zip(lists, row, strict=True)) for row in itertools.product(*lists.values())
    )
    return [
        (
            name + "".join(f"-{_SWEEPS[key]}{value}" for key, value in chosen.items()),
            {key: chosen.get(key, value) for key, value in scenario.items()},
            {key: chosen.get(key, value) for key, value in workload.items()},
        )
        for chosen in combinations
    ]
