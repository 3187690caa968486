"""The validated values of a suite."""

import re
import shlex
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StrictInt

from perfci.metrics import STEP_GAP
from perfci.suite.table import Table
from perfci.suite.workload import Protocol, Workload

Trigger = Literal["push", "pull_request", "nightly", "manual"]

DEFAULT_WATCH = ("ttft_mean_ms", "ttft_p90_ms", "tpot_p50_ms", "output_tokens_per_s")
DEFAULT_MIN_EFFECT_PCT = 2.0
# One run's TTFT is about five times noisier than its TPOT, so 2% is out of an ordinary run's reach.
DEFAULT_TTFT_MIN_EFFECT_PCT = 10.0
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


class Project(Table):
    name: str
    repo: str
    branch: str = "main"
    github: str | None = None
    notify: tuple[str, ...] = ()
    notify_author: bool = False
    poll_s: float = Field(60, ge=0)
    pull_requests: Literal["all", "requested"] = "all"
    pull_request_label: str = "perfci"
    # Whether draft pull requests are checked.
    drafts: bool = True
    # Globs. A commit that touches none of `paths`, or only `ignore_paths`, is not measured.
    paths: tuple[str, ...] = ()
    ignore_paths: tuple[str, ...] = ()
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
    kind: Literal["vllm", "llumnix", "command"]
    python: str | None = None
    interpreter: str | None = None
    install: tuple[str, ...] = ()
    installed_by: str | None = None
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    exclude_newer: str | None = None
    # For building the checkout's own packages, where they do not declare it themselves.
    build_requires: tuple[str, ...] = ()
    # The longest that one step of an install or a build may take.
    build_timeout_s: float | None = Field(None, gt=0)
    # A container image, in place of an install. It may hold {commit}.
    image: str | None = Field(None, min_length=1)
    # Another target, before all of whose instances this command runs once.
    fronts: str | None = None
    repo: str | None = None
    rev: str | None = None
    submodules: bool = False
    build: ShellLine | None = None
    command: ShellLine | None = None
    stop: ShellLine | None = None
    # Started in this order, each once the one before is ready; `command` comes last.
    processes: tuple[Companion, ...] = Field((), max_length=32)
    args: ShellLine = ""
    env: dict[str, str] = {}
    protocol: Protocol | None = None
    ready: str | None = None
    ready_timeout_s: float | None = Field(None, gt=0)


class Scenario(Table):
    name: str
    subject: str
    reference: str | None = None
    model: str | None = None
    engine_args: ShellLine = ""
    instances: StrictInt = Field(1, ge=1, le=256)
    # None, for `command` subjects only: one each where the host has GPUs, and the CPU elsewhere.
    gpus_per_instance: StrictInt | None = Field(None, ge=0, le=64)
    # Only a worker with all of these takes its runs.
    labels: tuple[Label, ...] = Field((), max_length=MAX_LABELS)
    # What is not real here, in words; shown wherever this scenario's results are.
    simulated: str | None = None
    device: Literal["simulated"] | None = None
    # How long the simulated device takes for one step.
    step_ms: float = Field(20, ge=1, le=10_000, strict=True)
    # The GPU scenario whose faults may be searched for in this simulated one.
    stands_for: str | None = None
    on: tuple[Trigger, ...] = ("push", "pull_request")
    # Of a track run. With "auto", as few as the series' noise allows.
    rounds: Annotated[StrictInt, Field(ge=1, le=200)] | Literal["auto"] = 3
    max_rounds: StrictInt = Field(30, ge=1, le=200)
    max_minutes: float | None = Field(None, gt=0)
    min_effect_pct: Percent | dict[str, Percent] | None = None
    max_overhead_pct: float | None = Field(None, ge=0)
    watch: tuple[str, ...] = Field(DEFAULT_WATCH, min_length=1)
    workload: Workload = Workload()

    @property
    def track_rounds(self) -> int:
        """The rounds that a track run takes. With "auto", the service asks for more in doubt."""
        return 1 if self.rounds == "auto" else self.rounds

    def stands_in_for(self, name: str) -> bool:
        """Whether `stands_for` names that scenario, or the sweep that made it."""
        if self.stands_for is None:
            return False
        return re.fullmatch(re.escape(self.stands_for) + _SWEEP_MARKS, name) is not None

    def offset_of(self, metric: str) -> float:
        """What is added to both values of this metric before a percentage is taken of them."""
        return self.step_ms if metric == STEP_GAP else 0.0

    def min_effect_pct_of(self, metric: str) -> float:
        """The smallest change of this metric that matters."""
        setting = self.min_effect_pct
        chosen = (
            setting.get(metric, setting.get("default")) if isinstance(setting, dict) else setting
        )
        if chosen is not None:
            return chosen
        return DEFAULT_TTFT_MIN_EFFECT_PCT if metric.startswith("ttft_") else DEFAULT_MIN_EFFECT_PCT


class Suite(Table):
    """Paths are absolute and `extends` is resolved, so a suite means the same anywhere."""

    project: Project | None = None
    targets: dict[str, Target]
    scenarios: dict[str, Scenario]

    def stand_in_for(self, scenario: Scenario) -> Scenario | None:
        """The simulated scenario in which this one's faults may be searched for."""
        candidates = [each for each in self.scenarios.values() if each.stands_in_for(scenario.name)]
        if scenario.device or not candidates:
            return None
        return min(candidates, key=lambda each: abs(each.instances - scenario.instances))

    def targets_of(self, scenario: Scenario) -> dict[str, Target]:
        """The subject, the reference, the engines behind them, and what installs each."""
        names = [name for name in (scenario.subject, scenario.reference) if name]
        names += [engine for name in names if (engine := self.targets[name].fronts)]
        names += [installer for name in names if (installer := self.targets[name].installed_by)]
        return {name: self.targets[name] for name in names}
