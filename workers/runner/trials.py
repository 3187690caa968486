"""Trials: launch an arm afresh, warm it up and measure it for each workload, and stop it."""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from perfci.wire.results import Plan, Testbed, Trial, is_left_out
from workers.environments.gpu_kernels import fallback_notes, missing_kernels
from workers.failures import StageFailed, blamed_on
from workers.load.job import LoadJob
from workers.placement.base import Prepared, Share
from workers.placement.site import Site
from workers.probes.gpu_sampler import save_readings
from workers.runner.busy_host import Observed
from workers.runner.launch import ProcessExited, Running, serving
from workers.runner.limits import limits_of
from workers.runner.measurement import Measured, fixed_answers, measure
from workers.runner.workloads import fit, longest_request_tokens, seed_of, still_serves, warm_up
from workers.servers.arms import Arm

LOG_NAME = "server.log"
SAMPLES_NAME = "samples.npz"
READINGS_NAME = "gpus.npz"
GPUS_FREE_TIMEOUT_S = 600
# The last trial's own load takes a moment to fade from NVML's average.
GPU_WAIT_ANNOUNCED_S = 3


class Stopwatch:
    """Where one launch's time went."""

    def __init__(self) -> None:
        self.started_at, self._began = datetime.now(UTC), time.monotonic()
        self.spent_s = dict.fromkeys(("launch", "warm-up", "measure", "stop"), 0.0)

    def since_start_s(self) -> float:
        return time.monotonic() - self._began

    def shares_s(self, trials: int) -> dict[str, float]:
        """Divide the time among the launch's trials. What was not the engine's was perfci's own."""
        own_s = max(0.0, self.since_start_s() - sum(self.spent_s.values()))
        return {name: round(s / trials, 3) for name, s in {**self.spent_s, "perfci": own_s}.items()}


@dataclass(frozen=True)
class Launched:
    """A server that is ready."""

    arm: Arm
    running: Running
    watch: Stopwatch


@dataclass(frozen=True)
class Warm(Launched):
    """A server that is warm for one plan's workload."""

    plan: Plan
    job: LoadJob
    halvings: int


@dataclass(frozen=True)
class Task:
    """One plan's part in a launch."""

    plan: Plan
    # Takes the trial's log and samples.
    folder: Path
    # How often earlier rounds had to halve its lengths.
    halvings: int = 0


@dataclass(frozen=True)
class Loaded:
    """What one workload's window gave, while its launch still runs."""

    warm: Warm
    measured: Measured | None
    answers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Completed(Observed):
    halvings: int


# A workload fails by itself where the others of its launch can go on.
Served = Completed | StageFailed
# Measures one workload on a warm server. None means that this launch does not count.
MeasureWindow = Callable[[Warm, Path], Measured | None]


