"""The command that repeats a run. It brings the run's own suite, as the file may change."""

import shlex
from pathlib import PurePath
from typing import Any

import tomli_w

from perfci.suite.secret_names import MASK, is_secret_name
from perfci.wire.masking import Secrets, masked_plan
from perfci.wire.results import Command, Plan

_END_OF_SUITE = "END_OF_SUITE"
# They say when a scenario runs, or name others, and nothing of what it measures.
_LEFT_OUT = {"name", "on", "labels", "stands_for"}
_SHELL_LINES = {"command", "args", "engine_args", "build", "stop"}


def command_for(plan: Plan, program: str = "perfci") -> str:
    """Several lines, for a POSIX shell. Secrets are masked. `program` may be a path."""
    suite = suite_text_of(plan)
    end = _END_OF_SUITE
    while end in suite:
        end += "_"
    if plan.folder is None:
        return f"{_command_line(plan, program, '/dev/stdin')} <<'{end}'\n{suite}{end}"
    # With no repository, targets run in the folder that holds their suite.
    path = str(PurePath(plan.folder, "perfci-repeat.toml"))
    return f"cat > {shlex.quote(path)} <<'{end}'\n{suite}{end}\n{_command_line(plan, program, path)}"


def suite_text_of(plan: Plan) -> str:
    """A suite with the plan's scenario alone."""
    scenario = masked_plan(plan).scenario
    tables: dict[str, Any] = {
        "targets": {
            name: target.model_dump(mode="json", exclude_defaults=True)
            for name, target in plan.targets.items()
        },
        "scenarios": {
            scenario.name: scenario.model_dump(
                mode="json", exclude_defaults=True, exclude=_LEFT_OUT
            )
        },
    }
    if plan.repo:
        tables = {"project": {"name": "repeat", "repo": plan.repo}, **tables}
    secrets = Secrets()
    secrets.learn_plan(plan)
    text = tomli_w.dumps(_masked("", tables, secrets))
    if MASK in text:
        text = f"# Put your own secret in place of each {MASK}.\n{text}"
    if not plan.trusted:
        text = f"# This runs code from a fork with no sandbox. Read that code first.\n{text}"
    return text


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
        # A lone subject has no other side; calibration is what measures it with no service.
        words = ["calibrate", suite, "--commit", plan.head]
    words.append(f"--scenario={plan.scenario.name}")
    if plan.kind == "profile" and words[0] in ("compare", "versus"):
        words.append("--profile")
    return shlex.join([program, *words])


def _masked(key: str, value: Any, secrets: Secrets) -> Any:
    if isinstance(value, dict):
        return {name: _masked(name, item, secrets) for name, item in value.items()}
    if isinstance(value, list):
        return [_masked(key, item, secrets) for item in value]
    if not isinstance(value, str):
        return value
    if is_secret_name(key):
        return MASK
    if key in _SHELL_LINES and _splits(value):
        argv = tuple(shlex.split(value))
        shown = secrets.masked_command(Command(argv=argv)).argv
        return value if shown == argv else shlex.join(shown)
    secrets.learn([value], {})
    return secrets.masked(value)


def _splits(line: str) -> bool:
    """A variable or a request's field may have such a name too, and hold anything."""
    try:
        shlex.split(line)
    except ValueError:
        return False
    return True
