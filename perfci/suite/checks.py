"""Rules that span keys or tables."""

import difflib
import re
from collections.abc import Iterator

from perfci.metrics import GAP_INSTRUCTIONS, METRICS, is_counted
from perfci.suite.model import INSTALL_KEYS, Companion, ProjectTable, Scenario, Suite, Target
from perfci.suite.placeholders import (
    PLACEHOLDER,
    PLACEHOLDERS,
    PROCESS_FIELDS,
    UPSTREAM,
    UPSTREAM_PLACEHOLDERS,
)
from perfci.suite.problems import SuiteProblem, unknown

MAX_NAME_LENGTH = 100

_PROJECT_FORMS = {
    "name": (r"[A-Za-z0-9][\w.-]{0,63}", "up to 64 letters, digits, dots, dashes or underscores"),
    "repo": (r"[^\s-].*", "a git URL or the path of a clone"),
    "branch": (r"[^\s~^:?*\[\\-][^\s~^:?*\[\\]*", 'a branch name such as "main"'),
    "github": (r"[\w.-]+/[\w.-]+", 'an owner and a repository, such as "your-org/llumnix"'),
    "notify": (r"[^\s@<>,;]+@[^\s@<>,;]+", 'a list of addresses such as ["perf@example.org"]'),
}
_IMAGE = re.compile(r"[A-Za-z0-9][\w.:/@-]{0,500}", re.ASCII)
# Flags that perfci sets itself, or that would do harm.
_REFUSED_FLAGS = {
    "--port": "perfci picks a free port",
    "--initial-instances": 'set the scenario\'s "instances"',
    "--launch-ray-cluster": "it stops every Ray process on the host; perfci starts a private head",
}


def problems_in(suite: Suite) -> Iterator[SuiteProblem]:
    if suite.project:
        yield from _project_problems(suite.project)
    for name, target in suite.targets.items():
        yield from _target_problems(f"targets.{name}", target, suite)
    for name, scenario in suite.scenarios.items():
        yield from _scenario_problems(f"scenarios.{scenario.launch or name}", scenario, suite)
    for name in (*suite.targets, *suite.scenarios):
        if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
            rule = f"use 1 to {MAX_NAME_LENGTH} printable characters"
            yield SuiteProblem("", f"{name!r:.120} cannot name a target or scenario; {rule}")


def _project_problems(project: ProjectTable) -> Iterator[SuiteProblem]:
    for key, (pattern, form) in _PROJECT_FORMS.items():
        value = getattr(project, key)
        for text in value if isinstance(value, tuple) else [value]:
            if text is not None and not re.fullmatch(pattern, text, re.ASCII):
                yield SuiteProblem(f"project.{key}", f"must be {form}, not {text!r:.80}")


def _target_problems(where: str, target: Target, suite: Suite) -> Iterator[SuiteProblem]:
    if target.kind == "command" and not (target.command or "").strip():
        example = 'command = "{python} server.py --port {port}"'
        yield SuiteProblem(where, f'the key "command" is required; add one such as {example}')
    if target.kind != "command":
        if target.command:
            yield SuiteProblem(f"{where}.command", 'needs kind = "command"; or put flags in "args"')
        yield from _flag_problems(f"{where}.args", target.args)
    if target.kind == "llumnix" and target.protocol not in (None, "generate"):
        yield SuiteProblem(f"{where}.protocol", 'this Llumnix server speaks only "generate"')
    if target.installed_by and (target.install or target.interpreter):
        yield SuiteProblem(where, '"installed_by" excludes "install" and "interpreter"; keep one')
    if target.installed_by:
        installer = suite.targets.get(target.installed_by)
        if installer is None:
            what = unknown("target", target.installed_by, suite.targets)
            yield SuiteProblem(f"{where}.installed_by", what)
        elif installer.installed_by or installer.image:
            what = f'"{target.installed_by}" installs nothing itself; name a target that does'
            yield SuiteProblem(f"{where}.installed_by", what)
    if target.rev and not (target.repo or suite.project):
        yield SuiteProblem(f"{where}.rev", 'needs a repository; add "repo", or a [project]')
    if target.processes and target.kind != "command":
        yield SuiteProblem(f"{where}.processes", 'needs kind = "command"')
    if target.image:
        yield from _image_problems(where, target)
    if target.fronts is not None:
        yield from _fronts_problems(where, target, suite)
    started = [UPSTREAM] if target.fronts else []
    for process in target.processes:
        if process.name in started:
            yield SuiteProblem(f"{where}.processes", f'two are named "{process.name}"; rename one')
        place = f"{where}.processes.{process.name}"
        yield from _process_problems(place, process, _placeholders_of(target, started))
        started.append(process.name)
    yield from _process_problems(where, target, _placeholders_of(target, started))


def _image_problems(where: str, target: Target) -> Iterator[SuiteProblem]:
    for key in INSTALL_KEYS:
        if getattr(target, key):
            yield SuiteProblem(where, f'"image" takes the place of "{key}"; keep one')
    if not _IMAGE.fullmatch(str(target.image).replace("{commit}", "0")):
        form = 'an image such as "vllm/vllm-openai:nightly-{commit}", with no other placeholder'
        yield SuiteProblem(f"{where}.image", f"must be {form}, not {target.image!r:.80}")


