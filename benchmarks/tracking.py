"""What rounds = "auto" costs through the real scheduler. Trials are simulated, and so is the clock.

Exits 1 if a target is missed.
"""

import argparse
import json
import os
import sys
import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import fmean
from unittest import mock

import numpy as np

from dashboard.bootstrap import start_django
from perfci.analysis.verdicts import verdict_of
from perfci.wire.diagnosis import Diagnosis
from perfci.wire.results import Plan, RunResult
from tests.support.repositories import Repository
from tests.support.simulated_trials import CAUSE, Noise, run_trials

# The defaults of `perfci plan`.
PUSHES_A_DAY, TRIAL_S = 5, 180
DAYS, STEP_PCT = 30, 5
MOST_GPU_HOURS_A_DAY = 5.5
QUIET_COMMITS, MOST_LAUNCHES = 16, 56
# For the default watch, in its order.
NIGHTLY_METRICS = ("ttft_mean_ms", "ttft_mean_ms", "itl_mean_ms", "output_tokens_per_s")

SUITE = """
[project]
name = "{name}"
repo = "{repo}"
notify = ["perf@example.org"]

[targets.layer]
kind = "command"
command = "layer {{port}}"

[targets.engine]
kind = "command"
command = "engine {{port}}"

[scenarios.chat]
subject = "layer"
reference = "engine"
gpus_per_instance = 1
rounds = "auto"
on = ["push"]
"""
# The shape of fixtures/llumnix-incident.toml. The steps do not show on its stand-in.
AS_IN_THE_INCIDENT = """
instances = [1, 5]
max_overhead_pct = 5

[scenarios.simulated]
subject = "layer"
reference = "engine"
device = "simulated"
stands_for = "chat"
on = ["pull_request"]
watch = ["ttft_mean_ms", "ttft_p90_ms", "tpot_p50_ms", "output_tokens_per_s"]
"""


class NightlyNoise:
    """A trial is one night's first run against the median of the six nights around it."""

    def __init__(self, nights):
        logs = np.log([[runs[0][metric] for metric in NIGHTLY_METRICS] for runs in nights])
        logs[:, -1] *= -1
        around = [np.delete(logs[max(0, n - 3) : n + 4], min(n, 3), 0) for n in range(len(logs))]
        self._factors = np.exp(logs - [np.median(rows, axis=0) for rows in around])

    def slowdowns(self, rng, trials, metrics):
        return rng.choice(self._factors, trials)


class Replay:
    """A project, and a worker whose trials follow the level that each commit was given."""

    def __init__(self, folder, more_suite, noise, seed):
        from dashboard.actions.projects import save_project
        from tests.support.scripted_worker import ScriptedWorker

        self._repository, self._noise = Repository(folder), noise
        self._rng = np.random.default_rng(seed)
        self._levels = {self._repository.commit("Start"): 1.0}
        text = SUITE.format(name=folder.name, repo=folder) + more_suite
        self.project, _ = save_project(text, "perfci.toml", None)
        self._worker = ScriptedWorker(gpus=5, gpu="simulated")
        self._worker.interfere = self._result_of
        self.launches, self.gpu_hours = 0, Counter()

    def push(self, level):
        """Returns the commit, once all that follows from it is done."""
        from dashboard.alerts.investigations import retry_unresolved
        from dashboard.scheduling.pushes import queue_push

        sha = self._repository.commit(f"Change {len(self._levels)}")
        self._levels[sha] = level
        queue_push(self.project)
        retry_unresolved()
        while held := self._worker.claim():
            before = self.launches
            self._worker.carry_out(held)
            run = self.project.runs.get(pk=held.run)
            purpose = run.investigation.kind if run.investigation else run.trigger
            self.gpu_hours[purpose] += (self.launches - before) * run.gpus * TRIAL_S / 3600
        return sha

    def _result_of(self, plan: Plan):
        if plan.kind == "profile":
            self.launches += 2
            return RunResult(state="done", diagnosis=Diagnosis(causes=(CAUSE,)))
        commits = {"head": plan.head, "base": plan.base} if plan.base else {"head": plan.head}
        arms = {
            arm: 1 if plan.scenario.device else self._levels[sha] for arm, sha in commits.items()
        }
        if not plan.base:
            arms["head-reference"] = 1
        scenario = plan.scenario.model_copy(update={"rounds": plan.scenario.track_rounds})
        plan = plan.model_copy(update={"scenario": scenario})
        trials = run_trials(plan, arms, self._rng, self._noise)
        self.launches += len(trials)
        return RunResult(state="done", trials=trials, verdict=verdict_of(plan, trials))


