"""An investigation's runs, replayed in order.

The logic is written as if it ran each plan itself. A plan that has finished answers at once; the
first that has not interrupts it with `Pending`.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from perfci.investigation.model import Finding, FinishedRun, Question, Span, short_name
from perfci.metrics import metric_named, with_parts
from perfci.stats.history.model import PRIOR_WEIGHT
from perfci.stats.outliers import FEWEST_TO_TELL_OUTLIERS
from perfci.suite.model import Scenario
from perfci.wire.results import Failure, Plan, RunKind, Verdict

MAX_RUNS = 150

# Versions by package.
Pins = Mapping[str, str]


class Pending(Exception):
    def __init__(self, plan: Plan, purpose: str) -> None:
        self.plan, self.purpose = plan, purpose


class Stuck(Exception):
    """No further run can help. The message is a sentence."""


class Broken(Exception):
    """A commit cannot run."""

    def __init__(self, commit: str, failure: Failure) -> None:
        name = short_name(commit) or "The subject"
        super().__init__(f"{name} cannot run: {failure.reason.rstrip('.')}.")
        self.commit = commit


@dataclass(frozen=True)
class CompareRun:
    # As the search names them, which for a release is not the plan's commit.
    base: str | None
    head: str
    plan: Plan
    verdict: Verdict


class RunLog:
    """The finished runs, handed out as the searches of one investigation ask for them."""

    def __init__(self, asked: str, finished_runs: Iterable[FinishedRun]) -> None:
        self._results = {_identity(plan): result for plan, result in finished_runs}
        self._seed = zlib.crc32(asked.encode()) >> 2
        self._counted = 0

    def run(self, plan: Plan, purpose: str) -> FinishedRun:
        """Seed the plan and return its run, asking again after temporary trouble."""
        self._counted += 1
        if self._counted > MAX_RUNS and plan.kind == "compare":
            raise Stuck(f"The search was stopped after {MAX_RUNS} runs.")
        while True:
            self._seed += 1
            plan = plan.model_copy(update={"seed": self._seed})
            result = self._results.get(_identity(plan))
            if result is None:
                raise Pending(plan, purpose)
            if not result.met_temporary_trouble:
                return FinishedRun(plan, result)


@dataclass
class Replay:
    """One search among `commits`."""

    question: Question
    commits: Sequence[str]
    log: RunLog
    # For "commits" that are really the template's head with these pins.
    pins: Mapping[str, Pins]
    # A search that only serves another has its findings neither profiled nor published.
    is_auxiliary: bool = False
    findings: list[Finding] = field(default_factory=list)
    broken: set[str] = field(default_factory=set)
    # By metric: each run's degrees of freedom and noise.
    noise_seen: defaultdict[str, list[tuple[int, float]]] = field(
        default_factory=lambda: defaultdict(list)
    )

    @classmethod
    def of(
        cls, question: Question, commits: Sequence[str], finished_runs: Iterable[FinishedRun]
    ) -> Self:
        asked = f"{question.template.seed} {question.kind} {commits[0]} {commits[-1]}"
        releases = (each.partition("==") for each in commits if "==" in each)
        pins = {f"{name}=={version}": {name: version} for name, _, version in releases}
        return cls(question, commits, RunLog(asked, finished_runs), pins)

    def auxiliary(self, template: Plan, commits: Sequence[str], pins: Mapping[str, Pins]) -> Self:
        question = Question(kind="regression", template=template)
        return type(self)(question, commits, self.log, pins, is_auxiliary=True)

    @property
    def scenario(self) -> Scenario:
        return self.question.template.scenario

    @property
    def span(self) -> Span:
        return 0, len(self.commits) - 1

    @property
    def noun(self) -> str:
        """Name what the search is among."""
        if not self.pins:
            return "commit"
        return "pin" if self.is_auxiliary else "release"

    def compare(
        self,
        base: str | None,
        head: str,
        purpose: str,
        *,
        watch: Sequence[str] = (),
        max_rounds: int | None = None,
        reuses_counts: bool = False,
    ) -> CompareRun:
        """Run a comparison until it gives a verdict, or raise Broken or Stuck."""
        scenario = self.scenario.model_copy(
            update={
                "watch": tuple(watch) or self.scenario.watch,
                "max_rounds": max_rounds or self.scenario.max_rounds,
            }
        )
        failures: list[Failure] = []
        wanted = self._plan("compare", base, head, scenario)
        wanted = wanted.model_copy(update={"reuses_counts": reuses_counts})
        while True:
            plan, result = self.log.run(wanted, purpose)
            if result.verdict and result.state == "done":
                for metric, noise_pct in result.verdict.noise_pct.items():
                    self.noise_seen[metric].append((result.verdict.rounds - 1, noise_pct))
                return CompareRun(base, head, plan, result.verdict)
            if result.state == "cancelled":
                raise Stuck("One of its runs was cancelled.")
            failures.append(result.failure or Failure(stage="worker", reason="it gave no verdict"))
            self._give_up_if_hopeless(base, head, failures)

    def settle(
        self,
        base: str | None,
        head: str,
        is_settled: Callable[[Verdict], bool] = lambda verdict: verdict.outcome != "inconclusive",
        *,
        watch: Sequence[str] = (),
    ) -> CompareRun:
        """Run a full comparison, and once more if it cannot tell."""
        other = short_name(base) if base else "its reference"
        purpose = f"Comparing {short_name(head) or 'the subject'} with {other}."
        first = self.compare(base, head, purpose, watch=watch)
        if is_settled(first.verdict):
            return first
        return self.compare(base, head, purpose, watch=watch)

    def profile(self, base: str | None, head: str) -> FinishedRun:
        plan = self._plan("profile", base, head, self.scenario)
        return self.log.run(plan, f"Profiling {short_name(head) or 'both sides'}.")

    def noise_pct(self, metric: str) -> float | None:
        """Return one trial's noise, from history or else from the runs so far."""
        if known := self.question.template.known_noise_pct.get(metric):
            return known
        # Runs too short to leave out an outlier are a last resort.
        long_runs = [
            run for run in self.noise_seen[metric] if run[0] + 1 >= FEWEST_TO_TELL_OUTLIERS
        ]
        seen = long_runs or self.noise_seen[metric]
        degrees_of_freedom = sum(each for each, _ in seen)
        if not degrees_of_freedom:
            return None
        squares = sum(each * noise_pct**2 for each, noise_pct in seen)
        if metric_named(metric).is_counted:
            # Counts are judged with a least noise of their own.
            return math.sqrt(squares / degrees_of_freedom)
        # Runs end when their noise looks low, so a low figure from few rounds is pulled towards the
        # noise that this min_effect_pct is meant for, as a young series' is.
        weight = PRIOR_WEIGHT // 2
        expected = weight * (self.scenario.min_effect_pct_of(metric) / 2) ** 2
        pulled = (squares + expected) / (degrees_of_freedom + weight)
        return math.sqrt(max(squares / degrees_of_freedom, pulled))

    def _plan(self, kind: RunKind, base: str | None, head: str, scenario: Scenario) -> Plan:
        template = self.question.template
        known = {metric: self.noise_pct(metric) for metric in with_parts(self.scenario.watch)}
        return template.model_copy(
            update={
                "kind": kind,
                "scenario": scenario,
                "base": template.head if base in self.pins else base,
                "head": template.head if head in self.pins else head,
                "base_pins": dict(self.pins.get(base or "", {})),
                "head_pins": dict(self.pins.get(head, {})),
                "run_shared_reference": False,
                "known_noise_pct": {metric: round(pct, 4) for metric, pct in known.items() if pct},
            }
        )

    def _give_up_if_hopeless(self, base: str | None, head: str, failures: list[Failure]) -> None:
        last = failures[-1]
        attempts = sum(failure.arm == last.arm for failure in failures)
        if attempts < last.policy.tries_in_a_search:
            return
        if last.arm is None:
            raise Stuck(f"{attempts} runs in a row failed: {last.reason.rstrip('.')}.")
        commit = base if base and last.arm.startswith("base") else head
        self.broken.add(commit)
        raise Broken(commit, last)


def _identity(plan: Plan) -> tuple[object, ...]:
    return plan.seed, plan.kind, plan.base, plan.head
