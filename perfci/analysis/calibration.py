"""From an A/A run to a testbed's noise, what it can resolve, and the min_effect_pct to set."""

import math
from collections.abc import Callable, Collection, Sequence
from statistics import fmean

from perfci.analysis.verdicts import sides_of
from perfci.analysis.workload_length import LengthAdvice, Requests, advise_length
from perfci.errors import PerfciError
from perfci.metrics import ERROR_RATE, is_timed
from perfci.stats.changes import LEAST_NOISE_SHARE, expected_rounds, resolvable_pct
from perfci.stats.outliers import FEWEST_TO_TELL_OUTLIERS
from perfci.stats.samples import Sample
from perfci.suite.model import Scenario
from perfci.wire.base import Value
from perfci.wire.results import Plan, Round, Trial, whole_rounds

SHOWN_ROUNDS = (5, 10, 20, 30)
# Smaller changes than this are rarely worth an alert, however quiet the testbed.
LEAST_ADVISED_PCT = 1.0
_MOST_ADVISED_PCT = 99.0
_SAME = {"head": 1, "base": -1}


class Resolution(Value):
    rounds: int
    minutes: float
    effect_pct: float


class MetricNoise(Value):
    watched: bool
    # One trial's relative standard deviation, outliers aside.
    noise_pct: float
    outlier_rounds: int
    resolves: tuple[Resolution, ...]
    # The value to set, so that a run with no change ends well within max_rounds.
    min_effect_pct: float
    # What a run with no change takes at the suite's present min_effect_pct; at most max_rounds.
    expected_rounds: int


class Calibration(Value):
    rounds: int
    minutes_per_round: float
    metrics: dict[str, MetricNoise]
    # None without the trials' requests.
    length: LengthAdvice | None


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


def calibrate(
    scenario: Scenario,
    trials: Collection[Trial],
    requests_of: Callable[[Trial], Requests] | None = None,
) -> Calibration:
    """`scenario` is the suite's own, and `trials` come from its `calibration_plan`."""
    rounds = [by_arm for by_arm in whole_rounds(trials) if "base" in by_arm]
    if rounds and not (set(scenario.watch) - {ERROR_RATE}) & rounds[0]["head"].metrics.keys():
        raise PerfciError(
            f"scenarios.{scenario.name}.watch: this testbed gives no noise to measure in "
            f"{', '.join(scenario.watch)}. Also watch a latency or a throughput."
        )
    if len(rounds) < FEWEST_TO_TELL_OUTLIERS:
        raise PerfciError(
            f"calibration needs {FEWEST_TO_TELL_OUTLIERS} whole rounds, but got {len(rounds)}. "
            "Ask for more rounds, raise max_minutes, or try again when the host is less busy."
        )
    counted = [by_arm[arm] for by_arm in rounds for arm in ("base", "head")]
    trial_s = fmean(sum(trial.spent_s.values()) for trial in counted)
    minutes = 2 * trial_s / 60
    metrics = {
        metric: _metric_noise(scenario, metric, sample, minutes)
        for metric, sample in _samples(scenario, rounds).items()
    }
    watched = {metric: each.noise_pct for metric, each in metrics.items() if each.watched}
    length = None
    if requests_of and watched and is_timed(scenario.watch):
        length = advise_length(scenario, watched, list(map(requests_of, counted)), trial_s)
    return Calibration(
        rounds=len(rounds), minutes_per_round=minutes, metrics=metrics, length=length
    )


def _samples(scenario: Scenario, rounds: Sequence[Round]) -> dict[str, Sample]:
    """Return a sample of each metric that both sides measured twice, the watched ones first."""
    sides, samples = sides_of(rounds), {}
    for metric in dict.fromkeys([*scenario.watch, *sides["head"]]):
        by_arm = {"head": sides["head"].get(metric, ()), "base": sides["base"].get(metric, ())}
        sample = Sample.of(by_arm, scenario.offset_of(metric))
        if metric != ERROR_RATE and sample and sample.has(_SAME) and len(sample.rounds) >= 2:
            least_noise = LEAST_NOISE_SHARE * LEAST_ADVISED_PCT / 100
            samples[metric] = sample.without_outliers(_SAME, least_noise)
    return samples


def _metric_noise(
    scenario: Scenario, metric: str, sample: Sample, minutes_per_round: float
) -> MetricNoise:
    estimate = sample.estimate(_SAME)
    noise_pct, most = estimate.trial_noise_pct, scenario.max_rounds
    # This run may have understated the noise: allow for one standard error of that.
    cautious_pct = noise_pct * (1 + 1 / math.sqrt(2 * max(estimate.degrees_of_freedom, 1)))
    advised = resolvable_pct(cautious_pct, max(FEWEST_TO_TELL_OUTLIERS, round(0.4 * most)), most)
    step = 0.5 if advised < 5 else 1.0
    return MetricNoise(
        watched=metric in scenario.watch,
        noise_pct=noise_pct,
        outlier_rounds=len(sample.outliers()),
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
