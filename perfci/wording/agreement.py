"""Make the values that are shown beside a change agree with it.

Release 0.1.0 stored each arm's median beside a change that is a mean of paired ratios, and its
workers still send such verdicts. The changes stand, since outcomes rest on them, and so do head's
values. The other arms' values follow from those. A verdict that agrees already stays as it is.
"""

import math

from perfci.stats.changes import worse_sign
from perfci.stats.failed_requests import ERROR_RATE
from perfci.wire.results import ArmName, Change, Plan, Verdict


def in_agreement(plan: Plan, verdict: Verdict) -> Verdict:
    verdict = _with_one_overhead(plan, verdict)
    typical = {arm: dict(values) for arm, values in verdict.typical.items()}
    for metric, head in verdict.typical.get("head", {}).items():
        offset = plan.scenario.offset_of(metric)
        for arm, ratio in _ratios_of_head(plan, verdict, metric).items():
            if metric in typical.get(arm, {}):
                typical[arm][metric] = _value_at_ratio(typical[arm][metric], head, ratio, offset)
    return verdict.model_copy(update={"typical": typical})


def agreeing_reference(
    metric: str, reference: float, subject: float, overhead_pct: float, offset: float
) -> float:
    """The reference's value, to show beside a tracked subject's and its overhead."""
    return _value_at_ratio(reference, subject, 1 + worse_sign(metric) * overhead_pct / 100, offset)


def _with_one_overhead(plan: Plan, verdict: Verdict) -> Verdict:
    """With no base, a metric's change is its overhead. A track run's chart shows the latter."""
    if plan.base:
        return verdict
    metrics, overhead_pct = dict(verdict.metrics), dict(verdict.overhead_pct)
    for metric in metrics.keys() & overhead_pct.keys():
        change, sign = metrics[metric], worse_sign(metric)
        if plan.kind == "track":
            metrics[metric] = _moved_to(change, sign * overhead_pct[metric])
        elif change.change_pct is not None:
            overhead_pct[metric] = sign * change.change_pct
    return verdict.model_copy(update={"metrics": metrics, "overhead_pct": overhead_pct})


def _moved_to(change: Change, change_pct: float) -> Change:
    return Change(
        change_pct=change_pct,
        low_pct=None if change.low_pct is None else min(change.low_pct, change_pct),
        high_pct=None if change.high_pct is None else max(change.high_pct, change_pct),
        outcome=change.outcome,
    )


def _ratios_of_head(plan: Plan, verdict: Verdict, metric: str) -> dict[ArmName, float]:
    """Head's value over each other arm's, as the verdict's changes have it."""
    if metric == ERROR_RATE:
        return {}
    ratios: dict[ArmName, float] = {}
    if metric in verdict.overhead_pct:
        ratios["head-reference"] = 1 + worse_sign(metric) * verdict.overhead_pct[metric] / 100
    own = _ratio(verdict.metrics.get(metric))
    if own:
        ratios["base" if plan.base else "head-reference"] = own
    overhead_change = _ratio(verdict.overhead_change.get(metric))
    if own and overhead_change and "head-reference" in ratios:
        ratios["base-reference"] = own * ratios["head-reference"] / overhead_change
    return ratios


def _ratio(change: Change | None) -> float | None:
    return None if change is None or change.change_pct is None else 1 + change.change_pct / 100


def _value_at_ratio(stored: float, head: float, ratio: float, offset: float) -> float:
    if ratio <= 0 or head + offset <= 0:
        return stored
    derived = (head + offset) / ratio - offset
    is_usable = 0 <= derived < math.inf
    return derived if is_usable and not math.isclose(derived, stored, abs_tol=1e-9) else stored
