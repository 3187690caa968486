"""Trials: launch an arm afresh, warm it up and measure it for each workload, and stop it."""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from perfci.wire.results import Plan, Testbed, Trial, is_left_out
from workers.environments.gpu_kernels import fallback_notes, missing_kernels
from workers.failures import StageFailed, blamed_on
from workers.placement.base import Share
from workers.placement.site import Site
from workers.probes.gpu_sampler import save_readings
from workers.runner.busy_host import Observed
from workers.runner.launch import ProcessExited, Running, serving
from workers.runner.measurement import Measured, measure_with_limits, with_answers
from workers.runner.workloads import Warm, longest_request_tokens, still_serves, warm_up
from workers.servers.arms import Arm, Prepared

LOG_NAME = "server.log"
SAMPLES_NAME = "samples.npz"
READINGS_NAME = "gpus.npz"
GPUS_FREE_TIMEOUT_S = 600
# The last trial's own load takes a moment to fade from NVML's average.
GPU_WAIT_ANNOUNCED_S = 3


@dataclass(frozen=True)
class Task:
    """One plan's part in a launch."""

    plan: Plan
    # The trial's log and samples go here.
    folder: Path
    # How often earlier rounds had to halve its lengths.
    halvings: int = 0


# A workload fails by itself where the others of its launch can go on.
Served = Observed | StageFailed
# Measures one workload on a warm server. None means that this launch does not count.
MeasureWindow = Callable[[Warm, Path], Measured | None]


@dataclass(frozen=True)
class Bench:
    """What all the trials of one run share."""

    prepared: Prepared
    shares: Sequence[Share]
    testbed: Testbed
    announce: Callable[[str], None]
    # Whether launches run under the instruction counter.
    is_counted: bool = False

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

        def is_typical() -> bool:
            # Even with nothing to compile, a first start-up writes bytecode and fills caches.
            times_startup = "startup_s" in self.prepared.plan.scenario.watch
            return not (is_first and (times_startup or self.has_compiled(arm)))

        def window(warm: Warm, _: Path) -> Measured | None:
            return measure_with_limits(warm) if is_typical() else None

        served = self.serve(arm, tasks, round_index, window)
        if is_first:
            self.mark_warm(arm)
        # Asked again, since the load itself may have been the first to need a kernel.
        return served if len(served) == len(tasks) and is_typical() else None

    def serve(
        self, arm: Arm, tasks: Sequence[Task], round_index: int, window: MeasureWindow
    ) -> list[Served]:
        """Serve the tasks on one launch, and launch again only if one breaks the server."""
        served: list[Served] = []
        left = tasks
        while left:
            with self.launched(arm, left[0].folder) as running:
                loads = self._load_each(running, left, window, has_served=left is not tasks)
            for task, load in zip(left, loads, strict=False):
                if task is not left[0]:
                    shutil.copyfile(left[0].folder / LOG_NAME, task.folder / LOG_NAME)
                if isinstance(load, StageFailed):
                    served.append(load)
                elif load:
                    trial = self.record(load, round_index, task.folder, len(loads))
                    served.append(Observed(trial, load.contention))
            left = left[len(loads) :]
        return served

    def _load_each(
        self, running: Running, tasks: Sequence[Task], window: MeasureWindow, *, has_served: bool
    ) -> list[Measured | StageFailed | None]:
        """Measure the tasks in turn, and stop after one that leaves the server unable to serve."""
        loads: list[Measured | StageFailed | None] = []
        proven: Warm | None = None
        for task in tasks:
            if len(tasks) > 1:
                self.announce(f"{running.arm}: {task.plan.scenario.standard_workload or 'load'}")
            try:
                with blamed_on(running.arm.name):
                    warm = warm_up(running, task.plan, self.prepared.tokenizer, task.halvings)
                    measured = window(warm, task.folder)
                    loads.append(measured and with_answers(measured))
                proven = warm
            except StageFailed as error:
                was_refused = is_left_out(error.failure)
                if not (was_refused or proven or has_served):
                    raise
                loads.append(error)
                if not was_refused or (proven and not still_serves(proven)):
                    break
        return loads

    @contextmanager
    def launched(self, arm: Arm, folder: Path, *, traced: bool = False) -> Iterator[Running]:
        """A server that exits as it starts gets a second try, since Ray does so now and then."""

        def start() -> Running:
            self._wait_until_gpus_are_free()
            log, counted = folder / LOG_NAME, self.is_counted
            launch = serving(arm, self.prepared, self.shares, log, traced=traced, counted=counted)
            return held.enter_context(launch)

        with blamed_on(arm.name), ExitStack() as held:
            try:
                running = start()
            except ProcessExited as error:
                self.announce(f"{arm} exited as it started, and gets a second try")
                running = start()
                running.notes.append(f"One launch started only at its second try: {error}")
            yield running

    def record(self, measured: Measured, round_index: int, folder: Path, trials: int = 1) -> Trial:
        """`trials` is how many the launch served, which share its time."""
        warm, load = measured.warm, measured.load
        running, arm = warm.running, warm.running.arm
        load.save_samples(folder / SAMPLES_NAME)
        if measured.readings:
            save_readings(measured.readings, folder / READINGS_NAME)
        notes = [*arm.notes, *arm.innermost.notes, *running.notes]
        notes += [*load.notes, *measured.notes]
        if self.prepared.plan.scenario.model and not self.prepared.tokenizer:
            notes.append("No tokenizer.json was found for the model, so prompts count words.")
        missing = missing_kernels((folder / LOG_NAME).read_text(errors="replace"))
        notes += fallback_notes(missing)
        if warm.halvings:
            tokens = longest_request_tokens(warm.job.workload)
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
            metrics={**measured.metrics, "startup_s": running.watch.spent_s["launch"]},
            completed=load.completed,
            failed=load.failed,
            output_tokens=load.output_tokens,
            halvings=warm.halvings,
            errors=errors,
            answers=measured.answers,
            notes=tuple(dict.fromkeys(notes)),
            void=measured.disturbance,
            commands=tuple(running.commands),
            image=arm.image_digest,
            engine_image=arm.engine_image_digest,
            packages=arm.packages,
            own_packages=arm.own_packages,
            missing_kernels=missing,
            testbed=self.testbed,
            gpus=sum(len(share.gpus) for share in self.shares),
            started_at=running.watch.started_at,
            spent_s=running.watch.shares_s(trials),
        )

    def _wait_until_gpus_are_free(self) -> None:
        workspace, began, has_announced = self.prepared.workspace, time.monotonic(), False
        workspace.stop_if_cancelled()
        while occupations := [each for site in self.sites for each in site.gpu_occupations()]:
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
            workspace.sleep(0.2)