@dataclass(frozen=True)
class Bench:
    """What all the trials of one run share."""

    prepared: Prepared
    shares: Sequence[Share]
    testbed: Testbed
    tokenizer: Path | None
    announce: Callable[[str], None]

    @property
    def sites(self) -> list[Site]:
        return list(dict.fromkeys(share.site for share in self.shares))

    def is_cold(self, arm: Arm) -> bool:
        """Whether some host has yet to launch this arm."""
        return any(site.is_cold(arm.name) for site in self.sites)

    def has_compiled(self, arm: Arm) -> bool:
        if self.prepared.plan.scenario.is_simulated:
            return False
        return any(site.has_compiled(arm.name) for site in self.sites)

    def mark_warm(self, arm: Arm) -> None:
        for site in self.sites:
            site.mark_warm(arm.name)

    def launch_cold(self, arm: Arm) -> None:
        """Fill the arm's compile cache with a launch that is not counted."""
        with self.folder() as folder, self.launched(arm, folder):
            pass
        self.mark_warm(arm)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        folder = self.prepared.workspace.new_records_folder()
        yield folder
        shutil.rmtree(folder)

    def run_trials(self, arm: Arm, tasks: Sequence[Task], round_index: int) -> list[Served] | None:
        """Time each task's workload on a fresh launch.

        Return None for a first launch that was unlike those that will follow, and does not count.
        """
        is_first = self.is_cold(arm)

        def counts() -> bool:
            # Even with nothing to compile, a first start-up writes bytecode and fills caches.
            times_startup = "startup_s" in self.prepared.plan.scenario.watch
            return not (is_first and (times_startup or self.has_compiled(arm)))

        served = self.serve(
            arm, tasks, round_index, lambda warm, _: self._timed(warm) if counts() else None
        )
        if is_first:
            self.mark_warm(arm)
        # Asked again, since the load itself may have been the first to need a kernel.
        return served if len(served) == len(tasks) and counts() else None

    def serve(
        self, arm: Arm, tasks: Sequence[Task], round_index: int, window: MeasureWindow
    ) -> list[Served]:
        """Serve the tasks on one launch, and launch again only if one breaks the server."""
        served: list[Served] = []
        left = tasks
        while left:
            with self.started(arm, left[0].folder) as launched:
                loads = self._load_each(launched, left, window, has_served=left is not tasks)
            for task, loaded in zip(left, loads, strict=False):
                if task is not left[0]:
                    shutil.copyfile(left[0].folder / LOG_NAME, task.folder / LOG_NAME)
                if isinstance(loaded, StageFailed):
                    served.append(loaded)
                elif measured := loaded.measured:
                    trial = self.record(loaded.warm, measured, round_index, task.folder, len(loads))
                    trial = trial.model_copy(update={"answers": loaded.answers})
                    served.append(Completed(trial, measured.contention, loaded.warm.halvings))
            left = left[len(loads) :]
        return served

    def _load_each(
        self, launched: Launched, tasks: Sequence[Task], window: MeasureWindow, *, has_served: bool
    ) -> list[Loaded | StageFailed]:
        """Stop after a workload that leaves the server unable to serve."""
        loads: list[Loaded | StageFailed] = []
        proven: LoadJob | None = None
        for task in tasks:
            if len(tasks) > 1:
                self.announce(f"{launched.arm}: {task.plan.scenario.standard_workload or 'load'}")
            try:
                with blamed_on(launched.arm.name):
                    warm = self.warmed(launched, task.plan, task.halvings)
                    measured = window(warm, task.folder)
                    loads.append(Loaded(warm, measured, self._answers(warm) if measured else ()))
                proven = warm.job
            except StageFailed as error:
                was_refused = is_left_out(error.failure)
                if not (was_refused or proven or has_served):
                    raise
                loads.append(error)
                cancelled = self.prepared.workspace.cancelled
                if not was_refused or (proven and not still_serves(proven, cancelled)):
                    break
        return loads

    @contextmanager
    def launched(self, arm: Arm, folder: Path, *, traced: bool = False) -> Iterator[Warm]:
        """Launch an arm for the first plan's workload alone."""
        with self.started(arm, folder, traced=traced) as launched:
            yield self.warmed(launched, self.prepared.plan)

    @contextmanager
    def started(self, arm: Arm, folder: Path, *, traced: bool = False) -> Iterator[Launched]:
        """A server that exits as it starts gets a second try, since Ray does so now and then."""
        scenario, workspace = self.prepared.plan.scenario, self.prepared.workspace

        def start() -> Launched:
            self._wait_until_gpus_are_free()
            watch, log = Stopwatch(), folder / LOG_NAME
            launch = serving(arm, scenario, self.shares, workspace, log, traced=traced)
            return Launched(arm, held.enter_context(launch), watch)

        with blamed_on(arm.name), ExitStack() as held:
            try:
                launched = start()
            except ProcessExited as error:
                self.announce(f"{arm} exited as it started, and gets a second try")
                launched = start()
                launched.running.notes.append(f"One launch started only at its second try: {error}")
            watch = launched.watch
            watch.spent_s["launch"] = watch.since_start_s()
            yield launched
            stopping_at_s = watch.since_start_s()
        watch.spent_s["stop"] = watch.since_start_s() - stopping_at_s

    def warmed(self, launched: Launched, plan: Plan, halvings: int = 0) -> Warm:
        arm, running, scenario = launched.arm, launched.running, plan.scenario
        job = LoadJob(
            urls=running.urls,
            protocol=scenario.workload.protocol or arm.protocol,
            workload=scenario.workload,
            model=scenario.model,
            seed=seed_of(plan),
            tokenizer_path=self.tokenizer,
        )
        cancelled = self.prepared.workspace.cancelled
        if scenario.standard_workload:
            is_plain = scenario.standard_workload == "plain"
            fitted = fit(running, job, halvings, cancelled, is_plain=is_plain)
        else:
            fitted = warm_up(running, job, cancelled)
        launched.watch.spent_s["warm-up"] += fitted.warm_up_s
        return Warm(arm, running, launched.watch, plan, fitted.job, fitted.halvings)

    def measure(self, warm: Warm, repeat: int = 0) -> Measured:
        """A repeat on the same launch sends other prompts, which no prefix cache holds."""
        job, cancelled = replace(warm.job, repeat=repeat), self.prepared.workspace.cancelled
        measured = measure(warm.running, job, cancelled)
        warm.watch.spent_s["measure"] += measured.load.ended_s - measured.load.started_s
        return measured

    def _timed(self, warm: Warm) -> Measured:
        measured, began = self.measure(warm), time.monotonic()
        cancelled = self.prepared.workspace.cancelled
        limits = limits_of(warm.running, warm.job, warm.plan.scenario, cancelled)
        if limits:
            warm.watch.spent_s["measure"] += time.monotonic() - began
        return replace(measured, metrics=measured.metrics | limits)

    def record(
        self, launched: Warm, measured: Measured, round_index: int, folder: Path, trials: int = 1
    ) -> Trial:
        """`trials` is how many the launch served, which share its time."""
        arm, load = launched.arm, measured.load
        load.save_samples(folder / SAMPLES_NAME)
        if measured.readings:
            save_readings(measured.readings, folder / READINGS_NAME)
        notes = [*arm.notes, *arm.innermost.notes, *launched.running.notes]
        notes += [*load.notes, *measured.notes]
        if self.prepared.plan.scenario.model and not self.tokenizer:
            notes.append("No tokenizer.json was found for the model, so prompts count words.")
        missing = missing_kernels((folder / LOG_NAME).read_text(errors="replace"))
        notes += fallback_notes(missing)
        if launched.halvings:
            tokens = longest_request_tokens(launched.job.workload)
            notes.append(f"Requests were shortened to about {tokens:,} tokens, to fit the server.")
        errors: Counter[str] = Counter()
        for words, count in load.errors.items():
            errors[self.prepared.workspace.secrets.masked(words)] += count
        return Trial(
            round=round_index,
            arm=arm.name,
            arms=tuple(each.name for each in self.prepared.arms),
            target=arm.target_name,
            commit=arm.commit,
            metrics={**measured.metrics, "startup_s": launched.watch.spent_s["launch"]},
            completed=load.completed,
            failed=load.failed,
            output_tokens=load.output_tokens,
            halvings=launched.halvings,
            errors=errors,
            notes=tuple(dict.fromkeys(notes)),
            void=measured.disturbance,
            commands=tuple(launched.running.commands),
            image=arm.image_digest,
            engine_image=arm.engine_image_digest,
            packages=arm.packages,
            own_packages=arm.own_packages,
            missing_kernels=missing,
            testbed=self.testbed,
            gpus=sum(len(share.gpus) for share in self.shares),
            started_at=launched.watch.started_at,
            spent_s=launched.watch.shares_s(trials),
        )

    def _answers(self, launched: Warm) -> tuple[str, ...]:
        """Ask in a comparison, after the measurement, which the prompts then cannot affect."""
        plan = launched.plan
        if plan.kind != "compare" or plan.scenario.standard_workload not in (None, "plain"):
            return ()
        workspace, began = self.prepared.workspace, time.monotonic()
        answers = fixed_answers(launched.job, workspace.cancelled)
        # With the other load that is not measured.
        launched.watch.spent_s["warm-up"] += time.monotonic() - began
        return tuple(map(workspace.secrets.masked, answers))

    def _wait_until_gpus_are_free(self) -> None:
        workspace, began, has_announced = self.prepared.workspace, time.monotonic(), False
        workspace.stop_if_cancelled()
        while occupations := [found for site in self.sites if (found := site.gpu_occupation())]:
            if time.monotonic() - began > GPUS_FREE_TIMEOUT_S:
                raise StageFailed(
                    "placement",
                    f"after {GPUS_FREE_TIMEOUT_S // 60} min, {occupations[0]}. "
                    "End it, or leave its GPU out with --gpus.",
                    cause="busy-gpus",
                )
            if not has_announced and time.monotonic() - began > GPU_WAIT_ANNOUNCED_S:
                self.announce(f"waiting, since {occupations[0]}")
                has_announced = True
            workspace.cancelled.wait(0.2)
            workspace.stop_if_cancelled()
