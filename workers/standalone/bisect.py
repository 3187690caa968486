"""`perfci bisect`: the service's investigation, run to its end on this host."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from perfci.commands.terminal import print_lines, quoted_lines
from perfci.errors import BadInput
from perfci.investigation.model import Finding, FinishedRun, Question, Step
from perfci.investigation.questions import next_step
from perfci.report.comparison import ScenarioResult
from perfci.suite.model import Scenario, by_launch
from perfci.system.git import Mirror
from perfci.wire.results import Failure, Outcome, Plan, RunResult, worst
from perfci.wording.findings import failure_sentence, finding_sentences
from workers.environments.releases import releases_between
from workers.standalone.outages import retrying_outages
from workers.standalone.runner import Standalone

# A stretch of broken commits fails many runs, mostly in the same words.
LOG_LINES_SHOWN = 5
MAX_BUSY_RUNS = 3
_CLEARED = ("unchanged", "improved")

_OUTCOMES: dict[str, Outcome] = {
    "finished": "regressed",
    "dismissed": "unchanged",
    "unresolved": "inconclusive",
}


@dataclass(frozen=True)
class Bisection:
    # The last step for each scenario.
    steps: dict[str, Step]
    trials: int
    # By scenario: why its last run failed, where none of its runs could compare anything.
    failures: dict[str, Failure]

    @property
    def outcome(self) -> Outcome:
        return worst(
            "failed" if name in self.failures else _OUTCOMES[step.state]
            for name, step in self.steps.items()
        )

    def lines(self, mirror: Mirror | None) -> Iterator[str]:
        """Yield the report's lines. With a `mirror`, they name each culprit's author too."""
        for name, step in self.steps.items():
            for finding in step.findings:
                where, *rest = finding_sentences(finding)
                yield f"\n{name}: {where}"
                if finding.culprit and mirror:
                    commit = mirror.commit(finding.culprit)
                    yield f'  "{commit.subject}", by {commit.author_name}'
                yield from (f"  {sentence}" for sentence in rest)
            if step.note:
                yield f"\n{name}: {step.note}"
        yield f"\nIt took {self.trials} trials."

    def as_json(self) -> dict[str, object]:
        """Findings at the same pair of revisions are merged, however many scenarios they affect."""
        places: dict[tuple[str | None, str], list[Finding]] = {}
        for finding in (each for step in self.steps.values() for each in step.findings):
            places.setdefault((finding.good, finding.bad), []).append(finding)
        return {
            "outcome": self.outcome,
            "trials": self.trials,
            "findings": [_finding_json(same) for same in places.values()],
            "notes": {name: step.note for name, step in self.steps.items() if step.note},
            "failures": {name: it.model_dump(mode="json") for name, it in self.failures.items()},
        }


def bisect_commits(host: Standalone, good: str, bad: str) -> Bisection:
    if good == bad:
        raise BadInput(f"--good and --bad are both {good[:7]}. Name an earlier commit as --good.")
    commits = host.mirror.lineage(good, bad)
    if not commits:
        raise BadInput(
            f"--good {good[:7]} is not an ancestor of --bad {bad[:7]}. Name an earlier commit, "
            "or swap the two."
        )
    return _Searcher(host, bad).search({scenario.name: commits for scenario in host.scenarios})


def bisect_releases(host: Standalone, package: str, good: str, bad: str) -> Bisection:
    """Search a package's releases, with the repository fixed at its tip."""
    tip, name = host.commit(None), canonicalize_name(package)
    print_lines([f"Listing the releases of {name}."], to_stderr=True)
    by_subject: dict[str, list[str]] = {}
    for scenario in host.scenarios:
        if scenario.subject not in by_subject:
            versions = listed_releases(host.plan("compare", scenario, tip), name, good, bad)
            by_subject[scenario.subject] = [f"{name}=={version}" for version in versions]
    return _Searcher(host, tip).search({s.name: by_subject[s.subject] for s in host.scenarios})


def listed_releases(plan: Plan, package: str, good: str, bad: str) -> list[str]:
    return retrying_outages(plan, lambda: releases_between(plan, package, good, bad))


