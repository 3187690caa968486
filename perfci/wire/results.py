"""Plans, trials and verdicts: all that crosses between the service and its workers."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import Annotated, Literal, get_args

from pydantic import AwareDatetime, Field

from perfci.suite.model import Scenario, Target
from perfci.wire.base import Value
from perfci.wire.diagnosis import Diagnosis
from perfci.wire.failures import FAILURE_POLICIES, FailureCause, FailurePolicy, Stage, usual_cause

RunKind = Literal["track", "compare", "profile"]
# The subject at each commit of a plan, and the reference that each commit brings.
ArmName = Literal["head", "head-reference", "base", "base-reference"]
# In order of precedence: across metrics and scenarios, the first that occurs wins.
Outcome = Literal["regressed", "failed", "inconclusive", "improved", "unchanged"]
# These bounds are far above any real value, and still safe to add, divide and square.
Count = Annotated[int, Field(ge=0, lt=2**63)]
FiniteNumber = Annotated[float, Field(gt=-1e100, lt=1e100)]
Moment = Annotated[
    AwareDatetime, Field(gt=datetime(1900, 1, 1, tzinfo=UTC), lt=datetime(9000, 1, 1, tzinfo=UTC))
]
# This is stored in a column, and PostgreSQL accepts no NUL there.
PartName = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=1000)]


# Runs that share a launch agree on these fields. The others only set the load and how it is judged.
_WHAT_IS_LAUNCHED = (
    *("kind", "repo", "folder", "targets", "head", "base", "trusted", "fetch_refs"),
    *("run_shared_reference", "base_pins", "head_pins"),
)
_OF_ONE_WORKLOAD = {"name", "standard_workload", "workload", "watch", "rounds"}


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """Return the outcome that takes precedence. With no outcomes, the result is "failed"."""
    return min(outcomes, key=get_args(Outcome).index, default="failed")


class Plan(Value):
    """A run's instructions, frozen when it is queued."""

    kind: RunKind
    # None, with an empty head, when `perfci versus` has no project.
    repo: str | None
    # With no repo, targets run in this folder as it is.
    folder: str | None = None
    scenario: Scenario
    targets: dict[str, Target]
    head: str
    # None: the sides are the reference and the subject at head.
    base: str | None = None
    seed: int = 0
    trusted: bool = True
    # Refs beyond branches and tags that hold these commits, such as refs/pull/7/head.
    fetch_refs: tuple[str, ...] = ()
    # Whether a reference that base and head share runs (once) or is left out.
    run_shared_reference: bool = True
    # One trial's relative standard deviation on this testbed, by metric, where history knows it.
    known_noise_pct: dict[str, float] = {}
    # The share of this testbed's trials that are outliers, by metric, where history knows it.
    known_outlier_pct: dict[str, float] = {}
    # Versions, by package, that replace what each side's commit would install.
    base_pins: dict[str, str] = {}
    head_pins: dict[str, str] = {}
    # In a profile, this is False if no verdict found head slower. Its findings are then not called
    # causes.
    known_slower: bool = True
    # Whether head too may use stored instruction counts, as when a search has just made them.
    reuses_counts: bool = False


class Testbed(Value):
    """A kind of hardware and its driver. Identical hosts have equal testbeds."""

    __test__ = False

    cpu: PartName
    cpu_count: Count
    gpu: PartName | None = None
    gpu_driver: PartName | None = None
    # What a scheduler or a container allows of the host's CPUs. None where it sets no limit.
    allowed_cpus: Count | None = None
    cpu_quota: FiniteNumber | None = None

    @property
    def name(self) -> str:
        allowed = f"{self.allowed_cpus} of " if self.allowed_cpus else ""
        quota = f", a quota of {self.cpu_quota:g}" if self.cpu_quota else ""
        cpus = f"{self.cpu} ({allowed}{self.cpu_count} CPUs{quota})"
        return f"{self.gpu}, driver {self.gpu_driver}, {cpus}" if self.gpu else f"{cpus}, no GPU"


