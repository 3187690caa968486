"""From a run's trials to its verdict, and whether to run another round."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from perfci.analysis import circumstances
from perfci.analysis.overhead import OVERHEAD_CHANGE, REFERENCE_CHANGE, with_overhead
from perfci.metrics import (
    ERROR_RATE,
    POLLING,
    is_counted,
    is_noisy,
    is_timed,
    metric_named,
    with_parts,
    worse_sign,
)
from perfci.stats.changes import Criteria, changes_of
from perfci.stats.counts import MAX_POLLING_PCT
from perfci.stats.samples import Sample, Side
from perfci.stats.sequential import compare_sides
from perfci.stats.spending import FIRST_LOOK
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
# What is judged in place of a metric that grows or shrinks with the length of the answers.
_PER_TOKEN = {
    **{f"e2e_{each}_ms": f"tpot_{each}_ms" for each in ("mean", "p50", "p90", "p99")},
    "requests_per_s": "output_tokens_per_s",
    "goodput_per_s": "output_tokens_per_s",
}


def verdict_of(plan: Plan, trials: Collection[Trial]) -> Verdict:
    """Judge the whole rounds so far. What is still open is "inconclusive"."""
    verdict, is_open = _judged(plan, whole_rounds(trials))
    verdict = verdict.model_copy(update={"void_rounds": circumstances.void_rounds(trials)})
    busy_rounds = len({trial.round for trial in trials if trial.host_busy})
    ran_out_of_time = is_open and busy_rounds > verdict.rounds
    if ran_out_of_time or circumstances.is_host_too_busy(trials):
        return _undecided(verdict).model_copy(update={"host_too_busy": True})
    return verdict


def wants_another_round(plan: Plan, trials: Collection[Trial]) -> bool:
    """Tell whether a comparison goes on. The caller keeps its time limit."""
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
    # A simulated device cannot tell how large a gain is, so none is worth waiting for.
    return (
        not plan.scenario.is_simulated
        and _has_large_open_change(plan.scenario, verdict)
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
    """Return the watched metrics whose estimated overhead is over budget."""
    budget_pct = scenario.max_overhead_pct
    if budget_pct is None:
        return ()
    return tuple(m for m in scenario.watch if verdict.overhead_pct.get(m, 0) > budget_pct)


def worsening_range(metric: str, change: Change) -> tuple[float, float]:
    """Return the least and the most that a metric got worse, in percent. A gain is negative."""
    low = -math.inf if change.low_pct is None else change.low_pct
    high = math.inf if change.high_pct is None else change.high_pct
    return (low, high) if worse_sign(metric) > 0 else (-high, -low)


def _judged(plan: Plan, rounds: Sequence[Round]) -> tuple[Verdict, bool]:
    """Return the verdict, and whether more rounds could settle something in it."""
    if not rounds:
        return Verdict(outcome="inconclusive", rounds=0), True
    sides = sides_of(rounds)
    base: ArmName = "base" if "base" in sides else "head-reference"
    if base not in sides:
        return Verdict(
            outcome="inconclusive", rounds=len(rounds), typical=_typical(sides, {})
        ), False
    output_tokens = circumstances.unequal_output_tokens(rounds)
    criteria = _criteria(
        plan, medians(sides[base]), sides["head"], lengths_differ=bool(output_tokens)
    )
    if any(t.metrics.get(POLLING, 0) > MAX_POLLING_PCT for t in rounds[0].values()):
        criteria = replace(criteria, polls=True)
    if "base-reference" in sides:
        criteria = replace(criteria, tests=2 * criteria.tests)
    judgement = compare_sides(dict(sides.items()), base, "head", criteria)
    samples = judgement.samples
    overhead_change = changes_of(samples, OVERHEAD_CHANGE, criteria)
    # The overhead also shrinks when the reference gets slower, which is no gain.
    outcomes: list[Outcome] = [
        c.outcome for c in overhead_change.values() if c.outcome != "improved"
    ]
    is_open = judgement.outcome == "continue" or "inconclusive" in outcomes
    outcomes.append("inconclusive" if judgement.outcome == "continue" else judgement.outcome)
    # A count that could not be made must not pass for one that did not change.
    if any(metric_named(metric).is_counted for metric in judgement.unmeasured):
        outcomes.append("failed")
    replaced = [metric for metric in plan.scenario.watch if metric not in criteria.min_effect_pct]
    verdict = Verdict(
        outcome=worst(outcomes),
        rounds=len(rounds),
        metrics=judgement.metrics,
        overhead_change=overhead_change,
        reference_change=changes_of(samples, REFERENCE_CHANGE, criteria),
        unmeasured=(*judgement.unmeasured, *replaced),
        noise_pct=_noise_pct(samples, base),
        # A track run has too few rounds to tell an outlier, so its point is a median.
        typical=_typical(sides, {} if plan.kind == "track" else samples),
        outlier_rounds={
            metric: tuple(rounds[index]["head"].round for index in indices)
            for metric, indices in judgement.outlier_rounds.items()
        },
        slow_launches=judgement.slow_launches,
        answers_differ=circumstances.answers_differ(rounds, base),
        output_tokens=output_tokens,
        changed_packages=circumstances.changed_packages(rounds[0]),
    )
    if "head-reference" in sides:
        verdict = with_overhead(verdict, plan.scenario, samples, criteria)
    return verdict, is_open


def _criteria(
    plan: Plan, base: Mapping[str, float], head: Side, *, lengths_differ: bool
) -> Criteria:
    scenario = plan.scenario
    judged = [
        metric
        for metric in with_parts(scenario.watch)
        if metric in scenario.watch or (metric in base and metric in head)
    ]
    if lengths_differ:
        judged = [_PER_TOKEN.get(metric, metric) for metric in judged]
    return Criteria(
        min_effect_pct={metric: scenario.min_effect_pct_of(metric) for metric in judged},
        max_rounds=scenario.max_rounds if plan.kind == "compare" else scenario.track_rounds,
        # The false-alarm rate is for all the workloads of a launch together.
        tests=len(set(judged) - {ERROR_RATE}) * scenario.workloads_in_launch,
        known_noise_pct=plan.known_noise_pct,
        known_outlier_pct=plan.known_outlier_pct,
        offsets={metric: scenario.offset_of(metric, base) for metric in judged},
    )


def _typical(
    sides: Mapping[ArmName, Side], samples: Mapping[str, Sample]
) -> dict[ArmName, dict[str, float]]:
    """Return each arm's typical values. For a judged metric, their ratio is its change."""
    return {
        arm: medians(side)
        | {m: each.typical(arm) for m, each in samples.items() if arm in each.logs}
        for arm, side in sides.items()
    }


