"""Run rounds until every plan has enough, repeating those that are void."""

import itertools
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from perfci.analysis.circumstances import is_host_too_busy
from perfci.analysis.verdicts import verdict_of, wants_another_round, wants_counts, wants_timing
from perfci.stats.spending import FIRST_LOOK
from perfci.suite.model import Scenario
from perfci.wire.results import ArmName, Failure, Plan, RunResult, Testbed, Trial, whole_rounds
from workers.failures import StageFailed, failed_result
from workers.runner.busy_host import Observed, uneven_load
from workers.runner.counting import count_round, with_counts
from workers.runner.progress import Clock
from workers.runner.trials import Bench, Served, Task
from workers.runner.workloads import halved, longest_request_tokens
from workers.servers.arms import Arm

MAX_VOID_ROUNDS_IN_A_ROW = 3
HURRIED_COUNTED_ROUNDS = 2

T = TypeVar("T")


@dataclass(frozen=True)
class Order:
    """A plan to carry out, and where its results go."""

    plan: Plan
    # The files exist only during the call.
    on_trial: Callable[[Trial, dict[str, Path]], None]
    cancelled: threading.Event = field(default_factory=threading.Event)
    # The trials of an interrupted attempt. Those that still count go to `on_resume`, not to
    # `on_trial`, and new rounds are numbered after all of them.
    earlier: Sequence[Trial] = ()
    on_resume: Callable[[Sequence[Trial]], None] = lambda _: None
    on_failure_log: Callable[[bytes], object] = lambda _: None
    # A pull request's workloads are never hurried, since its one regression may be accepted.
    may_be_hurried: bool = False


class Tally:
    """How far one order has come."""

    def __init__(self, order: Order) -> None:
        self.order, self.plan = order, order.plan
        self.trials: list[Trial] = []
        self.result: RunResult | None = None
        self.halvings = 0
        # Once one workload of a launch has regressed, the others get only the fewest rounds.
        self.is_hurried = False
        # The last trial of each round so far, which says whether that round is void.
        self.endings: list[Trial] = []

    @property
    def most_rounds(self) -> int:
        scenario = self.plan.scenario
        return scenario.track_rounds if self.plan.kind == "track" else scenario.max_rounds

    @property
    def rounds(self) -> int:
        return len(whole_rounds(self.trials))

    def resume(self, arms: Sequence[Arm], testbed: Testbed) -> None:
        self.trials += reusable_trials(self.order.earlier, arms, testbed)
        self.order.on_resume(tuple(self.trials))

    def keep(self, trial: Trial, folder: Path) -> None:
        self.trials.append(trial)
        self.order.on_trial(trial, {path.name: path for path in sorted(folder.iterdir())})

    @property
    def has_regressed(self) -> bool:
        verdict = self.result and self.result.verdict
        return self.plan.kind == "compare" and bool(verdict and verdict.outcome == "regressed")

    def wants_counts(self) -> bool:
        has_enough = self.is_hurried and self.rounds >= HURRIED_COUNTED_ROUNDS
        return not has_enough and wants_counts(self.plan, self.trials)

    def wants_timing(self) -> bool:
        has_enough = self.is_hurried and self.rounds >= FIRST_LOOK
        return not has_enough and wants_timing(self.plan, self.trials)

    def is_settled(self) -> bool:
        if self.rounds >= self.most_rounds or is_host_too_busy(self.trials):
            return True
        if not (self.wants_counts() or self.wants_timing()):
            return True
        is_judged = self.plan.kind == "compare" and self.rounds > 0
        return is_judged and not wants_another_round(self.plan, self.trials)

    def finish(self) -> None:
        verdict = verdict_of(self.plan, self.trials)
        self.result = RunResult(state="done", trials=tuple(self.trials), verdict=verdict)

    def cancel(self) -> None:
        self.result = RunResult(state="cancelled", trials=tuple(self.trials))

    def fail(self, failure: Failure, log: bytes = b"") -> None:
        if log:
            self.order.on_failure_log(log)
        self.result = failed_result(failure, self.trials)


