"""An investigation's runs, replayed in order.

The logic is written as if it ran each plan itself. A plan that has finished answers at once; the
first that has not interrupts it with `Pending`.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from perfci.investigation.model import Finding, FinishedRun, Question
from perfci.wire.results import Failure, Plan, RunKind, RunResult, Verdict

MAX_RUNS = 150
# Of one plan, when the machine is to blame and when a commit is.
MACHINE_ATTEMPTS = 3
COMMIT_ATTEMPTS = 2
DOUBT_FREEDOM = 6


class Pending(Exception):
    def __init__(self, plan: Plan, purpose: str) -> None:
        self.plan, self.purpose = plan, purpose


class Stuck(Exception):
    """No further run can help. The message is a sentence."""


class Broken(Exception):
    """A commit cannot run."""

    def __init__(self, commit: str, failure: Failure) -> None:
        super().__init__(f"{commit[:7] or 'The subject'} cannot run: {failure.reason.rstrip('.')}.")
        self.commit = commit


@dataclass(frozen=True)
class Comparison:
    plan: Plan
    verdict: Verdict


class Replay:
    def __init__(
        self, question: Question, commits: Sequence[str], finished_runs: Iterable[FinishedRun]
    ) -> None:
        self.question, self.commits = question, commits
        self.scenario = question.template.scenario
        self.findings: list[Finding] = []
        self.broken: set[str] = set()
        self._results = {_identity(plan): result for plan, result in finished_runs}
        asked = f"{question.template.seed} {question.kind} {commits[0]} {commits[-1]}"
        self._first_seed = zlib.crc32(asked.encode()) >> 2
        self._runs = 0
        # By metric: each run's degrees of freedom and noise.
        self._noise: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)

    def compare(
        self,
        base: str | None,
        head: str,
        purpose: str,
        *,
        watch: Sequence[str] = (),
        max_rounds: int | None = None,
    ) -> Comparison:
        """Raises Broken, or Stuck."""
        scenario = self.scenario.model_copy(
            update={
                "watch": tuple(watch) or self.scenario.watch,
                "max_rounds": max_rounds or self.scenario.max_rounds,
            }
        )
        failures: list[Failure] = []
        while True:
            plan = self._plan("compare", base, head, scenario=scenario)
            result = self._result(plan, purpose)
            if result.verdict and result.state == "done":
                for metric, noise_pct in result.verdict.noise_pct.items():
                    self._noise[metric].append((result.verdict.rounds - 1, noise_pct))
                return Comparison(plan, result.verdict)
            if result.state == "cancelled":
                raise Stuck("One of its runs was cancelled.")
            failures.append(result.failure or Failure(stage="worker", reason="it gave no verdict"))
            self._give_up_if_hopeless(plan, failures)

    def settle(
        self,
        base: str | None,
        head: str,
        is_settled: Callable[[Verdict], bool] = lambda verdict: verdict.outcome != "inconclusive",
        *,
        watch: Sequence[str] = (),
    ) -> Comparison:
        """A full compare run, tried once more if it cannot tell."""
        purpose = (
            f"Comparing {head[:7] or 'the subject'} with {base[:7] if base else 'its reference'}."
        )
        first = self.compare(base, head, purpose, watch=watch)
        return (
            first if is_settled(first.verdict) else self.compare(base, head, purpose, watch=watch)
        )

    def profile(self, base: str | None, head: str) -> FinishedRun:
        plan = self._plan("profile", base, head)
        return FinishedRun(plan, self._result(plan, f"Profiling {head[:7] or 'both sides'}."))

    def noise_pct(self, metric: str) -> float | None:
        """One trial's noise: what history knows, or else what the runs so far have shown."""
        if known := self.question.template.known_noise_pct.get(metric):
            return known
        # Runs of two or three rounds cannot set a wild one aside, so they are a last resort.
        seen = [run for run in self._noise[metric] if run[0] >= 3] or self._noise[metric]
        freedom = sum(each for each, _ in seen)
        if not freedom:
            return None
        variance = sum(each * noise_pct**2 for each, noise_pct in seen) / freedom
        # Runs end when their noise looks low, so a low figure from few rounds is pulled towards the
        # noise that this min_effect_pct is meant for.
        expected = (self.scenario.min_effect_pct_of(metric) / 2) ** 2
        pulled = (variance * freedom + expected * DOUBT_FREEDOM) / (freedom + DOUBT_FREEDOM)
        return math.sqrt(max(variance, pulled))

    def _plan(self, kind: RunKind, base: str | None, head: str, **changes: object) -> Plan:
        self._runs += 1
        known = {metric: self.noise_pct(metric) for metric in self.scenario.watch}
        return self.question.template.model_copy(
            update={
                "kind": kind,
                "base": base,
                "head": head,
                "seed": self._first_seed + self._runs,
                "run_shared_reference": False,
                "known_noise_pct": {metric: round(pct, 4) for metric, pct in known.items() if pct},
                **changes,
            }
        )

    def _result(self, plan: Plan, purpose: str) -> RunResult:
        if self._runs > MAX_RUNS and plan.kind == "compare":
            raise Stuck(f"The search was stopped after {MAX_RUNS} runs.")
        if (result := self._results.get(_identity(plan))) is None:
            raise Pending(plan, purpose)
        return result

    def _give_up_if_hopeless(self, plan: Plan, failures: Sequence[Failure]) -> None:
        last = failures[-1]
        attempts = sum(failure.arm == last.arm for failure in failures)
        if last.arm is None:
            if attempts >= MACHINE_ATTEMPTS:
                raise Stuck(f"{attempts} runs in a row failed: {last.reason.rstrip('.')}.")
        elif last.stage == "build" or attempts >= COMMIT_ATTEMPTS:
            commit = plan.base if plan.base and last.arm.startswith("base") else plan.head
            self.broken.add(commit)
            raise Broken(commit, last)


def _identity(plan: Plan) -> tuple[object, ...]:
    return plan.seed, plan.kind, plan.base, plan.head
