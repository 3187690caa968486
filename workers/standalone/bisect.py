"""`perfci bisect`: the service's investigation, run to its end on this host."""

from collections.abc import Iterator
from dataclasses import dataclass

from perfci.commands.terminal import print_lines, quoted_lines
from perfci.errors import BadInput
from perfci.investigation import Finding, FinishedRun, Question, Step, next_step
from perfci.system.git import Mirror
from perfci.wire.results import Failure, Outcome, worst
from perfci.wording import failure_sentence, finding_sentences
from workers.standalone.runner import Standalone

# A stretch of broken commits fails many runs, mostly in the same words.
LOG_LINES_SHOWN = 5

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

    def lines(self, mirror: Mirror) -> Iterator[str]:
        for name, step in self.steps.items():
            if not step.findings:
                yield f"\n{name}: {step.note}"
            for finding in step.findings:
                where, *rest = finding_sentences(finding)
                yield f"\n{name}: {where}"
                if finding.culprit:
                    commit = mirror.commit(finding.culprit)
                    yield f'  "{commit.subject}", by {commit.author_name}'
                yield from (f"  {sentence}" for sentence in rest)
        yield f"\nIt took {self.trials} trials."

    def as_json(self) -> dict[str, object]:
        """One finding for each place, however many scenarios it moved."""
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


def bisect(host: Standalone, good: str, bad: str) -> Bisection:
    if good == bad:
        raise BadInput(f"--good and --bad are both {good[:7]}. Name an earlier commit as --good.")
    commits = host.mirror.lineage(good, bad)
    if not commits:
        raise BadInput(
            f"--good {good[:7]} is not an ancestor of --bad {bad[:7]}. Name an earlier commit, "
            "or swap the two."
        )
    steps, trials, failures = {}, 0, {}
    for scenario in host.scenarios:
        question = Question(kind="regression", template=host.plan("compare", scenario, bad, good))
        finished: list[FinishedRun] = []
        while (step := next_step(question, commits, finished)).state == "open":
            print_lines([f"{scenario.name}: {step.note}"], to_stderr=True)
            for plan in step.plans:
                result, _ = host.run(plan)
                if result.failure:
                    tail = quoted_lines(result.failure.log_tail)[-LOG_LINES_SHOWN:]
                    print_lines([failure_sentence(plan, result.failure), *tail], to_stderr=True)
                finished.append(FinishedRun(plan, result))
                trials += len(result.trials)
        steps[scenario.name] = step
        if all(run.result.failure for run in finished) and (last := finished[-1].result.failure):
            failures[scenario.name] = last
    return Bisection(steps, trials, failures)


def _finding_json(same: list[Finding]) -> dict[str, object]:
    causes = {(cause.kind, cause.function): cause for each in same for cause in each.causes}
    return {
        **same[0].model_dump(include={"good", "bad", "culprit", "first_measurable"}),
        "causes": [cause.model_dump(mode="json") for cause in causes.values()],
        "verdicts": {
            each.plan.scenario.name: each.verdict.model_dump(mode="json") for each in same
        },
        "simulated": same[0].plan.scenario.simulated,
    }