def _fronts_problems(where: str, target: Target, suite: Suite) -> Iterator[SuiteProblem]:
    engine = suite.targets.get(str(target.fronts))
    if target.kind != "command":
        yield SuiteProblem(f"{where}.fronts", 'needs kind = "command"')
    elif engine is None:
        yield SuiteProblem(f"{where}.fronts", unknown("target", str(target.fronts), suite.targets))
    elif engine.fronts:
        what = f'"{target.fronts}" is in front of a target itself; name the engine'
        yield SuiteProblem(f"{where}.fronts", what)


def _placeholders_of(target: Target, started: list[str]) -> list[str]:
    of_processes = [f"{name}.{field}" for name in started for field in PROCESS_FIELDS]
    return [*PLACEHOLDERS, *(UPSTREAM_PLACEHOLDERS if target.fronts else ()), *of_processes]


def _process_problems(
    where: str, process: Target | Companion, known: list[str]
) -> Iterator[SuiteProblem]:
    if process.ready and not re.fullmatch(r"/[!-~]*", process.ready):
        yield SuiteProblem(f"{where}.ready", 'must be a URL path such as "/health"')
    for name in process.env:
        if not re.fullmatch(r"[^=\0]+", name):
            yield SuiteProblem(f"{where}.env", f"{name!r} cannot name a variable; rename it")
    for key in ("command", "args", "build", "stop"):
        for name in PLACEHOLDER.findall(getattr(process, key, None) or ""):
            # Other braces belong to the command, so only a near miss counts as a typo.
            close = difflib.get_close_matches(name.lower(), known, cutoff=0.75)
            if name in UPSTREAM_PLACEHOLDERS and name not in known:
                what = f'{{{name}}} needs "fronts"; name the target whose instances it means'
                yield SuiteProblem(f"{where}.{key}", what)
            elif name not in known and (close or name.partition(".")[2] in PROCESS_FIELDS):
                yield SuiteProblem(f"{where}.{key}", unknown("placeholder", name, known))


def _scenario_problems(where: str, scenario: Scenario, suite: Suite) -> Iterator[SuiteProblem]:
    roles = {"subject": scenario.subject, "reference": scenario.reference}
    named = {role: name for role, name in roles.items() if name is not None}
    for role, name in named.items():
        if name not in suite.targets:
            yield SuiteProblem(f"{where}.{role}", unknown("target", name, suite.targets))
    targets = [suite.targets[name] for name in named.values() if name in suite.targets]
    targets += [suite.targets[each.fronts] for each in targets if each.fronts in suite.targets]
    engines = any(target.kind != "command" for target in targets)
    if engines:
        yield from _flag_problems(f"{where}.engine_args", scenario.engine_args)
    if not scenario.model and (engines or any("{model}" in str(target) for target in targets)):
        yield SuiteProblem(where, 'the key "model" is required; add a hub name or a folder')
    yield from _device_problems(where, scenario, suite)
    if scenario.max_overhead_pct is not None and not scenario.reference:
        yield SuiteProblem(f"{where}.max_overhead_pct", 'needs a "reference" to compare with')
    for metric in scenario.watch:
        if metric not in METRICS:
            yield SuiteProblem(f"{where}.watch", unknown("metric", metric, METRICS))
    if isinstance(scenario.min_effect_pct, dict):
        for metric in scenario.min_effect_pct.keys() - {"default", *METRICS}:
            what = unknown("metric", metric, ["default", *METRICS])
            yield SuiteProblem(f"{where}.min_effect_pct", what)


def _device_problems(where: str, scenario: Scenario, suite: Suite) -> Iterator[SuiteProblem]:
    if scenario.device is None:
        if GAP_INSTRUCTIONS in scenario.watch:
            yield SuiteProblem(f"{where}.watch", f'{GAP_INSTRUCTIONS} needs device = "simulated"')
        elif is_counted(scenario.watch) and scenario.gpus_per_instance:
            what = 'instructions cannot be counted on GPUs; watch them with device = "simulated"'
            yield SuiteProblem(f"{where}.watch", what)
        for key in ("step_ms", "step_model", "draft_acceptance_pct", "stands_for"):
            if key in scenario.model_fields_set:
                yield SuiteProblem(f"{where}.{key}", 'needs device = "simulated"')
        return
    if scenario.step_model and "step_ms" in scenario.model_fields_set:
        yield SuiteProblem(where, '"step_model" takes the place of "step_ms"; keep one')
    real = [each for each in suite.scenarios.values() if not each.is_simulated]
    if scenario.stands_for is not None and not any(e.answers_to(scenario.stands_for) for e in real):
        names = dict.fromkeys(each.launch or each.name for each in real)
        what = unknown("GPU scenario", scenario.stands_for, names)
        yield SuiteProblem(f"{where}.stands_for", what)


def _flag_problems(where: str, line: str) -> Iterator[SuiteProblem]:
    for word in line.split():
        flag = word.strip("'\"").partition("=")[0].replace("_", "-")
        # argparse accepts any unambiguous prefix.
        flag = "--launch-ray-cluster" if flag.startswith("--launch-r") else flag
        if flag in _REFUSED_FLAGS:
            yield SuiteProblem(where, f"remove {flag}: {_REFUSED_FLAGS[flag]}")