class Command(Value):
    argv: tuple[str, ...]
    # Only what perfci and the suite set; what the host passes through may hold secrets.
    env: dict[str, str] = {}
    cwd: str = ""
    # Where it ran, in a run that spans hosts.
    host: str | None = None


class Trial(Value):
    """One fresh launch of an arm. Its log, samples and profiles travel beside it as files."""

    round: int
    arm: ArmName
    # Every arm of this run: the round is whole once each has a trial.
    arms: tuple[ArmName, ...]
    target: str
    commit: str
    # A metric that was not measured is absent.
    metrics: dict[str, FiniteNumber]
    completed: Count
    failed: Count = 0
    output_tokens: Count = 0
    # How often a standard workload's lengths were halved before the server took them.
    halvings: Count = 0
    # The server's own words for failed requests, with how many each failed.
    errors: dict[str, Count] = {}
    # What a reader of these figures should know, such as a protocol that the other arm lacks.
    notes: tuple[str, ...] = ()
    # Why this trial's round was discarded and repeated. Its figures are never the reason.
    void: str | None = None
    # Whether it is void because other processes kept the host's CPUs from the server.
    host_busy: bool = False
    # Whether nothing was launched for it, since an earlier launch's counts still held.
    is_stored: bool = False
    # These answer a few fixed prompts, sent at temperature 0 outside the measured window.
    answers: tuple[str, ...] = ()
    commands: tuple[Command, ...] = ()
    # The digest of the container image that ran.
    image: str | None = None
    # Where a layer and the engine behind it each have an image: the engine's digest.
    engine_image: str | None = None
    packages: dict[str, str] = {}
    # Those of `packages` that were built from the checkout, so that no pin can replace them.
    own_packages: tuple[str, ...] = ()
    # The kernel libraries that the engine ran without, such as FlashInfer.
    missing_kernels: tuple[str, ...] = ()
    testbed: Testbed
    gpus: Count = 0
    started_at: Moment
    # Seconds spent in "launch", "warm-up", "measure" and "stop", and in "perfci" itself.
    spent_s: dict[str, float] = {}


Round = dict[ArmName, Trial]


def whole_rounds(trials: Collection[Trial]) -> list[Round]:
    """Group the trials of one attempt, in order, leaving out void and unfinished rounds."""
    rounds: defaultdict[int, Round] = defaultdict(dict)
    for trial in trials:
        rounds[trial.round][trial.arm] = trial
    return [
        by_arm
        for _, by_arm in sorted(rounds.items())
        if all(set(trial.arms) == set(by_arm) and not trial.void for trial in by_arm.values())
    ]


class Change(Value):
    """In the metric's own direction: +7 is a slower latency, or a higher throughput.

    `error_rate_pct`, being mostly zero, changes in percentage points. None is unknown or unbounded.
    """

    change_pct: float | None
    low_pct: float | None
    high_pct: float | None
    outcome: Outcome


class SlowLaunches(Value):
    """Outliers that fell on head's side more often than chance allows."""

    count: Count
    of_rounds: Count
    # The typical change in those rounds, in the metric's own direction.
    change_pct: float


