"""What `perfci compare` and `perfci versus` found, over all their scenarios."""

from dataclasses import dataclass
from pathlib import Path

from perfci.analysis.verdicts import outcome_with_budget
from perfci.errors import EXIT_NO_VERDICT, EXIT_OK, EXIT_REGRESSION
from perfci.wire.diagnosis import Diagnosis
from perfci.wire.results import Outcome, Plan, RunResult, Verdict, whole_rounds, worst

EXIT_STATUS: dict[Outcome, int] = {
    "regressed": EXIT_REGRESSION,
    "failed": EXIT_NO_VERDICT,
    "inconclusive": EXIT_NO_VERDICT,
    "improved": EXIT_OK,
    "unchanged": EXIT_OK,
}


@dataclass(frozen=True)
class ScenarioResult:
    plan: Plan
    result: RunResult
    # Holds a folder ROUND-ARM for each trial.
    files: Path
    profile: RunResult | None = None
    profile_files: Path | None = None

    @property
    def outcome(self) -> Outcome:
        verdict = self.result.verdict
        return outcome_with_budget(self.plan, verdict) if verdict else "failed"

    @property
    def diagnosis(self) -> Diagnosis | None:
        if self.profile and self.profile.failure:
            return Diagnosis(notes=(f"Profiling failed: {self.profile.failure.reason}",))
        return self.profile.diagnosis if self.profile else None

    def as_json(self) -> dict[str, object]:
        rounds = len(whole_rounds(self.result.trials))
        verdict = self.result.verdict or Verdict(outcome="failed", rounds=rounds)
        judged = verdict.model_dump(mode="json")
        causes = self.diagnosis.causes if self.diagnosis else ()
        return {
            "name": self.plan.scenario.name,
            **{key: value for key, value in judged.items() if value not in ({}, [], None)},
            "outcome": self.outcome,
            "metrics": judged["metrics"],
            "causes": [cause.model_dump(mode="json") for cause in causes],
            "simulated": self.plan.scenario.simulated,
            **self.result.model_dump(mode="json", include={"failure", "trials"}),
            "files": [str(folder) for folder in (self.files, self.profile_files) if folder],
        }


@dataclass(frozen=True)
class Comparison:
    scenarios: tuple[ScenarioResult, ...]

    @property
    def outcome(self) -> Outcome:
        return worst(each.outcome for each in self.scenarios)

    def as_json(self) -> dict[str, object]:
        plan = self.scenarios[0].plan
        return {
            "outcome": self.outcome,
            "base": plan.base,
            "head": plan.head or None,
            "scenarios": [each.as_json() for each in self.scenarios],
        }
