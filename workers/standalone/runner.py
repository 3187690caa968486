"""Run a suite on this host with no service: make its plans, show progress, keep the files."""

import itertools
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp

from perfci.errors import BadInput
from perfci.metrics import is_counted
from perfci.report.comparison import MOST_WORKLOADS_IN_DETAIL, Comparison, ScenarioResult
from perfci.suite.model import Scenario
from perfci.suite.reader import read_suite
from perfci.system.git import GitError, Mirror
from perfci.system.home import home_dir
from perfci.wire.masking import masked_plan
from perfci.wire.results import Failure, Plan, Progress, RunKind, RunResult, Trial, launch_key
from workers.environments.pythons import existing_python
from workers.failures import StageFailed
from workers.load.datasets import read_rows
from workers.placement.choice import placement_for
from workers.probes.gpus import find_gpus
from workers.runner.round_loop import Order
from workers.runner.rounds import run_rounds
from workers.standalone.outages import OutageRetries, retrying_remote

RESULTS_KEPT = 100
FAILURE_LOG_NAME = "failure.log"


class Standalone:
    def __init__(
        self,
        path: Path,
        names: Sequence[str],
        gpus: str | None,
        ray_address: str | None = None,
        *,
        only_prepares: bool = False,
    ) -> None:
        self.path, self.names, self.suite = path, names, read_suite(path)
        self._folder = (path if path.is_dir() else path.parent).absolute()
        try:
            self.scenarios = self.suite.scenarios_named(names)
        except BadInput as error:
            raise BadInput(f"--scenario: {error}") from None
        self.placement = placement_for(gpus, ray_address)
        if not names:
            self._leave_out_for_stand_ins(
                len(find_gpus() if only_prepares else self.placement.gpus)
            )
        for scenario in self.scenarios:
            retrying_remote(partial(self._check_inputs_exist, scenario))

    def _leave_out_for_stand_ins(self, gpus_offered: int) -> None:
        """Skip the GPU scenarios that this host cannot run and that have a simulated stand-in."""
        notes = {}
        for scenario in list(self.scenarios):
            stand_in = self.suite.stand_in_for(scenario)
            if stand_in and scenario.gpus > gpus_offered:
                self.scenarios.remove(scenario)
                notes[scenario.launch or scenario.name] = (
                    f"left out, since this host has {gpus_offered} of the GPUs that it needs "
                    f"({scenario.gpus}); {stand_in.launch or stand_in.name} stands in for it"
                )
        # Skip a launch's other workloads too, since they need the same GPUs.
        self.scenarios = [each for each in self.scenarios if each.launch not in notes]
        for name, note in notes.items():
            print(f"{name}: {note}", file=sys.stderr)

    def _check_inputs_exist(self, scenario: Scenario) -> None:
        """Report a bad data set, interpreter or revision now, before it can fail a commit."""
        if dataset := scenario.workload.dataset:
            read_rows(Path(dataset), scenario.workload.requests, None)
        for target in self.suite.targets_of(scenario).values():
            try:
                existing_python(None if target.image else target.interpreter)
            except StageFailed as error:
                raise BadInput(f"{self.path}: {error.failure.reason}") from None
            if target.repo or target.rev:
                # Resolve it as the run will, without the user's clone.
                mirror = Mirror(target.repo or self.mirror.repo)
                if not mirror.has(rev := target.rev or "HEAD"):
                    mirror.fetch()
                    mirror.resolve(rev)

    @cached_property
    def mirror(self) -> Mirror:
        if self.suite.project is None:
            raise BadInput(
                f'{self.path}: commits need a [project] with "name" and "repo"; add one.'
            )
        mirror = Mirror(self.suite.project.repo)
        try:
            mirror.fetch()
        except GitError as error:
            is_local = mirror.repo.startswith(("/", "file:"))
            has_commits = mirror.has(self.suite.project.branch)
            if is_local or not (mirror.adopt_clone_around(self._folder) or has_commits):
                raise
            print(f"perfci: {error} Going on with what was fetched before.", file=sys.stderr)
        else:
            mirror.adopt_clone_around(self._folder)
        return mirror

    def commit(self, rev: str | None) -> str:
        """Resolve a revision. None means the branch's tip, or nothing if there is no project."""
        return retrying_remote(partial(self._commit, rev))

    def _commit(self, rev: str | None) -> str:
        project = self.suite.project
        if rev is not None:
            return self._resolve_as_given(rev)
        if project is None:
            return ""
        named = "branch" in project.model_fields_set or self.mirror.has(project.branch)
        # The tip is the repository's, however stale a clone's branch of that name may be.
        mirror = Mirror(project.repo) if self.mirror.has(project.branch) else self.mirror
        return mirror.resolve(project.branch if named else "HEAD")

    def _resolve_as_given(self, rev: str) -> str:
        sha, branch = self.mirror.resolve(rev), f"refs/heads/{rev}"
        if self.mirror.has(branch) and (tip := self.mirror.commit(branch).sha) != sha:
            said = (
                f"{rev} is {sha[:7]} in your clone, which is used, and {tip[:7]} in the repository."
            )
            print(f"perfci: {said}", file=sys.stderr)
        return sha

    def plan(self, kind: RunKind, scenario: Scenario, head: str, base: str | None = None) -> Plan:
        project = self.suite.project
        return Plan(
            kind=kind,
            repo=project.repo if project else None,
            folder=None if project else str(self._folder),
            scenario=scenario,
            targets=self.suite.targets_of(scenario),
            head=head,
            base=base,
        )

    def run(self, plan: Plan) -> tuple[RunResult, Path]:
        """Return the result, and the folder that keeps each trial's log, samples and profiles."""
        (found,) = self.run_all([plan])
        return found.result, found.files

    def run_all(self, plans: Sequence[Plan]) -> list[ScenarioResult]:
        """Return the results in the plans' order. Plans share their launches where they can."""
        together: dict[object, list[Plan]] = {}
        for plan in plans:
            together.setdefault(launch_key(plan) or id(plan), []).append(plan)
        found = {id(e.plan): e for group in together.values() for e in self._run_together(group)}
        return [found[id(plan)] for plan in plans]

    def _run_together(self, plans: Sequence[Plan]) -> list[ScenarioResult]:
        kept, first = _new_results_folder(plans[0]), plans[0].scenario
        folders = [
            kept / (plan.scenario.standard_workload or str(index)) if first.launch else kept
            for index, plan in enumerate(plans)
        ]
        orders = list(map(_order_saving_to, folders, plans))
        results: dict[int, RunResult] = {}
        waiting, outage = list(range(len(plans))), OutageRetries()
        show = partial(_show_progress, plans[0])
        for attempt in itertools.count():
            ended = run_rounds([orders[i] for i in waiting], self.placement, on_progress=show)
            results |= zip(waiting, ended, strict=True)
            failures = {i: why for i in waiting if (why := results[i].failure)}
            waiting = [i for i, failure in failures.items() if _should_retry(failure, attempt)]
            if not waiting:
                break
            failure = failures[waiting[0]]
            if not failure.policy.outage_of:
                print(f"perfci: {failure.reason.rstrip('.')}. Trying again.", file=sys.stderr)
            elif not outage.wait_to_retry(failure.reason):
                break
            for index in waiting:
                earlier = (*orders[index].earlier, *results[index].trials)
                orders[index] = replace(orders[index], earlier=earlier)
        found = [ScenarioResult(plans[i], results[i], folders[i]) for i in range(len(plans))]
        for each in found:
            (each.files / "plan.json").write_text(masked_plan(each.plan).model_dump_json(indent=2))
            (each.files / "result.json").write_text(each.result.model_dump_json(indent=2))
        logs = (e.files / FAILURE_LOG_NAME for e in found if e.result.failure and not e.is_left_out)
        if log := next(filter(Path.exists, logs), None):
            print(f"{first.launch or first.name}: failed; the whole log is {log}", file=sys.stderr)
        return found

    def compare(self, plans: Sequence[Plan], *, always_profile: bool) -> Comparison:
        """Profile only a few of a launch's workloads, unless their counts hold the cause."""
        results = {id(found.plan): found for found in self.run_all(plans)}
        for section in Comparison(tuple(results.values())).sections:
            judged = sorted((e for e in section.found if e.result.verdict), key=lambda e: -e.loss)
            worse = [found for found in judged if found.outcome == "regressed"]
            rest = worse[MOST_WORKLOADS_IN_DETAIL:]
            counted = [found for found in rest if _has_counted_regression(found)]
            chosen = [*worse[:MOST_WORKLOADS_IN_DETAIL], *counted]
            for found in chosen or (judged[:1] if always_profile else []):
                as_profile = {"kind": "profile", "known_slower": found.outcome == "regressed"}
                profile, files = self.run(found.plan.model_copy(update=as_profile))
                results[id(found.plan)] = replace(found, profile=profile, profile_files=files)
        return Comparison(tuple(results.values()))


