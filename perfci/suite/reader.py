"""Read perfci.toml."""

import logging
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from perfci.errors import BadInput
from perfci.metrics import STEP_GAP
from perfci.suite.checks import problems_in
from perfci.suite.expansion import MAX_SCENARIOS, extended, swept
from perfci.suite.model import (
    CAPACITY,
    DERIVED_KEYS,
    Companion,
    ProjectTable,
    Scenario,
    Suite,
    Target,
)
from perfci.suite.parallelism import parallelism_warnings, with_derived_parallelism
from perfci.suite.problems import SuiteProblem, problem_of
from perfci.suite.spelling import RawTable, as_table, tidy
from perfci.suite.standard import chosen_names, sharing_a_launch
from perfci.suite.table import Table
from perfci.suite.workload import Workload
from perfci.system.text_files import read_text

MAX_SUITE_BYTES = 2**18
# TOML's parser slows quadratically with the parts of one dotted key.
MAX_DOTS_PER_LINE = 500
MAX_PROBLEMS_SHOWN = 10

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Table)


_USUAL_INSTALL = {"vllm": ("vllm",), "sglang": ("sglang",), "llumnix": (".[vllm]",), "command": ()}


def read_suite(path: Path) -> Suite:
    if path.is_dir():
        path = path / "perfci.toml"
    return parse_suite(read_text(path, MAX_SUITE_BYTES), str(path), path.absolute().parent)


def parse_suite(text: str, source: str, folder: Path | None) -> Suite:
    """Relative paths start at `folder`; `source` names the text in errors."""
    try:
        suite = _suite_of(_parse_toml(text), folder)
        # The scenarios of one table's `workloads` share their problems.
        problems = list(dict.fromkeys(map(str, problems_in(suite))))
    except SuiteProblem as problem:
        problems = [str(problem)]
    if problems:
        raise BadInput("\n".join(f"{source}: {each}" for each in problems[:MAX_PROBLEMS_SHOWN]))
    for name, scenario in {e.launch or e.name: e for e in suite.scenarios.values()}.items():
        for warning in parallelism_warnings(scenario, suite.targets).values():
            log.warning("%s: scenarios.%s: warning: %s", source, name, warning)
    return suite


def _parse_toml(text: str) -> RawTable:
    if len(text) > MAX_SUITE_BYTES:
        raise SuiteProblem("", f"larger than the limit of {MAX_SUITE_BYTES // 1024} KiB")
    too_deep = SuiteProblem("", "nested too deeply; a suite needs four levels at most")
    if any(line.count(".") > MAX_DOTS_PER_LINE for line in text.splitlines()):
        raise too_deep
    try:
        return tomllib.loads(text.removeprefix("\ufeff"))
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        remedy = "Correct that line"
        if any(mark in text for mark in "\u201c\u201d\u2018\u2019\u00a0"):
            remedy = "Replace curly quotes and no-break spaces with plain ones"
        if text.lstrip().startswith("```"):
            remedy = "Remove the ``` lines that came with it when it was pasted"
        raise SuiteProblem("", f"not valid TOML: {error}. {remedy}.") from error


def _suite_of(document: RawTable, folder: Path | None) -> Suite:
    tables = tidy(document, Suite.model_fields, "", folder)
    project = None
    if "project" in tables:
        keys = tidy(tables["project"], ProjectTable.model_fields, "project", folder)
        project = _validated(ProjectTable, keys, "project")
    raw_targets = {
        name: tidy(table, [*Target.model_fields, "extends"], f"targets.{name}", folder)
        for name, table in as_table(tables.get("targets", {}), "targets").items()
    }
    targets = {
        name: _target_of(extended(name, raw_targets), f"targets.{name}", folder)
        for name in raw_targets
    }
    scenarios = _scenarios_of(as_table(tables.get("scenarios", {}), "scenarios"), targets, folder)
    installing = {name: _completed_target(name, targets, scenarios) for name in targets}
    return Suite(project=project, targets=installing, scenarios=scenarios)


def _target_of(keys: RawTable, where: str, folder: Path | None) -> Target:
    listed = keys.get("processes", [])
    if not isinstance(listed, list):
        raise SuiteProblem(f"{where}.processes", f"start each with a [[{where}.processes]] line")
    processes = []
    for number, table in enumerate(listed, start=1):
        place = f"{where}.processes (number {number})"
        own = tidy(table, Companion.model_fields, place, folder)
        processes.append(_validated(Companion, own, place))
    return _validated(Target, {**keys, "processes": processes}, where)


