"""The validated values of a suite.

The comment above a key, or above several, is its row in docs/suites.md. After an edit, run
`python -m tests.support.manual_tables`.
"""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StrictInt

from perfci.errors import BadInput
from perfci.metrics import metric_named
from perfci.suite.problems import unknown
from perfci.suite.step_models import SHIPPED, StepModel, StepModelChoice
from perfci.suite.table import Table
from perfci.suite.workload import Protocol, Workload

Trigger = Literal["push", "pull_request", "nightly", "manual"]

DEFAULT_WATCH = ("ttft_mean_ms", "ttft_p90_ms", "tpot_p50_ms", "output_tokens_per_s")
DEFAULT_MIN_EFFECT_PCT = 2.0
# One run's TTFT is about five times noisier than its TPOT, so 2% is out of an ordinary run's reach.
DEFAULT_TTFT_MIN_EFFECT_PCT = 10.0
MEMORY_PER_REQUEST = "memory_per_request_kib"
CAPACITY = "capacity_per_s"
# Memory grows by whole pages, and a search for capacity ends on a grid of rates.
_COARSE_MIN_EFFECT_PCT = {MEMORY_PER_REQUEST: 5.0, CAPACITY: 10.0}
# The keys of a scenario that perfci sets, and that no suite may hold.
DERIVED_KEYS = ("name", "launch", "standard_workload", "workloads_in_launch")
# The keys of a target that an image takes the place of.
INSTALL_KEYS = (
    *("install", "installed_by", "python", "constraints", "overrides"),
    *("exclude_newer", "build_requires"),
)
# What a sweep adds to a scenario's name.
_SWEEP_MARKS = r"(-[xcr][\d.e+-]+)*"


def _splits_like_a_shell_line(line: str) -> str:
    try:
        shlex.split(line)
    except ValueError as error:
        raise ValueError(f"cannot be split into words ({error}); check its quotes") from error
    return line


ShellLine = Annotated[str, AfterValidator(_splits_like_a_shell_line)]
MAX_LABELS = 8
LABEL_PATTERN = r"^[a-z0-9][a-z0-9._-]{0,39}$"
Label = Annotated[str, Field(pattern=LABEL_PATTERN)]
Percent = Annotated[float, Field(gt=0, lt=100, strict=True)]


class ProjectTable(Table):
    # Up to 64 letters, digits, dots, dashes or underscores.
    name: str
    # A git URL, or the path of a clone.
    repo: str
    # Its first-parent commits are tracked.
    branch: str = "main"
    # `OWNER/REPO`, whose pull requests are checked.
    github: str | None = None
    # Who gets alert mail, and whether the culprit's author does.
    notify: tuple[str, ...] = ()
    notify_author: bool = False
    # How often to look for commits; 0 is never.
    poll_s: float = Field(60, ge=0)
    # With `"requested"`, only those with this label, or a `/perfci run`.
    pull_requests: Literal["all", "requested"] = "all"
    pull_request_label: str = "perfci"
    # Whether draft pull requests are checked.
    drafts: bool = True
    # Globs. A commit that touches none of the first, or only the second, is not measured.
    paths: tuple[str, ...] = ()
    ignore_paths: tuple[str, ...] = ()
    # The project's budget.
    daily_gpu_hours: float | None = Field(None, gt=0)


class Companion(Table):
    """A process that a `command` target needs beside its own, such as a scheduler or an engine."""

    name: str = Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")
    command: ShellLine = Field(min_length=1)
    per_instance: bool = False
    env: dict[str, str] = {}
    ready: str | None = None
    stop: ShellLine | None = None


