"""What a scenario will cost in GPU time."""

from dataclasses import dataclass

from perfci.stats.resolution import expected_rounds
from perfci.suite.model import Scenario

# One trial's noise in the nightly runs of a real LLM server.
TYPICAL_TTFT_NOISE_PCT = 4.9
TYPICAL_NOISE_PCT = 1.1
# The launch that fills an arm's compile cache sends no measured load.
COLD_LAUNCH_TRIALS = 0.5


@dataclass(frozen=True)
class Cost:
    gpus: int
    track_gpu_hours: float
    compare_gpu_hours: float
    longest_compare_gpu_hours: float
    daily_gpu_hours: float


def cost_of(
    scenario: Scenario, trial_minutes: float, pushes_a_day: float, pull_requests_a_day: float
) -> Cost:
    """A comparison is costed with a shared reference, which does not run."""
    each = 1 if scenario.gpus_per_instance is None else scenario.gpus_per_instance
    gpus = scenario.instances * each

    def gpu_hours(arms: int, rounds: int) -> float:
        minutes = arms * (rounds + COLD_LAUNCH_TRIALS) * trial_minutes
        first_round_minutes = arms * (1 + COLD_LAUNCH_TRIALS) * trial_minutes
        return gpus * max(first_round_minutes, min(minutes, scenario.max_minutes or minutes)) / 60

    usual_rounds = max(
        expected_rounds(
            TYPICAL_TTFT_NOISE_PCT if metric.startswith("ttft_") else TYPICAL_NOISE_PCT,
            scenario.min_effect_pct_of(metric),
            scenario.max_rounds,
        )
        for metric in scenario.watch
    )
    track = gpu_hours(2 if scenario.reference else 1, scenario.track_rounds)
    compare = gpu_hours(2, usual_rounds)
    by_trigger = {
        "push": pushes_a_day * track,
        "pull_request": pull_requests_a_day * compare,
        "nightly": track,
    }
    daily = sum(hours for trigger, hours in by_trigger.items() if trigger in scenario.on)
    return Cost(gpus, track, compare, gpu_hours(2, scenario.max_rounds), daily)
