"""One trial: launch an arm afresh, warm it up, measure it, stop it."""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from perfci.wire.results import Testbed, Trial
from workers.failures import StageFailed, blamed_on
from workers.load.job import LoadJob
from workers.placement.base import Prepared, Share
from workers.placement.site import Site
from workers.probes.gpu_sampler import save_readings
from workers.runner.busy_host import Observed
from workers.runner.launch import Running, serving
from workers.runner.measurement import Measured, fixed_answers, measure, warm_up
from workers.servers.arms import Arm

LOG_NAME = "server.log"
SAMPLES_NAME = "samples.npz"
READINGS_NAME = "gpus.npz"
GPUS_FREE_TIMEOUT_S = 600
# The last trial's own load takes a moment to fade from NVML's average.
GPU_WAIT_ANNOUNCED_S = 3


class Stopwatch:
    def __init__(self) -> None:
        self.started_at, self._began = datetime.now(UTC), time.monotonic()
        self.spent_s = dict.fromkeys(("launch", "warm-up", "measure", "stop"), 0.0)

    def since_start_s(self) -> float:
        return time.monotonic() - self._began

    def totals_s(self) -> dict[str, float]:
        """What was not the engine's start, load or stop was perfci's own."""
        own_s = max(0.0, self.since_start_s() - sum(self.spent_s.values()))
        return {name: round(s, 3) for name, s in {**self.spent_s, "perfci": own_s}.items()}


@dataclass(frozen=True)
class Launched:
    """A server that is ready and warm."""

    arm: Arm
    running: Running
    job: LoadJob
    watch: Stopwatch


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
        if self.prepared.plan.scenario.device == "simulated":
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

    def run_trial(self, arm: Arm, round_index: int, folder: Path) -> Observed | None:
        """Leaves the log and the samples in the folder.

        None for a first launch that does not count, since it was unlike those that will follow.
        """
        is_first = self.is_cold(arm)

        def counts() -> bool:
            # Even with nothing to compile, a first start-up writes bytecode and fills caches.
            times_startup = "startup_s" in self.prepared.plan.scenario.watch
            return not (is_first and (times_startup or self.has_compiled(arm)))

        with self.launched(arm, folder) as launched:
            measured = self.measure(launched) if counts() else None
            answers = self._answers(launched) if measured else ()
        if is_first:
            self.mark_warm(arm)
        # Asked again, since the load itself may have been the first to need a kernel.
        if measured is None or not counts():
            return None
        trial = self.record(launched, measured, round_index, folder)
        return Observed(trial.model_copy(update={"answers": answers}), measured.contention)

    @contextmanager
    def launched(self, arm: Arm, folder: Path, *, traced: bool = False) -> Iterator[Launched]:
        plan, workspace = self.prepared.plan, self.prepared.workspace
        self._wait_until_gpus_are_free()
        watch, log = Stopwatch(), folder / LOG_NAME
        with (
            blamed_on(arm.name),
            serving(arm, plan.scenario, self.shares, workspace, log, traced=traced) as running,
        ):
            watch.spent_s["launch"] = watch.since_start_s()
            job = LoadJob(
                urls=running.urls,
                protocol=arm.protocol,
                workload=plan.scenario.workload,
                model=plan.scenario.model,
                seed=plan.seed,
                tokenizer_path=self.tokenizer,
            )
            watch.spent_s["warm-up"] = warm_up(running, job, workspace.cancelled)
            yield Launched(arm, running, job, watch)
            stopping_at_s = watch.since_start_s()
        watch.spent_s["stop"] = watch.since_start_s() - stopping_at_s

    def measure(self, launched: Launched, repeat: int = 0) -> Measured:
        """A repeat on the same launch sends other prompts, which no prefix cache holds."""
        job = replace(launched.job, repeat=repeat)
        measured = measure(launched.running, job, self.prepared.workspace.cancelled)
        launched.watch.spent_s["measure"] += measured.load.ended_s - measured.load.started_s
        return measured

    def record(
        self, launched: Launched, measured: Measured, round_index: int, folder: Path
    ) -> Trial:
        arm, load = launched.arm, measured.load
        load.save_samples(folder / SAMPLES_NAME)
        if measured.readings:
            save_readings(measured.readings, folder / READINGS_NAME)
        notes = [*arm.notes, *arm.innermost.notes, *launched.running.notes]
        notes += [*load.notes, *measured.notes]
        if self.prepared.plan.scenario.model and not self.tokenizer:
            notes.append("No tokenizer.json was found for the model, so prompts count words.")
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
            errors=errors,
            notes=tuple(dict.fromkeys(notes)),
            void=measured.disturbance,
            commands=tuple(launched.running.commands),
            image=arm.image_digest,
            engine_image=arm.engine_image_digest,
            packages=arm.packages,
            own_packages=arm.own_packages,
            testbed=self.testbed,
            gpus=sum(len(share.gpus) for share in self.shares),
            started_at=launched.watch.started_at,
            spent_s=launched.watch.totals_s(),
        )

    def _answers(self, launched: Launched) -> tuple[str, ...]:
        """Asked after the measurement, which they then cannot affect, and only in a comparison."""
        if self.prepared.plan.kind != "compare":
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
                )
            if not has_announced and time.monotonic() - began > GPU_WAIT_ANNOUNCED_S:
                self.announce(f"waiting, since {occupations[0]}")
                has_announced = True
            workspace.cancelled.wait(0.2)
            workspace.stop_if_cancelled()