def _scenarios_of(
    tables: RawTable, targets: dict[str, Target], folder: Path | None
) -> dict[str, Scenario]:
    if not tables:
        raise SuiteProblem("", 'there is no scenario; add a [scenarios.NAME] with a "subject"')
    scenarios: dict[str, Scenario] = {}
    for written_name, table in tables.items():
        for scenario in _scenarios_of_table(written_name, table, targets, folder):
            if scenario.name in scenarios:
                what = f'makes a second scenario named "{scenario.name}"; rename one'
                raise SuiteProblem(f"scenarios.{written_name}", what)
            scenarios[scenario.name] = scenario
        if len(scenarios) > MAX_SCENARIOS:
            raise SuiteProblem("scenarios", f"more than {MAX_SCENARIOS}; split the suite")
    return scenarios


def _scenarios_of_table(
    written_name: str, table: object, targets: dict[str, Target], folder: Path | None
) -> list[Scenario]:
    where = f"scenarios.{written_name}"
    known = [key for key in Scenario.model_fields if key not in DERIVED_KEYS]
    keys = tidy(table, [*known, "workloads"], where, folder)
    load = tidy(keys.pop("workload", {}), Workload.model_fields, f"{where}.workload", folder)
    given = keys.pop("workloads", None)
    scenarios = []
    for name, one, one_load in swept(written_name, keys, load):
        workload = _validated(Workload, one_load, f"{where}.workload")
        if workload.rate == "max":
            # Latencies depend on the rate that the search finds, so watch the capacity instead.
            watch = one.get("watch", [])
            if isinstance(watch, list) and CAPACITY not in watch:
                one["watch"] = [CAPACITY, *watch]
        scenario = _validated(Scenario, {**one, "name": name, "workload": workload}, where)
        scenarios.append(_completed_scenario(scenario, targets))
    if given is None:
        return scenarios
    names = chosen_names(given, f"{where}.workloads")
    if any(each.workload.rate == "max" for each in scenarios):
        raise SuiteProblem(where, 'rate = "max" excludes "workloads"; give it its own scenario')
    launches: dict[str, list[Scenario]] = {}
    for each in scenarios:
        mark = f"-x{each.instances}" if isinstance(keys.get("instances"), list) else ""
        launches.setdefault(written_name + mark, []).append(each)
    return [
        e for name, own in launches.items() for e in sharing_a_launch(name, own, names, targets)
    ]


def _validated(model: type[T], keys: RawTable, where: str) -> T:
    try:
        return model.model_validate(keys)
    except ValidationError as error:
        # A union has an error for each branch. The deepest is for the branch that was meant.
        raise problem_of(max(error.errors(), key=lambda each: len(each["loc"])), where) from None


def _completed_scenario(scenario: Scenario, targets: Mapping[str, Target]) -> Scenario:
    """Fill in the keys that follow from the scenario's targets and its device."""
    subject = targets.get(scenario.subject)
    if scenario.reference is None and subject and subject.fronts in targets:
        scenario = scenario.model_copy(update={"reference": subject.fronts})
    if not scenario.is_simulated:
        return with_derived_parallelism(scenario, targets)
    words = f"the device is a timer with steps {_step_length(scenario)}, and no model runs"
    watches_gap = "watch" not in scenario.model_fields_set
    return scenario.model_copy(
        update={
            "simulated": scenario.simulated or words,
            "gpus_per_instance": 0,
            "watch": (*scenario.watch, STEP_GAP) if watches_gap else scenario.watch,
        }
    )


def _step_length(scenario: Scenario) -> str:
    if isinstance(scenario.step_model, str):
        return f'that follow their batch as in "{scenario.step_model}"'
    return "that follow their batch" if scenario.step_model else f"of {scenario.step_ms:g} ms"


def _completed_target(
    name: str, targets: Mapping[str, Target], scenarios: Mapping[str, Scenario]
) -> Target:
    """Give an engine a default `install`. A vLLM reference of Llumnix shares Llumnix's."""
    target = targets[name]
    if target.install or target.installed_by or target.interpreter or target.image:
        return target
    subjects = {each.subject for each in scenarios.values() if each.reference == name}
    if target.kind == "vllm" and len(subjects) == 1:
        subject = targets.get(subject_name := subjects.pop())
        if subject and subject.kind == "llumnix" and not subject.image:
            return target.model_copy(update={"installed_by": subject_name})
    return target.model_copy(update={"install": _USUAL_INSTALL[target.kind]})
