"""Carry out a plan. The command line and the fleet both come through here."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from perfci.analysis.verdicts import verdict_of
from perfci.errors import Cancelled
from perfci.system.processes import reap_leftovers
from perfci.wire.results import Failure, Plan, Progress, RunResult, Trial
from perfci.wire.testbeds import testbed_for
from workers.environments.locks import KnownLocks, LocalLocks, LockStore
from workers.failures import StageFailed, failed_result
from workers.placement.base import Placement, Prepared, gpus_per_instance
from workers.runner.profiles import diagnosis_of, profile_trial
from workers.runner.progress import Clock
from workers.runner.resuming import reusable_trials
from workers.runner.round_loop import Keep, measure_rounds
from workers.runner.trials import Bench
from workers.servers.preparation import prepare
from workers.workspace.workspace import open_workspace

GPU_WAIT_POLL_S = 2

# The files exist only during the call.
OnTrial = Callable[[Trial, dict[str, Path]], None]


def run_rounds(
    plan: Plan,
    placement: Placement,
    on_trial: OnTrial,
    *,
    on_progress: Callable[[Progress], None] | None = None,
    cancelled: threading.Event | None = None,
    locks: LockStore | None = None,
    earlier: Sequence[Trial] = (),
    on_resume: Callable[[Sequence[Trial]], None] | None = None,
    on_failure_log: Callable[[bytes], None] | None = None,
) -> RunResult:
    """A bad commit or server makes a failed result, never an exception.

    `earlier` holds the trials of an interrupted attempt. Those that still count go to `on_resume`,
    not to `on_trial`, and new rounds are numbered after all of them.
    """
    trials: list[Trial] = []
    clock = Clock(on_progress)

    def keep(trial: Trial, folder: Path) -> None:
        trials.append(trial)
        on_trial(trial, {path.name: path for path in sorted(folder.iterdir())})

    try:
        with open_bench(plan, placement, cancelled or threading.Event(), locks, clock) as bench:
            if plan.kind == "profile":
                return _profile(bench, clock, keep)
            trials += reusable_trials(earlier, bench.prepared.arms, bench.testbed)
            if earlier and on_resume:
                on_resume(tuple(trials))
            first_round = max((trial.round + 1 for trial in earlier), default=0)
            measure_rounds(bench, clock, trials, keep, first_round)
        return RunResult(state="done", trials=tuple(trials), verdict=verdict_of(plan, trials))
    except Cancelled:
        return RunResult(state="cancelled", trials=tuple(trials))
    except StageFailed as error:
        failure = error.failure
        if on_failure_log and error.log:
            on_failure_log(error.log)
    except OSError as error:
        failure = Failure(stage="worker", reason=f"the host could not go on: {error}")
    return failed_result(failure, trials)


@contextmanager
def open_bench(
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
            testbed = testbed_for(plan.scenario, placement.testbed)
            yield Bench(prepared, shares, testbed, tokenizer, clock.announce)


def _profile(bench: Bench, clock: Clock, keep: Keep) -> RunResult:
    plan, arms = bench.prepared.plan, bench.prepared.arms
    # Compiling is over before the profilers start, so sides that are both cold need no launch
    # beforehand. A cold side beside a warm one would differ in its log and its free memory.
    if any(bench.has_compiled(arm) for arm in arms):
        for arm in filter(bench.is_cold, arms):
            clock.announce(f"first launch of {arm}, which is not counted")
            bench.launch_cold(arm)
    clock.trials_begin(len(arms))
    profiles = {}
    for arm in arms:
        clock.announce(f"profiling {arm}")
        folder = bench.prepared.workspace.new_records_folder()
        profiles[arm.name] = profile_trial(bench, arm, folder)
        bench.mark_warm(arm)
        clock.trial_ended()
        keep(profiles[arm.name].trial, folder)
    clock.announce("looking for the cause")
    trials = tuple(profile.trial for profile in profiles.values())
    return RunResult(state="done", trials=trials, diagnosis=diagnosis_of(plan, profiles))
