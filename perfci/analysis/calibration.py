"""From an A/A run to a testbed's noise, what it can resolve, and the min_effect_pct to set."""

import math
from collections.abc import Collection, Sequence
from statistics import fmean

from perfci.errors import PerfciError
from perfci.stats.failed_requests import ERROR_RATE
from perfci.stats.paired import (
    FEWEST_TO_TELL_WILD,
    Estimate,
    log_ratios,
    trial_noise_pct,
    with_offset,
)
from perfci.stats.resolution import expected_rounds, resolvable_pct
from perfci.suite.model import Scenario
from perfci.wire.base import Value
from perfci.wire.results import Plan, Round, Trial, whole_rounds

SHOWN_ROUNDS = (5, 10, 20, 30)
# Smaller changes than this are rarely worth an alert, however quiet the testbed.
LEAST_ADVISED_PCT = 1.0
_MOST_ADVISED_PCT = 99.0


class Resolution(Value):
    rounds: int
    minutes: float
    effect_pct: float


class MetricNoise(Value):
    watched: bool
    # One trial's relative standard deviation, wild rounds aside.
    noise_pct: float
    wild_rounds: int
    resolves: tuple[Resolution, ...]
    # The value to set, so that a run with no change ends well within max_rounds.
    min_effect_pct: float
    # What a run with no change takes at the suite's present min_effect_pct; at most max_rounds.
    expected_rounds: int


class Calibration(Value):
    rounds: int
    minutes_per_round: float
    metrics: dict[str, MetricNoise]


def calibration_plan(plan: Plan, rounds: int) -> Plan:
    """Compare the plan's head with itself, for `rounds` rounds."""
    # An effect this small is never ruled out, so the run does not end early.
    scenario = plan.scenario.model_copy(update={"max_rounds": rounds, "min_effect_pct": 1e-6})
    return plan.model_copy(
        update={
            "kind": "compare",
            "base": plan.head,
            "scenario": scenario,
            "run_shared_reference": False,
            "known_noise_pct": {},
        }
    )


def calibrate(scenario: Scenario, trials: Collection[Trial]) -> Calibration:
    """`scenario` is the suite's own, and `trials` come from its `calibration_plan`."""
    rounds = [by_arm for by_arm in whole_rounds(trials) if "base" in by_arm]
    if rounds and not (set(scenario.watch) - {ERROR_RATE}) & rounds[0]["head"].metrics.keys():
        raise PerfciError(
            f"scenarios.{scenario.name}.watch: this testbed gives no noise to measure in "
            f"{', '.join(scenario.watch)}. Also watch a latency or a throughput."
        )
    if len(rounds) < FEWEST_TO_TELL_WILD:
        raise PerfciError(
            f"calibration needs {FEWEST_TO_TELL_WILD} whole rounds, but got {len(rounds)}. "
            "Ask for more rounds, or raise max_minutes."
        )
    minutes = fmean(
        sum(sum(by_arm[arm].spent_s.values()) for arm in ("base", "head")) / 60 for by_arm in rounds
    )
    names = dict.fromkeys([*scenario.watch, *rounds[0]["head"].metrics])
    return Calibration(
        rounds=len(rounds),
        minutes_per_round=minutes,
        metrics={
            metric: _metric_noise(scenario, metric, ratios, minutes)
            for metric in names
            if metric != ERROR_RATE and len(ratios := _ratios(scenario, rounds, metric)) >= 2
        },
    )


def _ratios(scenario: Scenario, rounds: Sequence[Round], metric: str) -> list[float]:
    offset = scenario.offset_of(metric)
    return log_ratios(
        with_offset((by_arm["base"].metrics.get(metric) for by_arm in rounds), offset),
        with_offset((by_arm["head"].metrics.get(metric) for by_arm in rounds), offset),
    )


def _metric_noise(
    scenario: Scenario, metric: str, ratios: Sequence[float], minutes_per_round: float
) -> MetricNoise:
    noise_pct, most = trial_noise_pct(ratios), scenario.max_rounds
    # This run may have understated the noise: allow for one standard error of that.
    cautious_pct = noise_pct * (1 + 1 / math.sqrt(2 * (len(ratios) - 1)))
    advised = resolvable_pct(cautious_pct, max(FEWEST_TO_TELL_WILD, round(0.4 * most)), most)
    step = 0.5 if advised < 5 else 1.0
    return MetricNoise(
        watched=metric in scenario.watch,
        noise_pct=noise_pct,
        wild_rounds=Estimate.robust(ratios).set_aside,
        resolves=tuple(
            Resolution(
                rounds=rounds,
                minutes=rounds * minutes_per_round,
                effect_pct=resolvable_pct(noise_pct, rounds, most),
            )
            for rounds in SHOWN_ROUNDS
        ),
        min_effect_pct=min(
            max(math.ceil(advised / step) * step, LEAST_ADVISED_PCT), _MOST_ADVISED_PCT
        ),
        expected_rounds=expected_rounds(noise_pct, scenario.min_effect_pct_of(metric), most),
    )
