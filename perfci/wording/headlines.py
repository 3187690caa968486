"""A verdict in one sentence."""

import math
from collections.abc import Mapping

from perfci.analysis.verdicts import outcome_with_budget, worsening_range
from perfci.metrics import ERROR_RATE, metric_named, worse_sign
from perfci.text import count_of
from perfci.wire.results import Change, Outcome, Plan, Verdict
from perfci.wording.phrases import (
    amount,
    capitalized,
    gap_length_phrase,
    metric_label,
    overhead_change_phrase,
    percent_phrase,
    reference_label,
)
from perfci.wording.rows import change_phrase, has_outcome, values_of


def verdict_headline(plan: Plan, verdict: Verdict) -> str:
    """Return one line with no full stop, such as "Regressed: mean TTFT 6.7% slower"."""
    summary = verdict_summary(plan, verdict)
    had_one_side = verdict.rounds and not verdict.metrics and not verdict.host_too_busy
    if had_one_side and verdict.outcome != "failed":
        return capitalized(summary)
    if outcome_with_budget(plan, verdict) != verdict.outcome:
        return f"Over budget: {summary}"
    return f"{verdict.outcome.capitalize()}: {summary}"


def verdict_summary(plan: Plan, verdict: Verdict) -> str:
    """Return the headline without its outcome. It has one figure; the rows have the others."""
    parts = [_main_clause(plan, verdict)]
    if _largest(verdict.reference_change, "regressed"):
        parts.append(f"{reference_label(plan)} itself got worse")
    if verdict.budget == "breached":
        parts.append("over the overhead budget")
    return "; ".join([*parts, *_warning_clauses(plan, verdict)])


def _warning_clauses(plan: Plan, verdict: Verdict) -> list[str]:
    """Return the reasons to doubt the figures, whatever the outcome."""
    clauses = []
    failed_pct = values_of(plan, verdict, ERROR_RATE)
    if failed_pct and all(failed_pct):
        clauses.append("requests failed on both sides")
    if verdict.answers_differ:
        sides = "head's answers differ from base's"
        clauses.append(
            sides if plan.base is not None else f"its answers differ from {reference_label(plan)}'s"
        )
    return clauses


def headline_metric(verdict: Verdict) -> str | None:
    """Return the metric whose loss the headline names, or else one that is over its budget."""
    loss = _largest(verdict.metrics, "regressed") or _worst_overhead(verdict)
    return loss or next(iter(verdict.breached), None)


def _main_clause(plan: Plan, verdict: Verdict) -> str:
    if verdict.host_too_busy:
        return "the host was too busy to judge"
    if not verdict.rounds:
        return "no round was completed"
    if verdict.outcome == "failed":
        uncounted = [metric for metric in verdict.unmeasured if metric_named(metric).is_counted]
        if uncounted:
            return f"{metric_label(uncounted[0])} could not be measured"
        return "no watched metric was measured"
    rounds = count_of(verdict.rounds, "round")
    if not verdict.metrics:
        return f"measured in {rounds}, with nothing to compare against"
    against = "" if plan.base is not None else f" against {reference_label(plan)}"
    loss, gain = _largest(verdict.metrics, "regressed"), _largest(verdict.metrics, "improved")
    if loss:
        but = f", though {metric_label(gain)} improved" if gain else ""
        return f"{_metric_and_change(plan, verdict, loss)}{against}{but}"
    if behind := _worst_overhead(verdict):
        lost_pct = verdict.overhead_change[behind].change_pct
        size = "immeasurably" if lost_pct is None else amount(behind, lost_pct)
        but = ", though it improved" if has_outcome(verdict.metrics, behind, "improved") else ""
        return f"{metric_label(behind)} fell {size} further behind {reference_label(plan)}{but}"
    if gain:
        return _metric_and_change(plan, verdict, gain) + against
    if metric := _least_certain(verdict.metrics):
        bound = _ruled_out(metric, verdict.metrics[metric], is_overhead=False)
        return f"{metric_label(metric)} is undecided{against}; {bound}"
    if metric := _least_certain(verdict.overhead_change):
        bound = _ruled_out(metric, verdict.overhead_change[metric], is_overhead=True)
        return f"the overhead on {metric_label(metric)} is undecided; {bound}"
    return f"no change that matters in {rounds}{against}"


def _metric_and_change(plan: Plan, verdict: Verdict, metric: str) -> str:
    slow, change_pct = verdict.slow_launches.get(metric), verdict.metrics[metric].change_pct
    if slow:
        change = f"{percent_phrase(metric, slow.change_pct)} in some launches"
    elif metric_named(metric).is_gap and change_pct is not None:
        change = gap_length_phrase(metric, change_pct, values_of(plan, verdict, metric))
    else:
        change = change_phrase(plan, verdict, metric)
    return f"{metric_label(metric)} {change}"


def _ruled_out(metric: str, change: Change, *, is_overhead: bool) -> str:
    most_pct = worsening_range(metric, change)[1]
    if most_pct == math.inf:
        return "no size was ruled out"
    if most_pct <= 0:
        return "any change for the worse was ruled out"
    bound_pct = worse_sign(metric) * max(most_pct, 0.1)
    if is_overhead:
        return f"more than {overhead_change_phrase(metric, bound_pct)} was ruled out"
    if metric_named(metric).is_gap:
        return f"slowing each step by more than {amount(metric, bound_pct)} was ruled out"
    return f"more than {percent_phrase(metric, bound_pct)} was ruled out"


def _worst_overhead(verdict: Verdict) -> str | None:
    """Return the metric whose overhead grew most.

    The largest gain comes first if its overhead grew, since the gain alone would mislead.
    """
    gain = _largest(verdict.metrics, "improved")
    if gain and has_outcome(verdict.overhead_change, gain, "regressed"):
        return gain
    return _largest(verdict.overhead_change, "regressed")


def _largest(changes: Mapping[str, Change], outcome: Outcome) -> str | None:
    def size(metric: str) -> tuple[bool, float]:
        change_pct = changes[metric].change_pct
        return metric == ERROR_RATE, math.inf if change_pct is None else abs(change_pct)

    return max((m for m in changes if changes[m].outcome == outcome), key=size, default=None)


def _least_certain(changes: Mapping[str, Change]) -> str | None:
    """Return the undecided metric that may have got worse by the most."""
    undecided = [metric for metric in changes if changes[metric].outcome == "inconclusive"]
    return max(undecided, key=lambda m: worsening_range(m, changes[m])[1], default=None)