def quiet_commits(folder, repeats):
    launches = []
    for seed in range(repeats):
        replay = Replay(folder / f"quiet-{seed}", "", Noise(1.0), seed)
        for _ in range(QUIET_COMMITS):
            replay.push(1.0)
        launches.append(replay.launches)
    print(
        f"{QUIET_COMMITS} quiet commits with a reference, at 1% noise: {fmean(launches):.0f} "
        f"launches on average (target {MOST_LAUNCHES}); each try: {launches}"
    )
    return fmean(launches) <= MOST_LAUNCHES


def month(folder, name, noise, seed, clock):
    """Returns GPU-hours a day, and how many steps no alert names. No step is ever fixed."""
    replay, level, steps = Replay(folder, AS_IN_THE_INCIDENT, noise, seed), 1.0, set()
    week = 7 * PUSHES_A_DAY
    for number in range(DAYS * PUSHES_A_DAY):
        clock.return_value += timedelta(days=1) / PUSHES_A_DAY
        is_step = number % week == week // 2
        if is_step:
            level *= 1 + STEP_PCT / 100
        sha = replay.push(level)
        if is_step:
            steps.add(sha)
    alerts = replay.project.alerts.filter(kind="regression")
    blamed = set(alerts.values_list("culprit__sha", flat=True))
    daily = replay.gpu_hours.total() / DAYS
    parts = ", ".join(f"{why} {hours / DAYS:.2f}" for why, hours in replay.gpu_hours.items())
    print(
        f"{name}: {daily:.2f} GPU-hours a day ({parts}); {len(steps & blamed)} of {len(steps)} "
        f"steps named, and {len(blamed - steps)} other alerts",
        flush=True,
    )
    return daily, len(steps - blamed)


def months(folder, nights, count):
    noises = {f"simulated noise {seed}": Noise((4.9, 4.9, 1.1, 1.1)) for seed in range(count)}
    if nights:
        rows = [json.loads(line) for line in nights.read_text().splitlines()]
        spread = np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(int)
        noises = {rows[n]["id"]: NightlyNoise(rows[n]["nights"]) for n in spread}
    with mock.patch("django.utils.timezone.now", return_value=datetime.now(UTC)) as clock:
        results = [
            month(folder / f"month-{seed}", name, noise, seed, clock)
            for seed, (name, noise) in enumerate(noises.items())
        ]
    daily, missed = fmean(each[0] for each in results), sum(each[1] for each in results)
    print(f"mean: {daily:.2f} GPU-hours a day (target {MOST_GPU_HOURS_A_DAY}); {missed} missed")
    return daily <= MOST_GPU_HOURS_A_DAY and not missed


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.tracking", description=__doc__)
    parser.add_argument("--quiet", type=int, default=5, help="tries of sixteen quiet commits")
    parser.add_argument("--months", type=int, default=1, help="each on another benchmark's nights")
    parser.add_argument(
        "--nights", type=Path, help='JSON lines, each with an "id" and "nights": runs of metrics'
    )
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="perfci-tracking-") as scratch:
        for name in [name for name in os.environ if name.startswith("PERFCI_")]:
            del os.environ[name]
        os.environ.update(PERFCI_HOME=f"{scratch}/home", PERFCI_LOG_LEVEL="warning")
        start_django()
        met = [quiet_commits(Path(scratch), given.quiet)] if given.quiet else []
        met += [months(Path(scratch), given.nights, given.months)] if given.months else []
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
