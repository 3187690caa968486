"""The sequential test: is head worse than base, or is another round wanted?"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from perfci.errors import BadInput
from perfci.stats.boundary import FIRST_LOOK
from perfci.stats.changes import Criteria, changes_of
from perfci.stats.failed_requests import ERROR_RATE, failure_change
from perfci.stats.paired import Reading, is_measured, log_ratios
from perfci.suite.model import DEFAULT_MIN_EFFECT_PCT
from perfci.wire.results import Change, Outcome, worst

MOST_ROUNDS = 100_000

# Each metric's value in each round.
Side = Mapping[str, Sequence[Reading]]


@dataclass(frozen=True, slots=True)
class Judgement:
    outcome: Outcome | Literal["continue"]
    rounds: int
    metrics: dict[str, Change]
    # Measured by neither side, so the outcome says nothing of them.
    unmeasured: tuple[str, ...] = ()


def judge(
    base: Mapping[str, Iterable[Reading]],
    head: Mapping[str, Iterable[Reading]],
    min_effect_pct: float | Mapping[str, float] = DEFAULT_MIN_EFFECT_PCT,
    max_rounds: int = 30,
    known_noise_pct: Mapping[str, float] | None = None,
) -> Judgement:
    """Judge all rounds so far. The error rates hold for a call after every round.

    `base` and `head` map metrics to one value per round, None where it was not measured.
    `min_effect_pct` may map metrics, and "default", to values. `known_noise_pct` is one trial's
    relative standard deviation, for the metrics whose history knows it.
    """
    if not (hasattr(max_rounds, "__float__") and 1 <= max_rounds <= MOST_ROUNDS):
        raise BadInput(f"max_rounds must be from 1 to {MOST_ROUNDS}, not {max_rounds!r}.")
    before, after = _side("base", base), _side("head", head)
    min_effects = {metric: _min_effect(metric, min_effect_pct) for metric in before | after}
    if not min_effects:
        raise BadInput("base and head hold no metric. Map each metric to one value per round.")
    if not isinstance(known_noise_pct or {}, Mapping):
        raise BadInput(f"known_noise_pct must map metrics to numbers, not be {known_noise_pct!r}.")
    tests = sum(metric != ERROR_RATE for metric in min_effects)
    criteria = Criteria(min_effects, int(max_rounds), known_noise_pct or {}, tests)
    return compare_sides(before, after, criteria)


def compare_sides(base: Side, head: Side, criteria: Criteria) -> Judgement:
    """Judge the metrics that `criteria` names, and failed requests whether named or not."""
    rounds = min(max(map(len, side.values()), default=0) for side in (base, head))
    ratios = {
        metric: log_ratios(base.get(metric, ()), head.get(metric, ()))
        for metric in criteria.min_effect_pct
        if metric != ERROR_RATE
        and (is_measured(base.get(metric, ())) or is_measured(head.get(metric, ())))
    }
    changes = changes_of(ratios, criteria)
    if ERROR_RATE in base and ERROR_RATE in head:
        changes = _with_failures(changes, base, head, criteria)
    unmeasured = tuple(metric for metric in criteria.min_effect_pct if metric not in changes)
    return Judgement(_outcome(changes, ratios, rounds, criteria), rounds, changes, unmeasured)


def _outcome(
    changes: Mapping[str, Change], ratios: Side, rounds: int, criteria: Criteria
) -> Outcome | Literal["continue"]:
    judged = bool(ratios) or criteria.tests == 0
    outcome = worst([*(c.outcome for c in changes.values()), "unchanged" if judged else "failed"])
    if not changes:
        outcome = "failed"
    if outcome == "regressed" or rounds >= criteria.max_rounds:
        return outcome
    # More rounds cannot settle a metric that one side does not measure.
    still_open = any(
        change.outcome == "inconclusive" and (metric == ERROR_RATE or ratios[metric])
        for metric, change in changes.items()
    )
    return "continue" if still_open or rounds < FIRST_LOOK else outcome


def _with_failures(
    changes: dict[str, Change], base: Side, head: Side, criteria: Criteria
) -> dict[str, Change]:
    failures = failure_change(base[ERROR_RATE], head[ERROR_RATE], criteria.max_rounds)
    pairs = list(zip(base[ERROR_RATE], head[ERROR_RATE], strict=False))
    # A server that sheds requests serves the rest sooner, so such rounds are no proof of a gain.
    shed = {turn for turn, (before, after) in enumerate(pairs) if (after or 0) > (before or 0)}
    gains = [metric for metric, change in changes.items() if change.outcome == "improved"]
    if shed and gains:
        fair = {
            metric: log_ratios(
                base[metric], [None if turn in shed else v for turn, v in enumerate(head[metric])]
            )
            for metric in gains
        }
        changes = changes | {
            metric: changes[metric].model_copy(update={"outcome": "inconclusive"})
            for metric, change in changes_of(fair, criteria).items()
            if change.outcome != "improved"
        }
    worth_showing = ERROR_RATE in criteria.min_effect_pct or any(any(pair) for pair in pairs)
    return changes | {ERROR_RATE: failures} if failures and worth_showing else changes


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
