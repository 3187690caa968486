"""From a run's trials to its verdict, and whether to run another round."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, median

from perfci.analysis.overhead import overhead_ratios, with_overhead
from perfci.stats.changes import Criteria, changes_of, worse_sign
from perfci.stats.failed_requests import ERROR_RATE
from perfci.stats.paired import (
    log_ratios,
    trial_noise_pct,
    with_offset,
)
from perfci.stats.sequential import Side, compare_sides
from perfci.suite.model import Scenario
from perfci.wire.results import (
    ArmName,
    Change,
    Outcome,
    Plan,
    Round,
    Trial,
    Verdict,
    whole_rounds,
    worst,
)

# After a regression is shown, this many more rounds may go to large changes that are still open,
# so that a gain is told beside the loss.
EXTRA_ROUNDS = 2


def verdict_of(plan: Plan, trials: Collection[Trial]) -> Verdict:
    """Judge the whole rounds so far. What is still open is "inconclusive"."""
    return _judged(plan, whole_rounds(trials))[0]


def wants_another_round(plan: Plan, trials: Collection[Trial]) -> bool:
    """For compare runs. Time limits are the caller's to keep."""
    rounds = whole_rounds(trials)
    if len(rounds) >= plan.scenario.max_rounds:
        return False
    verdict, is_open = _judged(plan, rounds)
    if verdict.outcome == "failed":
        return is_open
    if plan.base is None and verdict.budget == "undecided":
        return True
    if verdict.outcome != "regressed":
        return is_open
    return (
        _has_large_open_change(plan.scenario, verdict)
        and _judged(plan, rounds[:-EXTRA_ROUNDS])[0].outcome != "regressed"
    )


def fails_pull_request(verdict: Verdict) -> bool:
    """A regression fails it. A breach of the budget does only if head caused or worsened it."""
    # With a shared reference, the overhead changes as the subject does.
    overhead_change = verdict.overhead_change or verdict.metrics
    return verdict.outcome == "regressed" or any(
        metric in overhead_change and worsening_range(metric, overhead_change[metric])[0] > 0
        for metric in verdict.breached
    )


def outcome_with_budget(plan: Plan, verdict: Verdict) -> Outcome:
    """A breach of the budget counts, unless base had it too and head made it no worse."""
    over_budget = plan.base is None and verdict.budget == "breached"
    return "regressed" if over_budget or fails_pull_request(verdict) else verdict.outcome


def seems_over_budget(scenario: Scenario, verdict: Verdict) -> tuple[str, ...]:
    """The watched metrics whose estimated overhead is over budget: a suspicion to confirm."""
    budget_pct = scenario.max_overhead_pct
    if budget_pct is None:
        return ()
    return tuple(m for m in scenario.watch if verdict.overhead_pct.get(m, 0) > budget_pct)


def worsening_range(metric: str, change: Change) -> tuple[float, float]:
    """The least and the most that the metric got worse, in percent; negative for a gain."""
    low = -math.inf if change.low_pct is None else change.low_pct
    high = math.inf if change.high_pct is None else change.high_pct
    return (low, high) if worse_sign(metric) > 0 else (-high, -low)


def _judged(plan: Plan, rounds: Sequence[Round]) -> tuple[Verdict, bool]:
    """The verdict, and whether more rounds could settle something in it."""
    if not rounds:
        return Verdict(outcome="inconclusive", rounds=0), True
    measured = {arm: _side_of(rounds, arm) for arm in rounds[0]}
    sides = {arm: _with_offsets(plan.scenario, side) for arm, side in measured.items()}
    verdict = Verdict(
        outcome="inconclusive",
        rounds=len(rounds),
        typical={arm: _typical(side) for arm, side in measured.items()},
    )
    other: ArmName = "base" if "base" in sides else "head-reference"
    if other not in sides:
        return verdict, False
    criteria = _criteria(plan)
    if "head-reference" in sides:
        verdict = with_overhead(verdict, plan.scenario, sides, criteria)
    two_references = "base-reference" in sides
    if two_references:
        criteria = replace(criteria, tests=2 * criteria.tests)
    judgement = compare_sides(sides[other], sides["head"], criteria)
    is_open = judgement.outcome == "continue"
    outcomes: list[Outcome] = [
        "inconclusive" if judgement.outcome == "continue" else judgement.outcome
    ]
    update: dict[str, object] = {
        "metrics": judgement.metrics,
        "unmeasured": judgement.unmeasured,
        "noise_pct": _noise_pct(sides[other], sides["head"], plan.scenario.watch),
    }
    if two_references:
        overhead_change = changes_of(overhead_ratios(sides, criteria), criteria, arms=4)
        references = compare_sides(sides["base-reference"], sides["head-reference"], criteria)
        # The overhead also shrinks when the reference gets slower, which is no gain.
        outcomes += [c.outcome for c in overhead_change.values() if c.outcome != "improved"]
        is_open |= any(change.outcome == "inconclusive" for change in overhead_change.values())
        update |= {"overhead_change": overhead_change, "reference_change": references.metrics}
    if other == "head-reference":
        update["overhead"] = {m: c for m, c in judgement.metrics.items() if m != ERROR_RATE}
    return verdict.model_copy(update={**update, "outcome": worst(outcomes)}), is_open


def _criteria(plan: Plan) -> Criteria:
    scenario = plan.scenario
    return Criteria(
        min_effect_pct={metric: scenario.min_effect_pct_of(metric) for metric in scenario.watch},
        max_rounds=scenario.max_rounds if plan.kind == "compare" else scenario.track_rounds,
        known_noise_pct=plan.known_noise_pct,
        tests=len(set(scenario.watch) - {ERROR_RATE}),
    )


def _side_of(rounds: Sequence[Round], arm: ArmName) -> Side:
    readings = [_readings(by_arm[arm]) for by_arm in rounds]
    metrics = dict.fromkeys(metric for reading in readings for metric in reading)
    return {metric: [reading.get(metric) for reading in readings] for metric in metrics}


def _with_offsets(scenario: Scenario, side: Side) -> Side:
    return {
        metric: with_offset(values, scenario.offset_of(metric)) for metric, values in side.items()
    }


def _readings(trial: Trial) -> Mapping[str, float]:
    requests = trial.completed + trial.failed
    if ERROR_RATE in trial.metrics or not requests:
        return trial.metrics
    return {**trial.metrics, ERROR_RATE: 100 * trial.failed / requests}


def _typical(side: Side) -> dict[str, float]:
    return {
        # The median of a rate that is mostly zero would hide every failure.
        metric: (fmean if metric == ERROR_RATE else median)([v for v in values if v is not None])
        for metric, values in side.items()
    }


def _noise_pct(base: Side, head: Side, metrics: Sequence[str]) -> dict[str, float]:
    return {
        metric: trial_noise_pct(ratios)
        for metric in metrics
        if metric != ERROR_RATE
        and len(ratios := log_ratios(base.get(metric, ()), head.get(metric, ()))) >= 2
    }


def _has_large_open_change(scenario: Scenario, verdict: Verdict) -> bool:
    return any(
        change.outcome == "inconclusive"
        and abs(change.change_pct or 0) >= scenario.min_effect_pct_of(metric)
        for changes in (verdict.metrics, verdict.overhead_change)
        for metric, change in changes.items()
    )
