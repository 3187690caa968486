"""The subject against its reference: the overhead, its budget, and its change."""

import math
from collections.abc import Mapping
from statistics import fmean, median
from typing import Literal

from perfci.stats.changes import Criteria, changes_of, worse_sign
from perfci.stats.failed_requests import ERROR_RATE
from perfci.stats.paired import FEWEST_TO_TELL_WILD, UNBOUNDED, Reading, log_ratios, without_wild
from perfci.stats.sequential import Side
from perfci.suite.model import Scenario
from perfci.wire.results import ArmName, Change, Verdict, worst


def with_overhead(
    verdict: Verdict, scenario: Scenario, sides: Mapping[ArmName, Side], criteria: Criteria
) -> Verdict:
    """Add the overhead at head, and the state of its budget."""
    subject, reference = sides["head"], sides["head-reference"]
    ratios = {
        metric: found
        for metric in subject
        if metric != ERROR_RATE
        and (found := log_ratios(reference.get(metric, ()), subject[metric]))
    }
    watched = {metric: ratios[metric] for metric in scenario.watch if metric in ratios}
    overhead = changes_of(watched, criteria)
    # A track run has too few rounds to tell a wild one from the others, so its median stands.
    changes_pct = {
        metric: 100 * math.expm1(middle)
        for metric, values in ratios.items()
        if (
            middle := median(values)
            if len(values) < FEWEST_TO_TELL_WILD
            else fmean(without_wild(values))
        )
        < UNBOUNDED / 2
    }
    if verdict.rounds >= FEWEST_TO_TELL_WILD:
        changes_pct |= {m: c.change_pct for m, c in overhead.items() if c.change_pct is not None}
    update: dict[str, object] = {
        "overhead": overhead,
        "overhead_pct": {m: worse_sign(m) * pct + 0.0 for m, pct in changes_pct.items()},
    }
    if scenario.max_overhead_pct is not None and watched:
        against = changes_of(watched, criteria, budget_pct=scenario.max_overhead_pct)
        breached = tuple(m for m, change in against.items() if change.outcome == "regressed")
        update |= {"budget": _budget_state(against), "breached": breached}
    return verdict.model_copy(update=update)


def _budget_state(against: Mapping[str, Change]) -> Literal["breached", "kept", "undecided"]:
    outcome = worst(change.outcome for change in against.values())
    if outcome == "inconclusive":
        return "undecided"
    return "breached" if outcome == "regressed" else "kept"


def overhead_ratios(sides: Mapping[ArmName, Side], criteria: Criteria) -> dict[str, list[float]]:
    """By watched metric, each round's log of (head / its reference) / (base / its reference)."""

    def overheads(subject: ArmName, reference: ArmName, metric: str) -> list[Reading]:
        pairs = zip(sides[subject].get(metric, ()), sides[reference].get(metric, ()), strict=False)
        return [ours / theirs if ours is not None and theirs else None for ours, theirs in pairs]

    ratios = {
        metric: log_ratios(
            overheads("base", "base-reference", metric), overheads("head", "head-reference", metric)
        )
        for metric in criteria.min_effect_pct
        if metric != ERROR_RATE
    }
    return {metric: values for metric, values in ratios.items() if values}