def _has_counted_regression(found: ScenarioResult) -> bool:
    changes = found.result.verdict.metrics if found.result.verdict else {}
    return is_counted(name for name, change in changes.items() if change.outcome == "regressed")


def _order_saving_to(kept: Path, plan: Plan) -> Order:
    def keep(trial: Trial, files: dict[str, Path]) -> None:
        folder = kept / f"{trial.round}-{trial.arm}"
        folder.mkdir()
        for name, path in files.items():
            shutil.copyfile(path, folder / name)

    kept.mkdir(exist_ok=True)
    keep_log = (kept / FAILURE_LOG_NAME).write_bytes
    return Order(plan, keep, on_failure_log=keep_log, may_be_hurried=True)


def _should_retry(failure: Failure, attempt: int) -> bool:
    """Whether to try again. A command does so only for trouble that is soon over."""
    lost_a_node = failure.cause == "node-lost" and attempt < failure.policy.retries
    return lost_a_node or failure.policy.outage_of is not None


def _show_progress(plan: Plan, progress: Progress) -> None:
    left = ""
    if (seconds := progress.remaining_s) is not None:
        bound = "at most" if plan.kind == "compare" else "about"
        duration = f"{seconds / 60:.0f} min" if seconds >= 90 else f"{seconds:.0f} s"
        left = f" ({bound} {duration} left)"
    name = plan.scenario.launch if launch_key(plan) else plan.scenario.name
    print(f"{name}: {progress.activity}{left}", file=sys.stderr, flush=True)


def _new_results_folder(plan: Plan) -> Path:
    results = home_dir("results")
    for old in sorted(results.iterdir())[: -RESULTS_KEPT + 1]:
        shutil.rmtree(old, ignore_errors=True)
    return Path(mkdtemp(prefix=f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{plan.kind}-", dir=results))
