"""Put one figure or one change into words. A direction is always a word, never a sign."""

import math
from collections.abc import Mapping, Sequence

from perfci.analysis.verdicts import worsening_range
from perfci.metrics import MAX_STREAMS, PEAK_STREAMS, metric_named, worse_sign
from perfci.wire.results import ArmName, Change, Plan, SlowLaunches

# How a change reads, for the worse and for the better.
Words = tuple[str, str]
OVERHEAD_WORDS: Words = ("further behind", "less far behind")
NO_CHANGE = "the same"

# With four digits, a percentage worked out from two figures matches the one shown beside them.
_SIGNIFICANT_DIGITS = 4
_MOST_DECIMALS = 6


def metric_label(metric: str) -> str:
    return metric_named(metric).label


def arm_label(plan: Plan, arm: ArmName) -> str:
    side, _, reference = arm.partition("-")
    target = plan.scenario.reference if reference else plan.scenario.subject
    return f"{target} ({side})" if plan.base is not None else str(target)


def side_labels(plan: Plan) -> tuple[str, str]:
    """Label the baseline and head. If only their pins differ, the pins are the labels."""
    if plan.base is None:
        return arm_label(plan, "head-reference"), arm_label(plan, "head")
    if plan.base == plan.head and plan.base_pins != plan.head_pins:
        base = _differing_pins(plan.base_pins, plan.head_pins)
        return base or "base", _differing_pins(plan.head_pins, plan.base_pins) or "head"
    return "base", "head"


def _differing_pins(pins: Mapping[str, str], others: Mapping[str, str]) -> str:
    return ", ".join(f"{name}=={pin}" for name, pin in pins.items() if others.get(name) != pin)


def reference_label(plan: Plan) -> str:
    return plan.scenario.reference or "the reference"


def figure_text(metric: str, value: float | None) -> str:
    """Format a value with its unit, as in "21.34 ms"."""
    if value is None:
        return "not measured"
    if metric == PEAK_STREAMS and value == MAX_STREAMS:
        return "no cap found"
    known = metric_named(metric)
    unit = known.unit
    if unit in ("streams", "instructions"):
        return f"{value:,.0f} {unit}"
    if known.is_gap:
        return f"{round(value, 2):g} {unit}"
    if known.floor:
        return f"{value:,.1f} {unit}"
    if unit == "%":
        return f"{value:.2f}%"
    if value == 0 or (unit == "requests" and value < 100):
        return f"{value:.2f} {unit}"
    decimals = _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(abs(value)))
    return f"{value:,.{min(max(decimals, 0), _MOST_DECIMALS)}f} {unit}"


def difference_phrase(metric: str, before: float, after: float, offset: float = 0) -> str:
    """Word two values' difference, as in "6.7% slower". `offset` is Scenario.offset_of(metric)."""
    change_pct = metric_named(metric).change_pct(before, after, offset)
    if change_pct is None:
        return f"{_direction(metric, after - before)}, from zero"
    return percent_phrase(metric, change_pct, values=(before, after))


def percent_phrase(
    metric: str, change_pct: float, *, values: tuple[float, float] | None = None
) -> str:
    """Word a change in the metric's own direction, as in "6.7% slower".

    The gap between steps is worded in time, for which it needs its `values` before and after.
    """
    if _is_no_change(metric, change_pct):
        return NO_CHANGE
    if metric_named(metric).is_gap:
        return _gap_phrase(metric, change_pct, values)
    if values and metric_named(metric).floor:
        # Its percentage is of the floor plus the value, and would contradict the two values.
        return f"{figure_text(metric, abs(values[1] - values[0]))} {_direction(metric, change_pct)}"
    return f"{amount(metric, change_pct)} {_direction(metric, change_pct)}"


