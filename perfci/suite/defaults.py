"""Leave a plan's default keys unsaid, so a worker need know only the keys that a suite uses."""

from functools import cache
from typing import Any

from pydantic_core import to_jsonable_python

from perfci.suite.model import Companion, Scenario, Target
from perfci.suite.spelling import RawTable
from perfci.suite.table import Table
from perfci.suite.workload import Workload


def without_defaults(plan: RawTable) -> RawTable:
    """Of a plan's JSON. No default ever changes, since fingerprints leave them out too."""
    scenario = _stated(Scenario, plan["scenario"])
    if "workload" in scenario:
        scenario["workload"] = _stated(Workload, scenario["workload"])
    targets = {name: _stated(Target, table) for name, table in plan["targets"].items()}
    for target in targets.values():
        if "processes" in target:
            target["processes"] = [_stated(Companion, table) for table in target["processes"]]
    return {**plan, "scenario": scenario, "targets": targets}


def _stated(model: type[Table], table: RawTable) -> RawTable:
    defaults = _defaults_of(model)
    return {key: item for key, item in table.items() if (key, item) not in defaults}


@cache
def _defaults_of(model: type[Table]) -> list[tuple[str, Any]]:
    optional = {key: field for key, field in model.model_fields.items() if not field.is_required()}
    return [(key, to_jsonable_python(field.default)) for key, field in optional.items()]
