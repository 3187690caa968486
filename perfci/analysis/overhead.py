"""The subject against its reference: the overhead, and its budget."""

import math
from collections.abc import Mapping
from typing import Literal

from perfci.metrics import ERROR_RATE, worse_sign
from perfci.stats.changes import Criteria, changes_of
from perfci.stats.samples import Contrast, Sample
from perfci.suite.model import Scenario
from perfci.wire.results import Change, Verdict, worst

OVERHEAD: Contrast = {"head": 1, "head-reference": -1}
OVERHEAD_CHANGE: Contrast = {"head": 1, "head-reference": -1, "base": -1, "base-reference": 1}
REFERENCE_CHANGE: Contrast = {"head-reference": 1, "base-reference": -1}


def with_overhead(
    verdict: Verdict, scenario: Scenario, samples: Mapping[str, Sample], criteria: Criteria
) -> Verdict:
    """Add the overhead at head, and the state of its budget, to a verdict with typical values."""
    if "base" in verdict.typical:
        overhead = changes_of(samples, OVERHEAD, criteria)
    else:
        overhead = {m: change for m, change in verdict.metrics.items() if m != ERROR_RATE}
    changes_pct = _typical_changes_pct(verdict, scenario)
    update: dict[str, object] = {
        "overhead": _centered_on(changes_pct, overhead),
        # Adding zero turns -0.0 into 0.0.
        "overhead_pct": {m: worse_sign(m) * pct + 0.0 for m, pct in changes_pct.items()},
    }
    if scenario.max_overhead_pct is not None:
        against = changes_of(samples, OVERHEAD, criteria, budget_pct=scenario.max_overhead_pct)
        breached = tuple(m for m, change in against.items() if change.outcome == "regressed")
        update |= {"budget": _budget_state(against), "breached": breached}
    if "base" not in verdict.typical:
        update["metrics"] = _centered_on(changes_pct, verdict.metrics)
    return verdict.model_copy(update=update)


def agreeing_reference(
    metric: str, reference: float, subject: float, overhead_pct: float, offset: float
) -> float:
    """Return the reference's value that agrees with a tracked subject's and its overhead."""
    ratio = 1 + worse_sign(metric) * overhead_pct / 100
    if ratio <= 0 or subject + offset <= 0:
        return reference
    derived = (subject + offset) / ratio - offset
    is_usable = 0 <= derived < math.inf and not math.isclose(derived, reference, abs_tol=1e-9)
    return derived if is_usable else reference


def _typical_changes_pct(verdict: Verdict, scenario: Scenario) -> dict[str, float]:
    """Compare head's typical values with its reference's, in each metric's own direction."""
    subject, reference = verdict.typical["head"], verdict.typical["head-reference"]
    changes_pct = {}
    for metric in subject.keys() & reference.keys() - {ERROR_RATE}:
        ours, theirs = (
            side[metric] + scenario.offset_of(metric, reference) for side in (subject, reference)
        )
        if ours == theirs:
            changes_pct[metric] = 0.0
        elif ours >= 0 and theirs > ours / 1000:
            changes_pct[metric] = 100 * (ours / theirs - 1)
    return {metric: changes_pct[metric] for metric in subject if metric in changes_pct}


def _centered_on(
    changes_pct: Mapping[str, float], changes: Mapping[str, Change]
) -> dict[str, Change]:
    """A track run's typical values are medians, and its estimates must agree with them."""

    def centered(change: Change, pct: float) -> Change:
        return Change(
            change_pct=pct,
            low_pct=None if change.low_pct is None else min(change.low_pct, pct),
            high_pct=None if change.high_pct is None else max(change.high_pct, pct),
            outcome=change.outcome,
        )

    return {
        metric: centered(change, changes_pct[metric]) if metric in changes_pct else change
        for metric, change in changes.items()
    }


def _budget_state(against: Mapping[str, Change]) -> Literal["breached", "kept", "undecided"] | None:
    if not against:
        return None
    outcome = worst(change.outcome for change in against.values())
    if outcome == "inconclusive":
        return "undecided"
    return "breached" if outcome == "regressed" else "kept"