def measure_rounds(bench: Bench, clock: Clock, tallies: Sequence[Tally]) -> None:
    """Give every tally its result. A launch serves the plans that still want a round."""
    arms = bench.prepared.arms
    for tally in tallies:
        tally.resume(arms, bench.testbed)
    most = max(tally.most_rounds for tally in tallies)
    bound = str(most) if bench.prepared.plan.kind == "track" else f"at most {most}"
    clock.trials_begin(most * len(arms), resumed=max((t.trials for t in tallies), key=len))
    earlier = (trial.round + 1 for tally in tallies for trial in tally.order.earlier)
    for index in itertools.count(max(earlier, default=0)):
        for tally in _unfinished(tallies):
            if tally.order.cancelled.is_set():
                tally.cancel()
            elif tally.is_settled() or (tally.rounds and not clock.has_time_for(len(arms))):
                tally.finish()
        hurry_after_a_regression(tallies)
        if not (unfinished := _unfinished(tallies)):
            return
        _run_round(bench, clock, unfinished, index, bound)


def hurry_after_a_regression(tallies: Sequence[Tally]) -> None:
    """Once one workload has regressed, a small change in another is not worth many more rounds."""
    if any(tally.has_regressed for tally in tallies):
        for tally in _unfinished(tallies):
            tally.is_hurried = tally.order.may_be_hurried
            if tally.is_settled():
                tally.finish()


def _unfinished(tallies: Sequence[Tally]) -> list[Tally]:
    return [tally for tally in tallies if tally.result is None]


def _run_round(
    bench: Bench, clock: Clock, tallies: Sequence[Tally], index: int, bound: str
) -> None:
    whole = min(tally.rounds for tally in tallies)
    observed: dict[Tally, list[Observed]] = {tally: [] for tally in tallies}
    refusals: dict[Tally, dict[ArmName, StageFailed]] = {tally: {} for tally in tallies}
    going = list(tallies)
    order = balanced_order(bench.prepared.arms, bench.prepared.plan.seed + whole)
    to_count = [tally for tally in tallies if tally.wants_counts()]
    to_time = [tally for tally in tallies if tally.wants_timing()]
    with ExitStack() as folders:
        tasks = {
            (arm.name, tally): Task(
                tally.plan, folders.enter_context(bench.folder()), tally.halvings
            )
            for arm in order
            for tally in tallies
        }
        counted: dict[ArmName, list[Served]] = {}
        if to_count:
            clock.announce(f"round {whole + 1} of {bound}")
            by_arm = {arm.name: [tasks[arm.name, tally] for tally in to_count] for arm in order}
            counted = count_round(bench, by_arm, index, is_first=index == 0)
        for launches, arm in enumerate(order, start=1):
            outcomes = dict(zip(to_count, counted.get(arm.name, ()), strict=True))
            timed = [
                tally
                for tally in going
                if tally in to_time and not isinstance(outcomes.get(tally), StageFailed)
            ]
            if timed:
                clock.announce(f"round {whole + 1} of {bound}: {arm}")
                served = _warm_launch(bench, clock, arm, [tasks[arm.name, t] for t in timed], index)
                for tally, outcome in zip(timed, served, strict=True):
                    outcomes[tally] = with_counts(outcome, outcomes.get(tally))
            clock.trial_ended()
            for tally in list(going):
                outcome = outcomes[tally]
                if isinstance(outcome, Observed):
                    trial = _marked_if_void(tally.plan.scenario, outcome, observed[tally])
                    observed[tally].append(outcome)
                    tally.keep(trial, tasks[arm.name, tally].folder)
                    if trial.void:
                        going.remove(tally)
                elif _may_be_left_out(tally, arm, outcome):
                    refusals[tally][arm.name] = outcome
                else:
                    _fail(tally, outcome)
                    going.remove(tally)
            if not going:
                clock.round_is_repeated(launches)
                break
    for tally in _unfinished(tallies):
        _end_round(tally, observed[tally], refusals[tally])


def _warm_launch(
    bench: Bench, clock: Clock, arm: Arm, tasks: Sequence[Task], index: int
) -> list[Served]:
    began = time.monotonic()
    while (served := bench.run_trials(arm, tasks, index)) is None:
        clock.launch_not_counted(time.monotonic() - began)
        clock.announce(f"the first launch of {arm} filled its caches and is not counted")
        began = time.monotonic()
    return served


def _may_be_left_out(tally: Tally, arm: Arm, error: StageFailed) -> bool:
    """An arm that has served a workload once can take it, so a later failure is a failure."""
    is_standard = tally.plan.scenario.standard_workload is not None
    has_served = any(trial.arm == arm.name for trial in tally.trials)
    return is_standard and error.failure.policy.blames_commit and not has_served


def _fail(tally: Tally, error: StageFailed, prefix: str = "") -> None:
    failure = error.failure
    cause = "commit" if failure.cause == "not-served" else failure.cause
    update = {"cause": cause, "reason": prefix + failure.reason}
    tally.fail(failure.model_copy(update=update), error.log)