class _Searcher:
    def __init__(self, host: Standalone, head: str) -> None:
        self._host, self._head = host, head
        self._trials = 0
        # Earlier scenarios' runs are reused, so that a stand-in is searched only once.
        self._earlier: list[FinishedRun] = []

    def search(self, revisions: Mapping[str, Sequence[str]]) -> Bisection:
        """`revisions` maps each scenario's name to the revisions to search."""
        steps: dict[str, Step] = {}
        failures = {}
        for scenario in self._scenarios_to_search(revisions, steps):
            steps[scenario.name], runs = self._investigate(scenario, revisions[scenario.name])
            last = runs[-1].result.failure
            nothing_ran = all(run.result.failure for run in runs)
            if (
                last
                and (nothing_ran or last.policy.outage_of)
                and not steps[scenario.name].findings
            ):
                failures[scenario.name] = last
            self._earlier += [run for run in runs if not run.result.met_temporary_trouble]
        return Bisection(steps, self._trials, failures)

    def _scenarios_to_search(
        self, revisions: Mapping[str, Sequence[str]], steps: Mapping[str, Step]
    ) -> Iterator[Scenario]:
        """Yield the scenarios to search: for a shared launch, the workload with the largest loss.

        Another follows only if the culprits in `steps`, which the caller fills, do not explain it.
        """
        for together in by_launch(self._host.scenarios):
            if len(together) == 1:
                yield together[0]
                continue
            ends = revisions[together[0].name]
            found = self._compared(together, ends)
            ranked = sorted(found, key=lambda each: (each.is_left_out, -each.loss))
            left = [each.plan.scenario for each in ranked if each.outcome == "regressed"]
            # If none regressed, search one anyway, so that the report says how the two ends
            # compared.
            unclear = [e for e in ranked if not e.is_left_out and e.outcome not in _CLEARED]
            left = left or [(unclear or ranked)[0].plan.scenario]
            while left:
                yield (best := left.pop(0))
                for finding in steps[best.name].findings:
                    if left and finding.good:
                        there = self._compared(left, [finding.good, finding.bad])
                        left = [e.plan.scenario for e in there if e.outcome != "regressed"]

    def _compared(
        self, scenarios: Sequence[Scenario], revisions: Sequence[str]
    ) -> list[ScenarioResult]:
        """Compare the two ends in each scenario, on shared launches. A search reuses the runs."""
        templates = [self._host.plan("compare", each, self._head) for each in scenarios]
        questions = [Question(kind="regression", template=each) for each in templates]
        found = self._host.run_all([next_step(q, revisions, []).plans[0] for q in questions])
        self._trials += max(len(each.result.trials) for each in found)
        self._earlier += [
            FinishedRun(e.plan, e.result) for e in found if not e.result.met_temporary_trouble
        ]
        return found

    def _investigate(
        self, scenario: Scenario, revisions: Sequence[str]
    ) -> tuple[Step, list[FinishedRun]]:
        host, stand_in = self._host, self._host.suite.stand_in_for(scenario)
        question = Question(
            kind="regression",
            template=host.plan("compare", scenario, self._head),
            stand_in=host.plan("compare", stand_in, self._head) if stand_in else None,
        )
        runs: list[FinishedRun] = []
        unused = list(self._earlier)
        while (step := next_step(question, revisions, runs)).state == "open":
            if note := _reason_to_stop(runs):
                state = "finished" if step.findings else "unresolved"
                return step.model_copy(update={"state": state, "note": note}), runs
            for plan in step.plans:
                result = _take_result(plan, unused) or self._run(plan, step.note)
                runs.append(FinishedRun(plan, result))
        return step, runs

    def _run(self, plan: Plan, purpose: str) -> RunResult:
        print_lines([f"{plan.scenario.name}: {purpose}"], to_stderr=True)
        result, _ = self._host.run(plan)
        if result.failure:
            tail = quoted_lines(result.failure.log_tail)[-LOG_LINES_SHOWN:]
            print_lines([failure_sentence(plan, result.failure), *tail], to_stderr=True)
        self._trials += sum(not trial.is_stored for trial in result.trials)
        return result


def _take_result(plan: Plan, unused: list[FinishedRun]) -> RunResult | None:
    """Take the result of a run that differs only in its seed. Each is used at most once."""
    for index, run in enumerate(unused):
        if run.plan.model_copy(update={"seed": plan.seed}) == plan:
            return unused.pop(index).result
    return None


def _reason_to_stop(runs: Sequence[FinishedRun]) -> str | None:
    """Say why to give up, if so. The service waits out any trouble, but a command must end."""
    if runs and (failure := runs[-1].result.failure) and failure.policy.outage_of:
        return f"The search was cut short. {failure_sentence(runs[-1].plan, failure)}"
    if sum(run.result.met_temporary_trouble for run in runs[-MAX_BUSY_RUNS:]) == MAX_BUSY_RUNS:
        return "The search was cut short: other processes kept this host too busy to judge."
    return None


def _finding_json(same: list[Finding]) -> dict[str, object]:
    causes = {(cause.kind, cause.function): cause for each in same for cause in each.causes}
    guilty = next((each for each in same if each.package), same[0])
    return {
        **same[0].model_dump(include={"good", "bad", "culprit", "first_measurable", "notes"}),
        **guilty.model_dump(include={"package", "package_before"}),
        "causes": [cause.model_dump(mode="json") for cause in causes.values()],
        "verdicts": {
            each.plan.scenario.name: each.verdict.model_dump(mode="json") for each in same
        },
        "simulated": same[0].plan.scenario.simulated,
    }
