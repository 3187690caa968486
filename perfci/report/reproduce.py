"""The command that repeats a run. It brings the run's own suite, as the file may change."""

import shlex
from pathlib import PurePath
from typing import Any

import tomli_w

from perfci.suite.model import DERIVED_KEYS, Scenario
from perfci.suite.secret_names import MASK
from perfci.suite.standard import SHARED_KEYS
from perfci.suite.table import Table
from perfci.wire.harmless import shown_table
from perfci.wire.masking import Secrets, own_body, shown_command
from perfci.wire.results import Command, Plan

_END_OF_SUITE = "END_OF_SUITE"
# These keys say when a scenario runs or name other scenarios. They do not affect what it measures.
_LEFT_OUT = {*DERIVED_KEYS, "on", "labels", "stands_for"}


def command_for(plan: Plan, program: str = "perfci", *, may_read_suite: bool = False) -> str:
    """Return several lines for a POSIX shell, with secrets masked. `program` may be a path."""
    suite = suite_text_of(plan, may_read_suite=may_read_suite)
    end = _END_OF_SUITE
    while end in suite:
        end += "_"
    if plan.folder is None:
        return f"{_command_line(plan, program, '/dev/stdin')} <<'{end}'\n{suite}{end}"
    # With no repository, targets run in the folder that holds their suite.
    path = str(PurePath(plan.folder, "perfci-repeat.toml"))
    return (
        f"cat > {shlex.quote(path)} <<'{end}'\n{suite}{end}\n{_command_line(plan, program, path)}"
    )


def shell_line(command: Command) -> str:
    """Return a command that a trial ran, for a POSIX shell, with secrets masked."""
    shown = shown_command(command)
    variables = [f"{name}={shlex.quote(value)}" for name, value in shown.env.items()]
    line = " \\\n".join([*variables, shlex.join(shown.argv)])
    return f"cd {shlex.quote(shown.cwd)}\n{line}" if shown.cwd else line


def suite_text_of(plan: Plan, *, may_read_suite: bool = False) -> str:
    """Return a suite with the plan's scenario alone."""
    targets = {name: _keys_of(target) for name, target in plan.targets.items()}
    name, scenario = _scenario_table(plan.scenario)
    project = {"name": "repeat", "repo": plan.repo}
    if not may_read_suite:
        targets = {name: shown_table(target, lambda _: MASK) for name, target in targets.items()}
        scenario, project = (shown_table(each, lambda _: MASK) for each in (scenario, project))
    tables = {"targets": targets, "scenarios": {name: scenario}}
    secrets = Secrets()
    secrets.learn_plan(plan)
    text = secrets.without_named(
        tomli_w.dumps({"project": project, **tables} if plan.repo else tables)
    )
    if MASK in text:
        text = f"# Put your own secret, or the suite's value, in place of each {MASK}.\n{text}"
    if not plan.trusted:
        text = f"# Read this code first, and never run that of a fork with no sandbox.\n{text}"
    return text


def _keys_of(table: Table) -> dict[str, Any]:
    return table.model_dump(mode="json", exclude_defaults=True, exclude=_LEFT_OUT)


def _scenario_table(scenario: Scenario) -> tuple[str, dict[str, Any]]:
    """Return a scenario's name and keys. A standard workload is given by name, as in a suite."""
    keys = _keys_of(scenario)
    if not (scenario.standard_workload and scenario.launch):
        return scenario.name, keys
    written = keys.pop("workload", {}) | {"body": own_body(scenario)}
    workload = {key: value for key, value in written.items() if key in SHARED_KEYS and value}
    return scenario.launch, keys | {"workloads": [scenario.standard_workload], "workload": workload}


def _command_line(plan: Plan, program: str, suite: str) -> str:
    pins = {name for name in plan.base_pins if name in plan.head_pins}
    moved = sorted(name for name in pins if plan.base_pins[name] != plan.head_pins[name])
    if moved and plan.base == plan.head:
        good, bad = plan.base_pins[moved[0]], plan.head_pins[moved[0]]
        words = ["bisect", suite, "--package", moved[0], "--good", good, "--bad", bad]
    elif plan.base is not None:
        words = ["compare", suite, "--base", plan.base, "--head", plan.head]
    elif plan.scenario.reference is not None:
        words = ["versus", suite, *(["--commit", plan.head] if plan.head else [])]
    else:
        words = ["run", suite, "--commit", plan.head]
    words.append(f"--scenario={plan.scenario.name}")
    if plan.kind == "profile" and words[0] in ("compare", "versus"):
        words.append("--profile")
    return ("" if plan.trusted else "PERFCI_SANDBOX=all ") + shlex.join([program, *words])
