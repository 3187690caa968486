"""What a scenario will cost in GPU time."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from perfci.metrics import ERROR_RATE
from perfci.stats.changes import expected_rounds
from perfci.stats.spending import FIRST_LOOK
from perfci.suite.model import Scenario

# One trial's noise in the nightly runs of a real LLM server.
TYPICAL_TTFT_NOISE_PCT = 4.9
TYPICAL_NOISE_PCT = 1.1


@dataclass(frozen=True)
class CostAssumptions:
    """What a cost depends on beside the suite. The defaults stand in for a project's history."""

    trial_s: float = 180
    pushes_a_day: float = 5
    pull_requests_a_day: float = 5
    # The launch that fills a compile cache sends no load. A measured `trial_s` includes it already.
    cold_launch_trials: float = 0.5
    # A track run's mean rounds with rounds = "auto", at typical noise.
    auto_rounds: float = 1.25
    # A pull request's mean rounds. With None, they are estimated from the noise.
    compare_rounds: float | None = None
    noise_pct: Mapping[str, float] = field(default_factory=dict)
    investigation_trials_a_day: float = 0


@dataclass(frozen=True)
class Cost:
    gpus: int
    track_gpu_hours: float
    compare_gpu_hours: float
    longest_compare_gpu_hours: float
    daily_gpu_hours: float


def cost_of(scenario: Scenario, assumptions: CostAssumptions) -> Cost:
    """A comparison is taken to launch two arms, since a reference that both share is left out."""
    gpus, trial_minutes = scenario.gpus, assumptions.trial_s / 60

    def gpu_hours(arms: int, rounds: float) -> float:
        minutes = arms * (rounds + assumptions.cold_launch_trials) * trial_minutes
        first_round_minutes = arms * (1 + assumptions.cold_launch_trials) * trial_minutes
        return gpus * max(first_round_minutes, min(minutes, scenario.max_minutes or minutes)) / 60

    track_rounds = assumptions.auto_rounds if scenario.rounds == "auto" else scenario.rounds
    track = gpu_hours(2 if scenario.reference else 1, track_rounds)
    compare = gpu_hours(2, min(_compare_rounds(scenario, assumptions), scenario.max_rounds))
    by_trigger = {
        "push": assumptions.pushes_a_day * track,
        "pull_request": assumptions.pull_requests_a_day * compare,
        "nightly": track,
    }
    daily = sum(hours for trigger, hours in by_trigger.items() if trigger in scenario.on)
    daily += gpus * assumptions.investigation_trials_a_day * trial_minutes / 60
    return Cost(gpus, track, compare, gpu_hours(2, scenario.max_rounds), daily)


def _compare_rounds(scenario: Scenario, assumptions: CostAssumptions) -> float:
    if assumptions.compare_rounds is not None:
        return assumptions.compare_rounds
    rounds = [FIRST_LOOK]
    for metric in set(scenario.watch) - {ERROR_RATE}:
        typical_pct = TYPICAL_TTFT_NOISE_PCT if metric.startswith("ttft_") else TYPICAL_NOISE_PCT
        noise_pct = assumptions.noise_pct.get(metric, typical_pct)
        rounds.append(
            expected_rounds(noise_pct, scenario.min_effect_pct_of(metric), scenario.max_rounds)
        )
    return max(rounds)