def _end_round(
    tally: Tally, observed: Sequence[Observed], refusals: dict[ArmName, StageFailed]
) -> None:
    halvings = {each.trial.arm: each.trial.halvings for each in observed}
    baseline = _baseline_of(tally.plan)
    name = "base" if baseline == "base" else tally.plan.scenario.reference
    if "head" in refusals and baseline in halvings:
        _fail(tally, refusals["head"], f"{name} serves this workload, but here ")
    elif refusals:
        error = refusals.get("head") or next(iter(refusals.values()))
        tally.fail(error.failure.model_copy(update={"cause": "not-served"}), error.log)
    elif baseline in halvings and halvings.get("head", 0) > halvings[baseline]:
        tokens = longest_request_tokens(halved(tally.plan.scenario.workload, halvings[baseline]))
        reason = f"it refuses requests of about {tokens:,} tokens, which {name} serves"
        tally.fail(Failure(stage="warm-up", reason=reason, arm="head"))
    else:
        tally.halvings = max(halvings.values())
        tally.endings.append(tally.trials[-1])
        # Rounds lost to a busy host are no failure, so they are left out here.
        latest = [t for t in tally.endings if not t.host_busy][-MAX_VOID_ROUNDS_IN_A_ROW:]
        if len(latest) == MAX_VOID_ROUNDS_IN_A_ROW and all(trial.void for trial in latest):
            reason = f"{len(latest)} rounds in a row were void: {latest[-1].void}"
            tally.fail(Failure(stage="measure", cause="suite", reason=reason))


def _baseline_of(plan: Plan) -> ArmName | None:
    """Name the arm whose workloads head must serve too. A layer may refuse its engine's."""
    if plan.base is not None:
        return "base"
    subject = plan.targets[plan.scenario.subject]
    reference = plan.targets.get(plan.scenario.reference or "")
    is_alike = reference and (reference.kind, reference.fronts) == (subject.kind, subject.fronts)
    return "head-reference" if is_alike and plan.kind == "compare" else None


def _marked_if_void(scenario: Scenario, latest: Observed, earlier: Sequence[Observed]) -> Trial:
    trial = latest.trial
    if trial.void:
        return trial
    if any(each.trial.halvings != trial.halvings for each in earlier):
        return trial.model_copy(update={"void": "the arms accept requests of different lengths"})
    if reason := _token_mismatch(scenario, [*(each.trial for each in earlier), trial]):
        return trial.model_copy(update={"void": reason})
    if reason := uneven_load(scenario, latest, earlier):
        return trial.model_copy(update={"void": reason, "host_busy": True})
    return trial


def _token_mismatch(scenario: Scenario, trials: list[Trial]) -> str | None:
    """Arms that did different work cannot be compared. Failed requests are judged elsewhere."""
    clean = [trial for trial in trials if not trial.failed]
    if not scenario.workload.has_fixed_output or len({each.output_tokens for each in clean}) <= 1:
        return None
    counts = ", ".join(f"{trial.arm} {trial.output_tokens}" for trial in clean)
    return (
        f"the arms made different numbers of tokens for the same requests ({counts}); "
        "each server must honour max_tokens and ignore_eos, or the workload must let it choose: "
        'omit = ["ignore_eos"]'
    )


def balanced_order(arms: Sequence[T], turn: int) -> list[T]:
    """Return a row of a Williams design.

    Over a cycle each arm takes each place, and follows each other arm, equally often. So neither
    drift nor what the trial before left behind favours one.
    """
    count = len(arms)
    first_row = [(place + 1) // 2 if place % 2 else -(place // 2) for place in range(count)]
    shift, mirrored = divmod(turn, 2) if count % 2 else (turn, 0)
    row = [arms[(index + shift) % count] for index in first_row]
    return row[::-1] if mirrored else row


def reusable_trials(earlier: Sequence[Trial], arms: Sequence[Arm], testbed: Testbed) -> list[Trial]:
    """Return the trials of the whole rounds that measured just what would be measured now."""
    by_name = {arm.name: arm for arm in arms}
    return [
        trial
        for by_arm in whole_rounds(earlier)
        if by_arm.keys() == by_name.keys()
        and all(_is_of(trial, by_name[name], testbed) for name, trial in by_arm.items())
        for trial in by_arm.values()
    ]


def _is_of(trial: Trial, arm: Arm, testbed: Testbed) -> bool:
    return (
        trial.testbed == testbed
        and trial.commit == arm.commit
        and trial.image == arm.image_digest
        and trial.engine_image == arm.engine_image_digest
        and trial.packages == arm.packages
    )