class Target(Table):
    # See above.
    kind: Literal["vllm", "sglang", "llumnix", "command"]
    # A version or a path to install for. uv downloads one that is missing.
    python: str | None = None
    # An existing environment, in place of an install. A subject then runs from the checkout.
    interpreter: str | None = None
    # Requirements, resolved in the checkout. Engines have a default; with none, `{python}` is the
    # worker's.
    install: tuple[str, ...] = ()
    # Use that target's dependencies, without its own package, as a vLLM reference of Llumnix does.
    installed_by: str | None = None
    # As in uv. An item ending in `.txt` is a file in the checkout.
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    exclude_newer: str | None = None
    # What building the checkout needs and does not declare.
    build_requires: tuple[str, ...] = ()
    # The limit of each step of an install or a build.
    build_timeout_s: float | None = Field(None, gt=0)
    # A container image, in place of an install. It may hold `{commit}`.
    image: str | None = Field(None, min_length=1)
    # The target before whose instances this command runs.
    fronts: str | None = None
    # Take the code from elsewhere. A branch is resolved once for each run.
    repo: str | None = None
    rev: str | None = None
    # Check out git submodules too.
    submodules: bool = False
    # Run in the checkout once for each commit, after the install.
    build: ShellLine | None = None
    # Split as by a shell, and run without one.
    command: ShellLine | None = None
    # Stops a server outside the process tree, even when the worker is killed.
    stop: ShellLine | None = None
    # Others that `command` needs; see below.
    processes: tuple[Companion, ...] = Field((), max_length=32)
    # More flags, after `engine_args` or `command`.
    args: ShellLine = ""
    # Variables for the install, the build and the server.
    env: dict[str, str] = {}
    # By default `openai-completions`, or Llumnix's `generate`. A reference follows its subject.
    protocol: Protocol | None = None
    # The readiness route, and its deadline: 900 s, 300 s for commands, or `max_minutes` if less (at
    # least 20 s).
    ready: str | None = None
    ready_timeout_s: float | None = Field(None, gt=0)


class Scenario(Table):
    name: str
    # The target under test, and the one to hold it against.
    subject: str
    reference: str | None = None
    # A Hugging Face name, or a folder (`./`, `~/` or `/`). Engines need one.
    model: str | None = None
    # Flags for both targets. A command gets them at `{engine_args}`.
    engine_args: ShellLine = ""
    # Servers that share the load.
    instances: StrictInt = Field(1, ge=1, le=256)
    # By default 1, or what the parallel sizes ask. 0 is the CPU, as is a command's default with no
    # GPU.
    gpus_per_instance: StrictInt | None = Field(None, ge=0, le=64)
    # Only a worker with all of these takes its runs.
    labels: tuple[Label, ...] = Field((), max_length=MAX_LABELS)
    # What is not real here, in words shown with every result.
    simulated: str | None = None
    # `"simulated"` runs the engine over a timer, with no GPU.
    device: Literal["simulated"] | None = None
    # The simulated step: a constant, or a model that follows the batch.
    step_ms: float = Field(20, ge=1, le=10_000, strict=True)
    step_model: StepModelChoice = None
    # The share of speculative drafts that the device accepts.
    draft_acceptance_pct: float = Field(70, ge=0, le=100, strict=True)
    # The GPU scenario whose faults may be searched for in this one.
    stands_for: str | None = None
    # Also `nightly` and `manual`.
    on: tuple[Trigger, ...] = ("push", "pull_request")
    # Of a track run; `"auto"` is one, and more in doubt.
    rounds: Annotated[StrictInt, Field(ge=1, le=200)] | Literal["auto"] = 3
    # Limits of a comparison. No round but the first starts that would end too late.
    max_rounds: StrictInt = Field(30, ge=1, le=200)
    max_minutes: float | None = Field(None, gt=0)
    # The smallest change that matters, or a table by metric with a `default`. It is 2, but 10 for
    # TTFT and capacity, and 5 for leaks.
    min_effect_pct: Percent | dict[str, Percent] | None = None
    # A budget against the reference.
    max_overhead_pct: float | None = Field(None, ge=0)
    # The metrics that decide a verdict. The simulated device adds `step_gap_ms` to the default.
    watch: tuple[str, ...] = Field(DEFAULT_WATCH, min_length=1)
    # The requests to send.
    workload: Workload = Workload()
    # `workloads` sets the next three. Scenarios with one `launch` are served by the same launches.
    launch: str | None = None
    standard_workload: str | None = None
    workloads_in_launch: int = 1

    @property
    def is_simulated(self) -> bool:
        """Whether it runs on the simulated device."""
        return self.device == "simulated"

    @property
    def step(self) -> StepModel:
        """What a step of the simulated device costs."""
        if isinstance(self.step_model, str):
            return SHIPPED[self.step_model]
        return self.step_model or StepModel(base_ms=self.step_ms)

    @property
    def gpus(self) -> int:
        """How many GPUs its instances take together, on a host that has GPUs."""
        each = 1 if self.gpus_per_instance is None else self.gpus_per_instance
        return 0 if self.is_simulated else self.instances * each

    @property
    def track_rounds(self) -> int:
        """The rounds that a track run takes. With "auto", the service asks for more in doubt."""
        return 1 if self.rounds == "auto" else self.rounds

    def answers_to(self, name: str) -> bool:
        """Whether `name` is this scenario's, or that of the table that was expanded into it."""
        pattern = re.escape(name) + _SWEEP_MARKS
        return any(re.fullmatch(pattern, own) for own in (self.name, self.launch) if own)

    def stands_in_for(self, other: "Scenario") -> bool:
        """Whether `stands_for` names the other scenario, and both have the same workload name."""
        if self.stands_for is None or not other.answers_to(self.stands_for):
            return False
        return (self.standard_workload or "plain") == (other.standard_workload or "plain")

    def offset_of(self, metric: str, figures: Mapping[str, float] | None = None) -> float:
        """Return what is added to both values of a metric before a percentage is taken of them."""
        return metric_named(metric).offset(self.step.base_ms, figures)

    def min_effect_pct_of(self, metric: str) -> float:
        """Return the smallest change of this metric that matters."""
        setting = self.min_effect_pct
        if isinstance(setting, dict):
            names = (metric, metric_named(metric).part_of, "default")
            setting = next((setting[name] for name in names if name in setting), None)
        if setting is not None:
            return setting
        if metric.startswith("ttft_"):
            return DEFAULT_TTFT_MIN_EFFECT_PCT
        return _COARSE_MIN_EFFECT_PCT.get(metric, DEFAULT_MIN_EFFECT_PCT)


