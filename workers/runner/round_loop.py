"""Run rounds until there are enough, repeating those that are void."""

import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from perfci.analysis.circumstances import is_host_too_busy
from perfci.analysis.verdicts import wants_another_round
from perfci.suite.model import Scenario
from perfci.wire.results import Trial, whole_rounds
from workers.failures import StageFailed
from workers.runner.busy_host import Observed, uneven_load
from workers.runner.order import balanced_order
from workers.runner.progress import Clock
from workers.runner.trials import Bench
from workers.servers.arms import Arm

MAX_VOID_ROUNDS_IN_A_ROW = 3

# Adds the trial to the run's trials, and hands on the files in the folder.
Keep = Callable[[Trial, Path], None]


def measure_rounds(
    bench: Bench, clock: Clock, trials: Sequence[Trial], keep: Keep, first_round: int
) -> None:
    """`trials` starts with those that are resumed, and grows through `keep`."""
    plan, arms = bench.prepared.plan, bench.prepared.arms
    most = plan.scenario.track_rounds if plan.kind == "track" else plan.scenario.max_rounds
    bound = most if plan.kind == "track" else f"at most {most}"
    clock.trials_begin(most * len(arms), resumed=trials)
    # The last trial of each round so far, which says whether that round is void.
    endings: list[Trial] = []
    for index in itertools.count(first_round):
        whole = len(whole_rounds(trials))
        decided = plan.kind == "compare" and whole > 0 and not wants_another_round(plan, trials)
        if whole >= most or decided or (whole and not clock.has_time_for(len(arms))):
            return
        this_round: list[Observed] = []
        for arm in balanced_order(arms, plan.seed + whole):
            clock.announce(f"round {whole + 1} of {bound}: {arm}")
            with bench.folder() as folder:
                latest = _counted_trial(bench, clock, arm, index, folder)
                trial = _marked_if_void(plan.scenario, latest, this_round)
                this_round.append(latest)
                clock.trial_ended()
                keep(trial, folder)
            if trial.void:
                clock.round_is_repeated(len(this_round))
                break
        endings.append(trial)
        _fail_if_always_void(endings)
        if is_host_too_busy(trials):
            return


def _counted_trial(bench: Bench, clock: Clock, arm: Arm, index: int, folder: Path) -> Observed:
    began = time.monotonic()
    while (observed := bench.run_trial(arm, index, folder)) is None:
        clock.launch_not_counted(time.monotonic() - began)
        clock.announce(f"the first launch of {arm} filled its caches and is not counted")
        began = time.monotonic()
    return observed


def _marked_if_void(scenario: Scenario, latest: Observed, earlier: Sequence[Observed]) -> Trial:
    trial = latest.trial
    if trial.void:
        return trial
    if reason := _token_mismatch(scenario, [*(each.trial for each in earlier), trial]):
        return trial.model_copy(update={"void": reason})
    if reason := uneven_load(scenario, latest, earlier):
        return trial.model_copy(update={"void": reason, "host_busy": True})
    return trial


def _token_mismatch(scenario: Scenario, trials: list[Trial]) -> str | None:
    """Arms that did different work cannot be compared. Failed requests are judged elsewhere."""
    clean = [trial for trial in trials if not trial.failed]
    if scenario.workload.server_chooses_length or len({each.output_tokens for each in clean}) <= 1:
        return None
    counts = ", ".join(f"{trial.arm} {trial.output_tokens}" for trial in clean)
    return (
        f"the arms made different numbers of tokens for the same requests ({counts}); "
        "each server must honour max_tokens and ignore_eos, or the workload must let it choose: "
        'omit = ["ignore_eos"]'
    )


def _fail_if_always_void(endings: Sequence[Trial]) -> None:
    """Rounds lost to a busy host are no failure, so they are left out here."""
    latest = [trial for trial in endings if not trial.host_busy][-MAX_VOID_ROUNDS_IN_A_ROW:]
    if len(latest) == MAX_VOID_ROUNDS_IN_A_ROW and all(trial.void for trial in latest):
        reason = f"{len(latest)} rounds in a row were void: {latest[-1].void}"
        raise StageFailed("measure", reason, cause="suite")