class Verdict(Value):
    outcome: Outcome
    rounds: Count
    # Head against base; with no base, subject against reference.
    metrics: dict[str, Change] = {}
    # Where two references ran: (head / its reference) against (base / its reference).
    overhead_change: dict[str, Change] = {}
    # Where two references ran: head's against base's.
    reference_change: dict[str, Change] = {}
    # Where a reference ran: the overhead at head, positive when the subject is worse.
    overhead_pct: dict[str, float] = {}
    # Where the scenario has max_overhead_pct and a reference ran.
    budget: Literal["breached", "kept", "undecided"] | None = None
    # The watched metrics that are shown to be over that budget.
    breached: tuple[str, ...] = ()
    # Where a reference ran: subject against reference at head, with intervals, for watched metrics.
    overhead: dict[str, Change] = {}
    # Watched, but measured by neither side, so the outcome says nothing of them.
    unmeasured: tuple[str, ...] = ()
    # One trial's relative standard deviation, as these rounds alone show it, for watched metrics.
    noise_pct: dict[str, float] = {}
    # Each arm's typical value of every metric that it measured.
    typical: dict[ArmName, dict[str, FiniteNumber]] = {}
    # By watched metric: the rounds (Trial.round) that its estimate leaves out as outliers.
    outlier_rounds: dict[str, tuple[Count, ...]] = {}
    # By watched metric, where head is much worse in only some of its launches.
    slow_launches: dict[str, SlowLaunches] = {}
    # The rounds that were void and repeated, each with why.
    void_rounds: dict[int, str] = {}
    # Other processes took so much of the host that too few rounds counted for a verdict.
    host_too_busy: bool = False
    # Head's answers to the fixed prompts differ from base's, which were the same in each launch.
    answers_differ: bool = False
    # Each arm's typical output tokens in a trial, where the server chose lengths and they differ.
    output_tokens: dict[ArmName, Count] = {}
    # By package: its version at base and at head, where both have it and they differ.
    changed_packages: dict[str, tuple[str, str]] = {}

    @property
    def judged(self) -> list[tuple[str, Change]]:
        """The changes that decide the outcome: each metric's own, and then its overhead's."""
        return [*self.metrics.items(), *self.overhead_change.items()]


class Failure(Value):
    stage: Stage
    cause: FailureCause = Field(default_factory=lambda fields: usual_cause(fields["stage"]))
    reason: str
    # None when no arm is to blame, as when the host lacks GPUs.
    arm: ArmName | None = None
    log_tail: str = ""

    @property
    def policy(self) -> FailurePolicy:
        return FAILURE_POLICIES[self.cause]


class Progress(Value):
    activity: str
    trials_done: Count = 0
    # For a compare run, the most that it may take.
    trials_planned: Count = 0
    remaining_s: float | None = None


class RunResult(Value):
    """A done run has a verdict or, if it profiled, a diagnosis; a failed one has a failure."""

    state: Literal["done", "failed", "cancelled"]
    trials: tuple[Trial, ...] = ()
    verdict: Verdict | None = None
    diagnosis: Diagnosis | None = None
    failure: Failure | None = None

    @property
    def trouble(self) -> Failure | None:
        """The run's failure. A verdict left undecided by a busy host counts as one too."""
        if self.verdict and self.verdict.host_too_busy:
            reason = "other processes kept the worker's host too busy"
            return Failure(stage="measure", cause="busy-host", reason=reason)
        return self.failure

    @property
    def met_temporary_trouble(self) -> bool:
        return self.trouble is not None and self.trouble.policy.is_temporary


def testbed_for(scenario: Scenario, host: Testbed) -> Testbed:
    """The simulated device uses the host's CPU alone, whatever GPUs the host has."""
    return without_gpus(host) if scenario.is_simulated else host


def without_gpus(host: Testbed) -> Testbed:
    return host.model_copy(update={"gpu": None, "gpu_driver": None})


def launch_key(plan: Plan) -> str | None:
    """Plans with one key may go to `run_rounds`. None means that the plan runs alone."""
    if plan.scenario.launch is None or plan.kind == "profile":
        return None
    launched = plan.model_dump_json(include=set(_WHAT_IS_LAUNCHED))
    launched += plan.scenario.model_dump_json(exclude=_OF_ONE_WORKLOAD)
    return hashlib.sha256(launched.encode()).hexdigest()[:32]


def is_left_out(failure: Failure | None) -> bool:
    """Whether the run's workload is one that its server cannot take, which is nobody's fault."""
    return failure is not None and failure.cause == "not-served"
