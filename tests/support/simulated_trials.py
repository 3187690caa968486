"""Simulated trials, for tests and benchmarks of verdicts and investigations."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from perfci.analysis.verdicts import verdict_of, wants_another_round
from perfci.investigation.model import FinishedRun
from perfci.investigation.questions import next_step
from perfci.metrics import STEP_GAP
from perfci.stats import judge
from perfci.suite.model import DEFAULT_WATCH, Scenario
from perfci.wire.diagnosis import Cause, Diagnosis
from perfci.wire.results import Failure, Plan, RunResult, Testbed, Trial

TPOT = "tpot_p50_ms"
THROUGHPUT = "output_tokens_per_s"
CAUSE = Cause(kind="slow-function", headline="step is slow", summary="step takes longer.")


@dataclass(frozen=True)
class Noise:
    """Of one trial. "heavy" is Student's t with 3 degrees of freedom, scaled by `pct`; "outliers"
    is normal, but makes one trial in twenty 10% to 40% slower."""

    pct: float | tuple[float, ...] = 1.0
    kind: str = "normal"
    correlation: float = 0.5

    def slowdowns(self, rng, trials, metrics):
        """A factor for each trial and metric."""
        shared, own = rng.standard_normal((trials, 1)), rng.standard_normal((trials, metrics))
        noise = self.correlation**0.5 * shared + (1 - self.correlation) ** 0.5 * own
        if self.kind == "heavy":
            noise /= np.sqrt(rng.chisquare(3, (trials, 1)) / 3)
        factors = np.exp(noise * np.array(self.pct) / 100)
        if self.kind == "outliers":
            factors *= 1 + (rng.random((trials, 1)) < 0.05) * rng.uniform(0.1, 0.4, (trials, 1))
        return factors


def judged_to_the_end(
    rng,
    noise,
    slower_pct=0.0,
    metrics=DEFAULT_WATCH,
    max_rounds=30,
    slower_share=1,
    drift_pct=0,
    **options,
):
    """Call `judge` after every round, as a run does. Head's first metric is slower."""
    sides = [noise.slowdowns(rng, max_rounds, len(metrics)) for _ in range(2)]
    if drift_pct:
        drift = np.exp(rng.normal(0, drift_pct / 100, (max_rounds, 1)))
        sides = [side * drift for side in sides]
    is_slower = rng.random(max_rounds) < slower_share if slower_share < 1 else True
    sides[1][:, 0] *= 1 + is_slower * slower_pct / 100
    base, head = (
        {m: _reading(m, side[:, at]).tolist() for at, m in enumerate(metrics)} for side in sides
    )
    for rounds in range(1, max_rounds + 1):
        so_far = [{metric: side[metric][:rounds] for metric in metrics} for side in (base, head)]
        judgement = judge(*so_far, max_rounds=max_rounds, **options)
        if judgement.outcome != "continue":
            return judgement
    raise AssertionError("judge wanted more than max_rounds")


def plan_of(kind="compare", base="b" * 40, head="a" * 40, known_noise_pct=None, **scenario):
    return Plan(
        kind=kind,
        repo="repo",
        scenario=Scenario(
            **{"name": "chat", "subject": "llumnix", "min_effect_pct": 2.0} | scenario
        ),
        targets={},
        base=base,
        head=head,
        known_noise_pct=known_noise_pct or {},
    )


def trial_of(round, arm, arms, metrics, **fields):
    return Trial(
        round=round,
        arm=arm,
        arms=tuple(arms),
        target=arm,
        commit="",
        metrics=metrics,
        testbed=Testbed(cpu="simulated", cpu_count=1),
        started_at=datetime(2025, 1, 1, tzinfo=UTC),
        **{"completed": 100} | fields,
    )


def run_trials(plan, slowdowns, rng, noise=None, failed=None):
    """The trials of a run. `slowdowns` maps each arm to a factor, or to one for each metric."""
    metrics = [*DEFAULT_WATCH, *{STEP_GAP} & set(plan.scenario.watch)]
    trials = []
    for turn in range(plan.scenario.track_rounds if plan.kind == "track" else 1000):
        if plan.kind == "compare" and not wants_another_round(plan, trials):
            break
        factors = (noise or Noise()).slowdowns(rng, len(slowdowns), len(metrics))
        for (arm, level), drawn in zip(slowdowns.items(), factors.tolist(), strict=True):
            levels = level if isinstance(level, dict) else dict.fromkeys(metrics, level)
            readings = {
                m: _reading(m, levels.get(m, 1) * x) for m, x in zip(metrics, drawn, strict=True)
            }
            trials.append(
                trial_of(turn, arm, slowdowns, readings, failed=(failed or {}).get(arm, 0))
            )
    return trials


@dataclass
class History:
    """Commits whose speed is known, and a worker that runs plans on them."""

    length: int
    # Position -> how much slower that commit makes the subject, in percent.
    steps: dict[int, float] = field(default_factory=dict)
    reference_steps: dict[int, float] = field(default_factory=dict)
    # The metrics that the steps move.
    moved: tuple[str, ...] = DEFAULT_WATCH
    broken: frozenset[int] = frozenset()
    fails_requests_from: int | None = None
    noise: Noise = field(default_factory=Noise)
    seed: int = 0
    # May answer a plan in the worker's place.
    interfere: Callable[[Plan], RunResult | None] = lambda plan: None

    def __post_init__(self):
        self.commits = [f"{at:07d}".ljust(40, "f") for at in range(self.length)]
        self.runs, self.trials = [], 0

    def investigate(self, question, commits=None):
        while (step := next_step(question, commits or self.commits, self.runs)).state == "open":
            self.runs += [FinishedRun(p, self.interfere(p) or self.run(p)) for p in step.plans]
        return step

    def run(self, plan):
        at = {"head": int(plan.head[:7])} | ({"base": int(plan.base[:7])} if plan.base else {})
        for arm, position in at.items():
            if position in self.broken:
                failure = Failure(stage="build", reason="syntax error", arm=arm)
                return RunResult(state="failed", failure=failure)
        if plan.kind == "profile":
            self.trials += 2
            return RunResult(state="done", diagnosis=Diagnosis(causes=(CAUSE,)))
        arms = {arm: self._level(self.steps, position) for arm, position in at.items()}
        references = {f"{arm}-reference": self._level(self.reference_steps, at[arm]) for arm in at}
        if plan.base is None or references["base-reference"] != references["head-reference"]:
            arms |= references
        first = self.fails_requests_from
        failed = {arm: 10 for arm in at if first is not None and at[arm] >= first}
        rng = np.random.default_rng([self.seed, plan.seed])
        trials = run_trials(plan, arms, rng, self.noise, failed)
        self.trials += len(trials)
        return RunResult(state="done", verdict=verdict_of(plan, trials))

    def _level(self, steps, position):
        factor = np.prod([1 + pct / 100 for at, pct in steps.items() if at <= position])
        return dict.fromkeys(self.moved, float(factor))


def _reading(metric, slowdown):
    if metric == STEP_GAP:
        # Beside a step of 20 ms.
        return 25 * slowdown - 20
    return 1000 / slowdown if metric == THROUGHPUT else 20 * slowdown
