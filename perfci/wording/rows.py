"""A verdict's figures: one row for each metric, with its two values and their change."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from perfci.analysis.verdicts import worsening_range
from perfci.charts.intervals import Interval
from perfci.metrics import GPU_UTILIZATION, metric_named, with_parts, worse_sign
from perfci.wire.results import ArmName, Change, Outcome, Plan, Verdict
from perfci.wording.phrases import (
    NO_CHANGE,
    OVERHEAD_WORDS,
    difference_phrase,
    figure_text,
    interval_phrase,
    metric_label,
    overhead_change_phrase,
    percent_phrase,
    reference_label,
    slow_launches_phrase,
    words_of,
)

NOT_WATCHED = "not watched"
_COLOURS = {"regressed": "#b62635", "improved": "#166e44", "inconclusive": "#80520a"}


@dataclass(frozen=True)
class ChangeRow:
    label: str
    # Base's value, or with no base the reference's. Empty where only the subject ran.
    before: str
    after: str
    # Such as "6.7% slower".
    change: str = ""
    # Such as "5.1% to 8.3%".
    interval: str = ""
    # An Outcome or NOT_WATCHED. Empty in a track run, whose overhead is no regression.
    outcome: str = ""
    # What the interval plot draws.
    worsening: Interval | None = None

    @property
    def is_decided_change(self) -> bool:
        return self.outcome in ("regressed", "improved")

    @property
    def qualified_change(self) -> str:
        """Return the change with its outcome, unless it is a plain regression or improvement."""
        if self.is_decided_change or not self.outcome:
            return self.change
        if self.outcome == "unchanged":
            note = "" if self.change == NO_CHANGE else " (too small to matter)"
            return self.change + note
        return f"{self.change} ({self.outcome})"

    @property
    def colour(self) -> str:
        """Mail needs an inline colour, since it has no style sheet."""
        return _COLOURS.get(self.outcome, "#596475")

    @property
    def line(self) -> str:
        """Return a line like "mean TTFT: 20.00 ms → 21.34 ms, 6.7% slower; interval ..."."""
        if not self.before:
            return f"{self.label}: {self.after}"
        interval = f"; interval {self.interval}" if self.interval else ""
        return f"{self.label}: {self.before} → {self.after}, {self.qualified_change}{interval}"


def _baseline_arm(plan: Plan) -> ArmName:
    return "base" if plan.base is not None else "head-reference"


def verdict_rows(plan: Plan, verdict: Verdict) -> list[ChangeRow]:
    head = verdict.typical.get("head", {})
    if _baseline_arm(plan) not in verdict.typical and not verdict.metrics:
        measured = [m for m in with_parts([*plan.scenario.watch, GPU_UTILIZATION]) if m in head]
        return [
            ChangeRow(metric_label(m), "", figure_text(m, head[m]))
            for m in _without_sole_part(measured)
        ]
    rows = [
        _judged_row(plan, verdict, metric)
        for metric in _without_sole_part(verdict.metrics)
        if not metric_named(metric).in_points
        or any(each.get(metric) for each in verdict.typical.values())
    ]
    values = values_of(plan, verdict, GPU_UTILIZATION)
    if values and GPU_UTILIZATION not in verdict.metrics:
        rows.append(_unwatched_row(plan, GPU_UTILIZATION, values))
    return rows + [
        _overhead_row(plan, verdict, m) for m in _without_sole_part(verdict.overhead_change)
    ]


def _without_sole_part(metrics: Collection[str]) -> list[str]:
    """Leave out the per-process figure of a one-process server, since it repeats the total."""
    parts = [metric for metric in metrics if metric_named(metric).part_of in metrics]
    return [metric for metric in metrics if parts != [metric]]


def values_of(plan: Plan, verdict: Verdict, metric: str) -> tuple[float, float] | None:
    """Return the baseline's value and head's, if both measured the metric."""
    return values_between(verdict, _baseline_arm(plan), "head", metric)


def values_between(
    verdict: Verdict, first: ArmName, second: ArmName, metric: str
) -> tuple[float, float] | None:
    before, after = _typical(verdict, first, metric), _typical(verdict, second, metric)
    return None if before is None or after is None else (before, after)


def has_outcome(changes: Mapping[str, Change], metric: str, outcome: Outcome) -> bool:
    return metric in changes and changes[metric].outcome == outcome


def change_phrase(plan: Plan, verdict: Verdict, metric: str) -> str:
    """Word the change in a metric that the verdict judged, as in "6.7% slower"."""
    change = verdict.metrics[metric]
    if change.change_pct is None:
        return _unmeasurable(change, words_of(metric))
    return percent_phrase(metric, change.change_pct, values=values_of(plan, verdict, metric))


def _judged_row(plan: Plan, verdict: Verdict, metric: str) -> ChangeRow:
    change, phrase = verdict.metrics[metric], change_phrase(plan, verdict, metric)
    if slow := verdict.slow_launches.get(metric):
        phrase = f"on average {phrase}; {slow_launches_phrase(metric, slow)}"
    return ChangeRow(
        label=metric_label(metric),
        before=figure_text(metric, _typical(verdict, _baseline_arm(plan), metric)),
        after=figure_text(metric, _typical(verdict, "head", metric)),
        change=phrase,
        interval=interval_phrase(metric, change),
        outcome="" if plan.kind == "track" else change.outcome,
        worsening=_worsening(plan, metric, change),
    )


def _unwatched_row(plan: Plan, metric: str, values: tuple[float, float]) -> ChangeRow:
    before, after = (figure_text(metric, value) for value in values)
    outcome = "" if plan.kind == "track" else NOT_WATCHED
    change = difference_phrase(metric, *values)
    return ChangeRow(metric_label(metric), before, after, change, outcome=outcome)


def _overhead_row(plan: Plan, verdict: Verdict, metric: str) -> ChangeRow:
    """Show each side as subject divided by reference, since the change compares those ratios."""
    change = verdict.overhead_change[metric]
    offset = plan.scenario.offset_of(metric, verdict.typical.get("base"))

    def ratio_text(subject_arm: ArmName, reference_arm: ArmName) -> str:
        subject, reference = (_typical(verdict, a, metric) for a in (subject_arm, reference_arm))
        if subject is None or reference is None or reference + offset == 0:
            return "not measured"
        return f"{(subject + offset) / (reference + offset):.3f}\N{MULTIPLICATION SIGN}"

    quantity = "step plus gap" if metric_named(metric).is_gap else metric_label(metric)
    if change.change_pct is None:
        phrase = _unmeasurable(change, OVERHEAD_WORDS)
    else:
        phrase = overhead_change_phrase(metric, change.change_pct)
    return ChangeRow(
        label=f"{quantity} relative to {reference_label(plan)}",
        before=ratio_text("base", "base-reference"),
        after=ratio_text("head", "head-reference"),
        change=phrase,
        interval=interval_phrase(metric, change, OVERHEAD_WORDS),
        outcome=change.outcome,
        worsening=_worsening(plan, metric, change),
    )


def _unmeasurable(change: Change, words: tuple[str, str]) -> str:
    worse, better = words
    phrases = {"regressed": f"immeasurably {worse}", "improved": f"immeasurably {better}"}
    return phrases.get(change.outcome, "not comparable")


def _worsening(plan: Plan, metric: str, change: Change) -> Interval | None:
    if change.change_pct is None:
        return None
    least, most = worsening_range(metric, change)
    # Any rise in failed requests matters.
    min_effect_pct = (
        0 if metric_named(metric).in_points else plan.scenario.min_effect_pct_of(metric)
    )
    return Interval(least, worse_sign(metric) * change.change_pct, most, min_effect_pct)


def _typical(verdict: Verdict, arm: ArmName, metric: str) -> float | None:
    return verdict.typical.get(arm, {}).get(metric)