def by_launch(scenarios: Iterable[Scenario]) -> list[list[Scenario]]:
    """Group the scenarios that share launches. Each other scenario is a group by itself."""
    groups: dict[str, list[Scenario]] = {}
    for each in scenarios:
        groups.setdefault(each.launch or each.name, []).append(each)
    return list(groups.values())


class Suite(Table):
    """Paths are absolute and `extends` is resolved, so a suite means the same anywhere."""

    project: ProjectTable | None = None
    targets: dict[str, Target]
    scenarios: dict[str, Scenario]

    def scenarios_named(self, names: Iterable[str]) -> list[Scenario]:
        """Return the named scenarios, or all if none is named. An unknown name raises BadInput.

        The name of a table means all the scenarios that its sweep or its `workloads` make.
        """
        found: dict[str, Scenario] = {}
        for name in names:
            meant = {n: each for n, each in self.scenarios.items() if each.answers_to(name)}
            if not meant:
                tables = [each.launch for each in self.scenarios.values() if each.launch]
                raise BadInput(unknown("scenario", name, dict.fromkeys([*tables, *self.scenarios])))
            if name in meant and not meant[name].launch:
                meant = {name: meant[name]}
            found |= meant
        return list((found or self.scenarios).values())

    def stand_in_for(self, scenario: Scenario) -> Scenario | None:
        """Return the simulated scenario in which that scenario's faults may be searched for."""
        candidates = [each for each in self.scenarios.values() if each.stands_in_for(scenario)]
        if scenario.device or not candidates:
            return None
        return min(candidates, key=lambda each: abs(each.instances - scenario.instances))

    def targets_of(self, scenario: Scenario) -> dict[str, Target]:
        """Return the subject, the reference, the engines behind them, and what installs each."""
        names = [name for name in (scenario.subject, scenario.reference) if name]
        names += [engine for name in names if (engine := self.targets[name].fronts)]
        names += [installer for name in names if (installer := self.targets[name].installed_by)]
        return {name: self.targets[name] for name in names}
