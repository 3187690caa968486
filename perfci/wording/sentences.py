"""A verdict in words."""

import math
from collections.abc import Iterator, Mapping

from perfci.analysis.verdicts import fails_pull_request, outcome_with_budget, worsening_range
from perfci.stats.changes import worse_sign
from perfci.stats.failed_requests import ERROR_RATE
from perfci.wire.results import Change, Outcome, Plan, Verdict
from perfci.wording.phrases import (
    amount,
    change_phrase,
    listed,
    metric_label,
    overhead_change_phrase,
    overhead_phrase,
    percent_phrase,
    sentence,
)


def verdict_headline(plan: Plan, verdict: Verdict) -> str:
    """One line, with no full stop: "Regressed: mean TTFT 6.7% slower (worse)"."""
    summary = verdict_summary(plan, verdict)
    if verdict.rounds and not verdict.metrics and verdict.outcome != "failed":
        return summary.capitalize()
    if outcome_with_budget(plan, verdict) != verdict.outcome:
        return f"Over budget: {summary}"
    return f"{verdict.outcome.capitalize()}: {summary}"


def verdict_summary(plan: Plan, verdict: Verdict) -> str:
    """The headline without its outcome: the largest loss beside the largest gain."""
    if not verdict.rounds:
        return "no round was completed"
    if verdict.outcome == "failed":
        return "no watched metric was measured"
    if not verdict.metrics:
        return f"measured in {_rounds(verdict)}, with nothing to compare against"
    parts = [_main_change(plan, verdict)]
    if _largest(verdict.reference_change, "regressed"):
        parts.append(f"{_reference(plan)} itself got worse")
    if verdict.budget == "breached" and plan.scenario.max_overhead_pct is not None:
        parts.append(f"over the {plan.scenario.max_overhead_pct:g}% overhead budget")
    return "; ".join(parts)


def verdict_sentences(plan: Plan, verdict: Verdict) -> list[str]:
    """All that the verdict says, the weightiest first."""
    if not verdict.metrics:
        return [sentence(verdict_summary(plan, verdict)), *_caveats(plan, verdict)]
    return [
        *_overhead_losses(plan, verdict),
        *_changes(plan, verdict),
        *_other_overhead_changes(plan, verdict),
        *_references(plan, verdict),
        *_overhead(plan, verdict),
        *_budget(plan, verdict),
        *_caveats(plan, verdict),
    ]


def _main_change(plan: Plan, verdict: Verdict) -> str:
    against = "" if plan.base else f" against {_reference(plan)}"
    loss, gain = _largest(verdict.metrics, "regressed"), _largest(verdict.metrics, "improved")
    behind = _largest(verdict.overhead_change, "regressed")
    if gain and _is(verdict.overhead_change, gain, "regressed"):
        behind = gain
    if behind and not loss:
        return f"{metric_label(behind)} {_fell_behind(plan, verdict, behind)}"
    if loss or gain:
        told = [
            f"{metric_label(m)} {change_phrase(m, verdict.metrics[m])}" for m in (loss, gain) if m
        ]
        return ", but ".join(told) + against
    if metric := _largest(verdict.metrics, "inconclusive"):
        return f"{metric_label(metric)} is undecided after {_rounds(verdict)}{against}"
    if metric := _largest(verdict.overhead_change, "inconclusive"):
        return f"the overhead on {metric_label(metric)} is undecided after {_rounds(verdict)}"
    return f"no change that matters in {_rounds(verdict)}{against}"


def _fell_behind(plan: Plan, verdict: Verdict, metric: str) -> str:
    lost_pct = verdict.overhead_change[metric].change_pct
    size = "immeasurably" if lost_pct is None else amount(metric, lost_pct)
    fell = f"fell {size} further behind {_reference(plan)} (worse)"
    own = verdict.metrics.get(metric)
    if own is None or own.change_pct is None or own.outcome == "unchanged":
        return fell
    hedge = "about " if own.outcome == "inconclusive" else ""
    joint = "but" if worse_sign(metric) * own.change_pct < 0 else "and"
    return (
        f"got {hedge}{percent_phrase(metric, own.change_pct, judged=False)} itself, {joint} {fell}"
    )


def _overhead_losses(plan: Plan, verdict: Verdict) -> Iterator[str]:
    for metric, change in verdict.overhead_change.items():
        if change.outcome == "regressed":
            fell = _fell_behind(plan, verdict, metric)
            yield sentence(f"{metric_label(metric)} {fell}: that is a regression")