def overhead_phrase(
    metric: str,
    overhead_pct: float,
    reference: str = "the reference",
    *,
    values: tuple[float, float] | None = None,
) -> str:
    """Word an overhead that is positive when worse, as in "6.7% slower than vllm".

    `values` are the reference's and the subject's.
    """
    if _is_no_change(metric, overhead_pct):
        return f"level with {reference}"
    if metric_named(metric).is_gap:
        return _gap_phrase(metric, overhead_pct, values, f" than in {reference}")
    return f"{percent_phrase(metric, worse_sign(metric) * overhead_pct)} than {reference}"


def overhead_change_phrase(metric: str, change_pct: float) -> str:
    """Word an entry of `Verdict.overhead_change`, as in "10.0% further behind"."""
    if _is_no_change(metric, change_pct):
        return NO_CHANGE
    return f"{amount(metric, change_pct)} {_direction(metric, change_pct, OVERHEAD_WORDS)}"


def slow_launches_phrase(metric: str, slow: SlowLaunches) -> str:
    """Return a phrase such as "30.0% slower in 8 of 24 launches"."""
    launches = f"in {slow.count} of {slow.of_rounds} launches"
    if metric_named(metric).is_gap:
        return _gap_phrase(metric, slow.change_pct, None, f" {launches}")
    return f"{percent_phrase(metric, slow.change_pct)} {launches}"


def interval_phrase(metric: str, change: Change, words: Words | None = None) -> str:
    """Word an interval as "5.1% to 8.3%", or across zero as "0.4% faster to 1.2% slower"."""
    least, most = worsening_range(metric, change)
    if math.isinf(least) or math.isinf(most):
        return "unbounded"
    if least >= 0 or most <= 0:
        near, far = sorted((least, most), key=abs)
        return f"{amount(metric, near)} to {amount(metric, far)}"
    worse, better = words or words_of(metric)
    return f"{amount(metric, least)} {better} to {amount(metric, most)} {worse}"


def amount(metric: str, size_pct: float) -> str:
    size = abs(size_pct)
    digits = f"{size:,.0f}" if size >= 100 else f"{size:.1f}"
    if metric_named(metric).in_points:
        return f"{size:.2g} points" if 0 < size < 0.1 else f"{digits} points"
    return f"{digits}%"


def words_of(metric: str) -> Words:
    known = metric_named(metric)
    return known.worse_word, known.better_word


def listed(parts: Sequence[str]) -> str:
    if len(parts) < 2:
        return "".join(parts)
    return f"{', '.join(parts[:-1])} and {parts[-1]}"


def sentence(text: str) -> str:
    return f"{capitalized(text)}."


def capitalized(text: str) -> str:
    is_percentile = text[1:2].isdigit()
    return text if is_percentile else text[:1].upper() + text[1:]


def _direction(metric: str, change_pct: float, words: Words | None = None) -> str:
    worse, better = words or words_of(metric)
    return worse if worse_sign(metric) * change_pct > 0 else better


def _is_no_change(metric: str, change_pct: float) -> bool:
    return change_pct == 0 if metric_named(metric).in_points else abs(change_pct) < 0.05


def gap_length_phrase(metric: str, change_pct: float, values: tuple[float, float] | None) -> str:
    """Word a gap's change with one figure, such as "1.09 ms longer"."""
    direction = _direction(metric, change_pct)
    if metric_named(metric).is_counted or not values:
        return f"{direction} by {amount(metric, change_pct)} of a step"
    size_ms = abs(round(values[1], 2) - round(values[0], 2))
    return f"{figure_text(metric, size_ms) if size_ms else 'under 0.01 ms'} {direction}"


def _gap_phrase(
    metric: str, change_pct: float, values: tuple[float, float] | None, qualifier: str = ""
) -> str:
    """Word a gap's change as its effect on a step, since its percentage is of the whole step."""
    if metric_named(metric).is_counted:
        return gap_length_phrase(metric, change_pct, values) + qualifier
    length = _direction(metric, change_pct)
    if values:
        length = gap_length_phrase(metric, change_pct, values)
    effect = "slows" if change_pct > 0 else "speeds up"
    return f"{length}{qualifier}, which {effect} each step by {amount(metric, change_pct)}"
