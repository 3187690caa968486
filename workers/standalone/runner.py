"""Run a suite on this host with no service: make its plans, show progress, keep the files."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp

from perfci.errors import BadInput
from perfci.report.comparison import Comparison, ScenarioResult
from perfci.suite.model import Scenario
from perfci.suite.problems import unknown
from perfci.suite.reader import read_suite
from perfci.system.git import GitError, Mirror
from perfci.system.home import home_dir
from perfci.wire.masking import masked_plan
from perfci.wire.results import Plan, Progress, RunKind, RunResult, Trial
from workers.environments.pythons import existing_python
from workers.failures import StageFailed
from workers.load.datasets import read_rows
from workers.placement.choice import placement_for
from workers.probes.gpus import find_gpus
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
        self.path, self.suite = path, read_suite(path)
        for name in names:
            if name not in self.suite.scenarios:
                raise BadInput(f"--scenario: {unknown('scenario', name, self.suite.scenarios)}")
        self.scenarios = [
            self.suite.scenarios[name] for name in dict.fromkeys(names or self.suite.scenarios)
        ]
        self.placement = placement_for(gpus, ray_address)
        if not names:
            self._leave_out_for_stand_ins(
                len(find_gpus() if only_prepares else self.placement.gpus)
            )
        for scenario in self.scenarios:
            retrying_remote(partial(self._check_what_it_names, scenario))

    def _leave_out_for_stand_ins(self, gpus_offered: int) -> None:
        """So that a suite with both kinds of scenario runs as it is on a host without the GPUs."""
        for scenario in list(self.scenarios):
            each = 1 if scenario.gpus_per_instance is None else scenario.gpus_per_instance
            needed, stand_in = scenario.instances * each, self.suite.stand_in_for(scenario)
            if stand_in and needed > gpus_offered:
                self.scenarios.remove(scenario)
                print(
                    f"{scenario.name}: left out, since this host has {gpus_offered} of the GPUs "
                    f"that it needs ({needed}); {stand_in.name} stands in for it",
                    file=sys.stderr,
                )

    def _check_what_it_names(self, scenario: Scenario) -> None:
        """Here these are bad input; in a run they would fail a commit, after its build."""
        if dataset := scenario.workload.dataset:
            read_rows(Path(dataset), scenario.workload.requests, None)
        for target in self.suite.targets_of(scenario).values():
            try:
                existing_python(None if target.image else target.interpreter)
            except StageFailed as error:
                raise BadInput(f"{self.path}: {error.failure.reason}") from None
            if target.repo or target.rev:
                # As the run will read it, which knows nothing of the user's clone.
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

    @property
    def _folder(self) -> Path:
        return (self.path if self.path.is_dir() else self.path.parent).absolute()

    def commit(self, rev: str | None) -> str:
        """With no revision: the branch's tip, or nothing for a suite with no project."""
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
        kept = _new_results_folder(plan)

        def keep(trial: Trial, files: dict[str, Path]) -> None:
            folder = kept / f"{trial.round}-{trial.arm}"
            folder.mkdir()
            for name, path in files.items():
                shutil.copyfile(path, folder / name)

        def keep_failure_log(log: bytes) -> None:
            (kept / FAILURE_LOG_NAME).write_bytes(log)

        outage = OutageRetries()
        while True:
            result = run_rounds(
                plan,
                self.placement,
                keep,
                on_progress=lambda each: show_progress(plan, each),
                on_failure_log=keep_failure_log,
            )
            if not (result.failure and result.failure.policy.outage_of):
                break
            if not outage.wait_to_retry(result.failure.reason):
                break
        if result.failure and (kept / FAILURE_LOG_NAME).exists():
            said = f"failed; the whole log is {kept / FAILURE_LOG_NAME}"
            print(f"{plan.scenario.name}: {said}", file=sys.stderr)
        (kept / "plan.json").write_text(masked_plan(plan).model_dump_json(indent=2))
        (kept / "result.json").write_text(result.model_dump_json(indent=2))
        return result, kept

    def compare(self, plans: Sequence[Plan], *, always_profile: bool) -> Comparison:
        results = []
        for plan in plans:
            found = ScenarioResult(plan, *self.run(plan))
            if found.result.verdict and (always_profile or found.outcome == "regressed"):
                as_profile = {"kind": "profile", "known_slower": found.outcome == "regressed"}
                profile, files = self.run(plan.model_copy(update=as_profile))
                found = replace(found, profile=profile, profile_files=files)
            results.append(found)
        return Comparison(tuple(results))


def show_progress(plan: Plan, progress: Progress) -> None:
    left = ""
    if (seconds := progress.remaining_s) is not None:
        bound = "at most" if plan.kind == "compare" else "about"
        left = (
            f" ({bound} {f'{seconds / 60:.0f} min' if seconds >= 90 else f'{seconds:.0f} s'} left)"
        )
    print(f"{plan.scenario.name}: {progress.activity}{left}", file=sys.stderr, flush=True)


def _new_results_folder(plan: Plan) -> Path:
    results = home_dir("results")
    for old in sorted(results.iterdir())[: -RESULTS_KEPT + 1]:
        shutil.rmtree(old, ignore_errors=True)
    return Path(mkdtemp(prefix=f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{plan.kind}-", dir=results))