def _other_overhead_changes(plan: Plan, verdict: Verdict) -> Iterator[str]:
    for metric, change in verdict.overhead_change.items():
        is_own_gain = change.outcome == "improved" and _is(verdict.metrics, metric, "improved")
        if is_own_gain or change.outcome == "inconclusive":
            phrase = overhead_change_phrase(metric, change, interval=True)
            yield sentence(f"against {_reference(plan)}, {metric_label(metric)} is {phrase}")


def _changes(plan: Plan, verdict: Verdict) -> Iterator[str]:
    against = "" if plan.base else f"against {_reference(plan)}, "
    for outcome in ("regressed", "improved", "inconclusive", "unchanged"):
        for metric, change in verdict.metrics.items():
            if change.outcome != outcome:
                continue
            verb = "are" if metric == ERROR_RATE else "is"
            subject = f"{against}{metric_label(metric)} {verb}"
            if outcome == "inconclusive":
                yield sentence(
                    f"{subject} {change_phrase(metric, change)}{_ruled_out(metric, change)}"
                )
            else:
                yield sentence(f"{subject} {change_phrase(metric, change, interval=True)}")


def _ruled_out(metric: str, change: Change) -> str:
    most = worsening_range(metric, change)[1]
    if change.change_pct is None:
        return ""
    if most == math.inf:
        return "; no size was ruled out"
    if most <= 0:
        return "; any change for the worse was ruled out"
    size = percent_phrase(metric, worse_sign(metric) * max(most, 0.1), judged=False)
    return f"; more than {size} was ruled out"


def _references(plan: Plan, verdict: Verdict) -> Iterator[str]:
    for metric, change in verdict.reference_change.items():
        narrowed = _is(verdict.overhead_change, metric, "improved")
        no_gain = narrowed and not _is(verdict.metrics, metric, "improved")
        if change.outcome not in ("regressed", "improved") and not no_gain:
            continue
        phrase = change_phrase(metric, change)
        if change.outcome not in ("regressed", "improved"):
            phrase = f"about {percent_phrase(metric, change.change_pct)}"
        told = f"the reference, {_reference(plan)}, itself changed: {metric_label(metric)} {phrase}"
        yield sentence(f"{told}, so the smaller overhead is no recovery" if no_gain else told)


def _overhead(plan: Plan, verdict: Verdict) -> Iterator[str]:
    parts = [
        f"{metric_label(m)} is {overhead_phrase(m, verdict.overhead_pct[m], _reference(plan))}"
        for m in plan.scenario.watch
        if m in verdict.overhead_pct
    ]
    if plan.base and parts:
        yield sentence(f"at head, {listed(parts)}")


def _budget(plan: Plan, verdict: Verdict) -> Iterator[str]:
    if verdict.budget is None or plan.scenario.max_overhead_pct is None:
        return
    budget = f"the overhead budget of {plan.scenario.max_overhead_pct:g}%"
    if verdict.budget == "kept":
        yield sentence(f"{budget} is kept")
    elif verdict.budget == "undecided":
        yield sentence(f"{_rounds(verdict)} could not tell whether {budget} is kept")
    else:
        yield sentence(f"{budget} is breached by {listed([*map(metric_label, verdict.breached)])}")
        if plan.base and not fails_pull_request(verdict):
            yield "Nothing shows that this change caused or worsened the breach."


def _caveats(plan: Plan, verdict: Verdict) -> Iterator[str]:
    failures = verdict.metrics.get(ERROR_RATE)
    if failures and (failures.change_pct or 0) > 0:
        yield "A gain counts only in rounds that failed no more requests than the other side did."
    if verdict.unmeasured:
        names = listed([metric_label(metric) for metric in verdict.unmeasured])
        yield sentence(f"watched but not measured on this testbed, and so not judged: {names}")
    if plan.scenario.simulated:
        yield sentence(f"simulated: {plan.scenario.simulated.rstrip('.')}")


def _largest(changes: Mapping[str, Change], outcome: Outcome) -> str | None:
    def size(metric: str) -> tuple[bool, float]:
        change_pct = changes[metric].change_pct
        return metric == ERROR_RATE, math.inf if change_pct is None else abs(change_pct)

    return max((m for m in changes if changes[m].outcome == outcome), key=size, default=None)


def _is(changes: Mapping[str, Change], metric: str, outcome: Outcome) -> bool:
    return metric in changes and changes[metric].outcome == outcome


def _reference(plan: Plan) -> str:
    return plan.scenario.reference or "the reference"


def _rounds(verdict: Verdict) -> str:
    return "1 round" if verdict.rounds == 1 else f"{verdict.rounds} rounds"
