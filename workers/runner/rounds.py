"""Carry out a plan. The command line and the fleet both come through here."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from perfci.analysis.verdicts import verdict_of, wants_another_round
from perfci.errors import Cancelled
from perfci.system.processes import reap_leftovers
from perfci.wire.results import Failure, Plan, Progress, RunResult, Trial, whole_rounds
from workers.environments.locks import KnownLocks, LocalLocks, LockStore
from workers.failures import StageFailed
from workers.placement.base import Placement, Prepared, gpus_per_instance
from workers.runner.order import balanced_order
from workers.runner.profiles import diagnosis_of, profile_trial
from workers.runner.progress import Clock
from workers.runner.trials import Bench
from workers.servers.preparation import prepare
from workers.workspace.workspace import open_workspace

MAX_REPEATS = 2
GPU_WAIT_POLL_S = 2

# The files exist only during the call.
OnTrial = Callable[[Trial, dict[str, Path]], None]
_Keep = Callable[[Trial, Path], None]


def run_rounds(
    plan: Plan,
    placement: Placement,
    on_trial: OnTrial,
    *,
    on_progress: Callable[[Progress], None] | None = None,
    cancelled: threading.Event | None = None,
    locks: LockStore | None = None,
) -> RunResult:
    """A bad commit or server makes a failed result, never an exception."""
    trials: list[Trial] = []
    clock = Clock(on_progress)

    def keep(trial: Trial, folder: Path) -> None:
        trials.append(trial)
        on_trial(trial, {path.name: path for path in sorted(folder.iterdir())})

    try:
        with _bench(plan, placement, cancelled or threading.Event(), locks, clock) as bench:
            for arm in filter(bench.is_cold, bench.prepared.arms):
                clock.announce(f"first launch of {arm}, which is not counted")
                bench.launch_cold(arm)
            if plan.kind == "profile":
                return _profile(bench, clock, keep)
            _measure_rounds(bench, clock, trials, keep)
        return RunResult(state="done", trials=tuple(trials), verdict=verdict_of(plan, trials))
    except Cancelled:
        return RunResult(state="cancelled", trials=tuple(trials))
    except StageFailed as error:
        failure = error.failure
    except OSError as error:
        failure = Failure(stage="worker", reason=f"the host could not go on: {error}")
    return RunResult(state="failed", trials=tuple(trials), failure=failure)


@contextmanager
def _bench(
    plan: Plan,
    placement: Placement,
    cancelled: threading.Event,
    locks: LockStore | None,
    clock: Clock,
) -> Iterator[Bench]:
    reap_leftovers()
    # Too few GPUs is found out before an hour of building.
    gpus_per_instance(plan.scenario, len(placement.gpus))
    with open_workspace(trusted=plan.trusted, cancelled=cancelled) as workspace:
        used = KnownLocks(locks or LocalLocks())
        arms, tokenizer = prepare(plan, workspace, used, clock.announce)
        prepared = Prepared(plan, workspace, arms, used.known)

        def wait_for_gpus() -> None:
            clock.announce("waiting for GPUs that another run holds")
            cancelled.wait(GPU_WAIT_POLL_S)
            workspace.stop_if_cancelled()

        with placement.reserve(prepared, wait_for_gpus) as shares:
            clock.gpus_taken(plan.scenario.max_minutes)
            yield Bench(prepared, shares, placement.testbed, tokenizer)


def _measure_rounds(bench: Bench, clock: Clock, trials: list[Trial], keep: _Keep) -> None:
    plan, arms = bench.prepared.plan, bench.prepared.arms
    most = plan.scenario.track_rounds if plan.kind == "track" else plan.scenario.max_rounds
    bound = most if plan.kind == "track" else f"at most {most}"
    clock.trials_begin(most * len(arms))
    void_in_a_row = 0
    for index in itertools.count():
        whole = len(whole_rounds(trials))
        decided = plan.kind == "compare" and whole > 0 and not wants_another_round(plan, trials)
        if whole >= most or decided or (whole and not clock.has_time_for(len(arms))):
            return
        this_round: list[Trial] = []
        for arm in balanced_order(arms, plan.seed + whole):
            clock.announce(f"round {whole + 1} of {bound}: {arm}")
            with bench.folder() as folder:
                trial = bench.run_trial(arm, index, folder)
                void = trial.void or _token_mismatch([*this_round, trial])
                this_round.append(trial.model_copy(update={"void": void}))
                clock.trial_ended()
                keep(this_round[-1], folder)
            if void:
                break
        void_in_a_row = void_in_a_row + 1 if void else 0
        if void_in_a_row > MAX_REPEATS:
            raise StageFailed("measure", f"{void_in_a_row} rounds in a row were void: {void}")


def _token_mismatch(trials: list[Trial]) -> str | None:
    """Arms that did different work cannot be compared. Failed requests are judged elsewhere."""
    clean = [trial for trial in trials if not trial.failed]
    if len({trial.output_tokens for trial in clean}) <= 1:
        return None
    counts = ", ".join(f"{trial.arm} {trial.output_tokens}" for trial in clean)
    return (
        f"the arms made different numbers of tokens for the same requests ({counts}); "
        "each server must honour max_tokens and ignore_eos"
    )


def _profile(bench: Bench, clock: Clock, keep: _Keep) -> RunResult:
    plan, arms = bench.prepared.plan, bench.prepared.arms
    clock.trials_begin(len(arms))
    profiles = {}
    for arm in arms:
        clock.announce(f"profiling {arm}")
        folder = bench.prepared.workspace.new_records_folder()
        profiles[arm.name] = profile_trial(bench, arm, folder)
        clock.trial_ended()
        keep(profiles[arm.name].trial, folder)
    clock.announce("looking for the cause")
    trials = tuple(profile.trial for profile in profiles.values())
    return RunResult(state="done", trials=trials, diagnosis=diagnosis_of(plan, profiles))