def _noise_pct(samples: Mapping[str, Sample], base: ArmName) -> dict[str, float]:
    contrast: dict[str, int] = {"head": 1, base: -1}
    return {
        metric: sample.estimate(contrast).trial_noise_pct
        for metric, sample in samples.items()
        if sample.has(contrast) and len(sample.rounds) >= 2
    }


def _undecided(verdict: Verdict) -> Verdict:
    """Return the same figures, with no conclusion drawn from them."""
    update: dict[str, object] = {
        field: {
            metric: change.model_copy(update={"outcome": "inconclusive"})
            for metric, change in getattr(verdict, field).items()
        }
        for field in ("metrics", "overhead", "overhead_change", "reference_change")
    }
    update |= {"outcome": "inconclusive", "slow_launches": {}, "breached": ()}
    if verdict.budget:
        update["budget"] = "undecided"
    return verdict.model_copy(update=update)


def _has_large_open_change(scenario: Scenario, verdict: Verdict) -> bool:
    return any(
        change.outcome == "inconclusive"
        and abs(change.change_pct or 0) >= scenario.min_effect_pct_of(metric)
        for metric, change in verdict.judged
    )


def wants_counts(plan: Plan, trials: Collection[Trial]) -> bool:
    """Counts are repeated only in doubt, or where a run has nothing else to measure."""
    watch = plan.scenario.watch
    if not is_counted(watch):
        return False
    if not whole_rounds(trials):
        return True
    return plan.kind == "compare" and (not is_timed(watch) or _is_open(plan, trials, counted=True))


def wants_timing(plan: Plan, trials: Collection[Trial]) -> bool:
    if not is_timed(plan.scenario.watch):
        return False
    least_rounds = FIRST_LOOK if is_noisy(plan.scenario.watch) else 1
    if len(whole_rounds(trials)) < least_rounds or not wants_counts(plan, trials):
        return True
    return _is_open(plan, trials, counted=False)


def _is_open(plan: Plan, trials: Collection[Trial], *, counted: bool) -> bool:
    return any(
        change.outcome == "inconclusive" and metric_named(metric).is_counted == counted
        for metric, change in verdict_of(plan, trials).judged
    )


def sides_of(rounds: Sequence[Round]) -> dict[ArmName, Side]:
    """Return each arm's values by metric and round, head first. There must be a whole round."""
    arms = sorted(rounds[0], key=lambda arm: arm != "head")
    return {arm: _side_of(rounds, arm) for arm in arms}


def medians(side: Side) -> dict[str, float]:
    return {
        metric: metric_named(metric).typical([v for v in values if v is not None])
        for metric, values in side.items()
    }


def _side_of(rounds: Sequence[Round], arm: ArmName) -> Side:
    readings = [_readings(by_arm[arm]) for by_arm in rounds]
    metrics = dict.fromkeys(metric for reading in readings for metric in reading)
    return {metric: [reading.get(metric) for reading in readings] for metric in metrics}


def _readings(trial: Trial) -> Mapping[str, float]:
    requests = trial.completed + trial.failed
    if ERROR_RATE in trial.metrics or not requests:
        return trial.metrics
    return {**trial.metrics, ERROR_RATE: 100 * trial.failed / requests}
