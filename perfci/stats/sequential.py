"""The sequential test: is head worse than base, or is another round wanted?"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from perfci.errors import BadInput
from perfci.metrics import ERROR_RATE, STEP_GAP, is_noisy
from perfci.stats.changes import UNKNOWN, Criteria
from perfci.stats.comparison import compare_arms
from perfci.stats.failed_requests import failure_change
from perfci.stats.samples import Reading, Sample, Side, is_measured
from perfci.stats.spending import FIRST_LOOK
from perfci.suite.model import DEFAULT_MIN_EFFECT_PCT, Scenario
from perfci.wire.results import Change, Outcome, SlowLaunches, worst

MOST_ROUNDS = 100_000
_DEFAULT_STEP_MS: float = Scenario.model_fields["step_ms"].default


@dataclass(frozen=True, slots=True)
class Judgement:
    outcome: Outcome | Literal["continue"]
    rounds: int
    metrics: dict[str, Change]
    # Measured by neither side, so the outcome says nothing of them.
    unmeasured: tuple[str, ...] = ()
    slow_launches: dict[str, SlowLaunches] = field(default_factory=dict)
    samples: dict[str, Sample] = field(default_factory=dict, repr=False)

    @property
    def outlier_rounds(self) -> dict[str, tuple[int, ...]]:
        """By metric: the rounds, from 0, of which a trial is left out."""
        return {
            metric: tuple(sample.rounds[index] for index in sample.outliers())
            for metric, sample in self.samples.items()
            if sample.outliers()
        }


def judge(
    base: Mapping[str, Iterable[Reading]],
    head: Mapping[str, Iterable[Reading]],
    min_effect_pct: float | Mapping[str, float] = DEFAULT_MIN_EFFECT_PCT,
    max_rounds: int = 30,
    known_noise_pct: Mapping[str, float] | None = None,
    known_outlier_pct: Mapping[str, float] | None = None,
    step_ms: float = _DEFAULT_STEP_MS,
) -> Judgement:
    """Judge all rounds so far. The error rates hold for a call after every round.

    `base` and `head` map metrics to one value per round, None where it was not measured.
    `min_effect_pct` may map metrics, and "default", to values. For the metrics whose history knows
    them, `known_noise_pct` is one trial's relative standard deviation and `known_outlier_pct` the
    share of trials that are outliers. Percentages of `step_gap_ms` are of `step_ms` plus the gap.
    """
    if not (hasattr(max_rounds, "__float__") and 1 <= max_rounds <= MOST_ROUNDS):
        raise BadInput(f"max_rounds must be from 1 to {MOST_ROUNDS}, not {max_rounds!r}.")
    if not (hasattr(step_ms, "__float__") and 0 < step_ms < math.inf):
        raise BadInput(f"step_ms must be a number above zero, not {step_ms!r}.")
    before, after = _side("base", base), _side("head", head)
    min_effects = {metric: _min_effect(metric, min_effect_pct) for metric in before | after}
    if not min_effects:
        raise BadInput("base and head hold no metric. Map each metric to one value per round.")
    criteria = Criteria(
        min_effects,
        int(max_rounds),
        tests=sum(metric != ERROR_RATE for metric in min_effects),
        known_noise_pct=_known("known_noise_pct", known_noise_pct),
        known_outlier_pct=_known("known_outlier_pct", known_outlier_pct),
        offsets={STEP_GAP: step_ms},
    )
    return compare_sides({"head": after, "base": before}, "base", "head", criteria)


def compare_sides(sides: Mapping[str, Side], base: str, head: str, criteria: Criteria) -> Judgement:
    """Judge the metrics that `criteria` names, and failed requests whether named or not."""
    before, after = sides[base], sides[head]
    rounds = min(max(map(len, side.values()), default=0) for side in (before, after))
    measured = {
        metric: min_effect_pct
        for metric, min_effect_pct in criteria.min_effect_pct.items()
        if metric != ERROR_RATE
        and any(map(is_measured, [*before.get(metric, ()), *after.get(metric, ())]))
    }
    by_ratio = replace(criteria, min_effect_pct=measured)
    compared = compare_arms(sides, {head: 1, base: -1}, by_ratio)
    changes = dict.fromkeys(measured, UNKNOWN) | compared.changes
    if ERROR_RATE in before and ERROR_RATE in after:
        changes = _without_unfair_gains(changes, before, after, by_ratio)
        failures = failure_change(before[ERROR_RATE], after[ERROR_RATE], criteria.max_rounds)
        some_failed = any([*before[ERROR_RATE], *after[ERROR_RATE]])
        if failures and (some_failed or ERROR_RATE in criteria.min_effect_pct):
            changes[ERROR_RATE] = failures
    outcomes: list[Outcome] = [change.outcome for change in changes.values()]
    if criteria.tests and not measured:
        outcomes.append("failed")
    # More rounds cannot settle a metric that one side does not measure.
    is_open = (rounds < FIRST_LOOK and is_noisy(measured)) or any(
        change.outcome == "inconclusive" and (metric == ERROR_RATE or metric in compared.changes)
        for metric, change in changes.items()
    )
    outcome = worst(outcomes)
    goes_on = is_open and outcome != "regressed" and rounds < criteria.max_rounds
    return Judgement(
        outcome="continue" if goes_on else outcome,
        rounds=rounds,
        metrics=changes,
        unmeasured=tuple(metric for metric in criteria.min_effect_pct if metric not in changes),
        slow_launches=compared.slow_launches,
        samples=compared.samples,
    )


def _without_unfair_gains(
    changes: dict[str, Change], base: Side, head: Side, criteria: Criteria
) -> dict[str, Change]:
    """A server that sheds requests serves the rest sooner: such rounds are no proof of a gain."""
    pairs = zip(base[ERROR_RATE], head[ERROR_RATE], strict=False)
    shed = {index for index, (before, after) in enumerate(pairs) if (after or 0) > (before or 0)}
    gains = [metric for metric, change in changes.items() if change.outcome == "improved"]
    if not (shed and gains):
        return changes
    fair = {metric: _blanked(head[metric], shed) for metric in gains}
    again = compare_arms({"head": fair, "base": base}, {"head": 1, "base": -1}, criteria).changes
    return changes | {
        metric: changes[metric].model_copy(update={"outcome": "inconclusive"})
        for metric in gains
        if again.get(metric, UNKNOWN).outcome != "improved"
    }


def _blanked(readings: Sequence[Reading], rounds: set[int]) -> list[Reading]:
    return [None if index in rounds else reading for index, reading in enumerate(readings)]


def _known(name: str, by_metric: Mapping[str, float] | None) -> dict[str, float]:
    try:
        return {metric: float(pct) for metric, pct in (by_metric or {}).items() if pct is not None}
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise BadInput(f"{name} must map metrics to numbers, not be {by_metric!r}.") from error


def _side(name: str, side: Mapping[str, Iterable[Reading]]) -> dict[str, list[Reading]]:
    try:
        return {
            metric: [None if value is None else float(value) for value in values]
            for metric, values in side.items()
        }
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise BadInput(
            f"{name} must map each metric to a list with one number, or None, per round: {error}"
        ) from error


def _min_effect(metric: str, setting: float | Mapping[str, float]) -> float:
    if isinstance(setting, Mapping):
        setting = setting.get(metric, setting.get("default", DEFAULT_MIN_EFFECT_PCT))
    if not (hasattr(setting, "__float__") and 0 < setting < math.inf):
        raise BadInput(f"min_effect_pct of {metric} must be a number above zero, not {setting!r}.")
    return setting
