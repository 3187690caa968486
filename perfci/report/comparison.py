"""What `perfci compare` and `perfci versus` found, over all their scenarios."""

from dataclasses import dataclass
from pathlib import Path

from perfci.errors import EXIT_NO_VERDICT, EXIT_OK, EXIT_REGRESSION
from perfci.report.grid import WorkloadResult, left_out_reason
from perfci.wire.diagnosis import Diagnosis
from perfci.wire.results import Outcome, RunResult, Verdict, whole_rounds, worst

MOST_WORKLOADS_IN_DETAIL = 3
EXIT_STATUS: dict[Outcome, int] = {
    "regressed": EXIT_REGRESSION,
    "failed": EXIT_NO_VERDICT,
    "inconclusive": EXIT_NO_VERDICT,
    "improved": EXIT_OK,
    "unchanged": EXIT_OK,
}


@dataclass(frozen=True)
class ScenarioResult(WorkloadResult):
    # This folder holds a folder ROUND-ARM for each trial.
    files: Path
    profile: RunResult | None = None
    profile_files: Path | None = None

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
class Section:
    """One scenario of the suite as it was written, with all its workloads."""

    found: tuple[ScenarioResult, ...]

    @property
    def is_launch(self) -> bool:
        return self.found[0].plan.scenario.launch is not None

    @property
    def name(self) -> str:
        scenario = self.found[0].plan.scenario
        return scenario.launch or scenario.name

    @property
    def outcome(self) -> Outcome:
        return worst(each.outcome for each in self.found if not each.is_left_out)

    @property
    def in_detail(self) -> list[ScenarioResult]:
        """List the results to show under the grid: the worst diagnosed, and the first failure."""
        if not self.is_launch:
            return list(self.found)
        diagnosed = sorted((e for e in self.found if e.diagnosis), key=lambda each: -each.loss)
        failed = [each for each in self.found if each.result.failure and not each.is_left_out]
        return [*diagnosed[:MOST_WORKLOADS_IN_DETAIL], *failed[:1]]


@dataclass(frozen=True)
class Comparison:
    scenarios: tuple[ScenarioResult, ...]

    @property
    def served(self) -> list[ScenarioResult]:
        return [each for each in self.scenarios if not each.is_left_out]

    @property
    def left_out(self) -> list[dict[str, str]]:
        return [
            {"name": each.plan.scenario.name, "reason": left_out_reason(each)}
            for each in self.scenarios
            if each.is_left_out
        ]

    @property
    def sections(self) -> list[Section]:
        by_name: dict[str, list[ScenarioResult]] = {}
        for each in self.scenarios:
            scenario = each.plan.scenario
            by_name.setdefault(scenario.launch or scenario.name, []).append(each)
        return [Section(tuple(found)) for found in by_name.values()]

    @property
    def outcome(self) -> Outcome:
        return worst(each.outcome for each in self.served)

    def as_json(self) -> dict[str, object]:
        plan = self.scenarios[0].plan
        return {
            "outcome": self.outcome,
            "base": plan.base,
            "head": plan.head or None,
            "scenarios": [each.as_json() for each in self.served],
            **({"left_out": self.left_out} if self.left_out else {}),
        }
