"""The change points of imported history that are for the worse, and large enough to matter."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from dashboard.alerts.scope import Ground
from dashboard.models import Series
from perfci.metrics import METRICS
from perfci.stats.failed_requests import ERROR_RATE
from perfci.wording.phrases import percent_phrase

# As points arrive, and from metric to metric, one step is placed up to this many points apart.
_DRIFT_POINTS = 2
# A step has recovered once no more than this share of it is left.
_LEFT_OF_A_STEP = 0.25


@dataclass(frozen=True)
class Step:
    """Its commits are given by position."""

    good: int
    bad: int
    # An alert that ends here is about this step.
    near: range
    recovered_at: int | None
    # Such as "mean TTFT 12.0% slower (worse)".
    words: str


def worse_steps(ground: Ground) -> list[Step]:
    watched = ground.series.filter(
        role=Series.Role.SUBJECT, metric__in=[*ground.scenario.watch, ERROR_RATE]
    )
    return [
        step
        for series in sorted(watched, key=lambda each: list(METRICS).index(each.metric))
        if series.change_points
        for step in _steps(series, ground.scenario.min_effect_pct_of(series.metric))
    ]


def _steps(series: Series, min_effect_pct: float) -> list[Step]:
    rows = list(series.on_branch().values_list("commit__position", "commit__sha", "value"))
    at = [position or 0 for position, _, _ in rows]
    starts = [0, *(i for i, row in enumerate(rows) if i and row[1] in series.change_points)]
    levels = [median(row[2] for row in rows[a:b]) for a, b in pairwise([*starts, len(rows)]) if b]
    values = [value for _, _, value in rows]
    starts[1:] = [_edge(values, *each) for each in zip(starts[1:], pairwise(levels), strict=True)]
    metric, steps = METRICS[series.metric], []

    def worsening_pct(before: float, after: float) -> float:
        if metric.name == ERROR_RATE:
            return after - before
        return metric.worsening_pct(before, after) or 0

    for number, (before, after) in enumerate(pairwise(levels), 1):
        if (size_pct := worsening_pct(before, after)) < min_effect_pct:
            continue
        well_pct = max(_LEFT_OF_A_STEP * size_pct, min_effect_pct / 2)
        later = zip(starts[number:], levels[number:], strict=True)
        recoveries = (at[start] for start, v in later if worsening_pct(before, v) < well_pct)
        index = starts[number]
        around = at[max(0, index - _DRIFT_POINTS) : index + _DRIFT_POINTS + 1]
        phrase = percent_phrase(metric.name, size_pct if metric.higher_is_worse else -size_pct)
        steps.append(
            Step(
                good=at[index - 1],
                bad=at[index],
                near=range(around[0], around[-1] + 1),
                recovered_at=next(recoveries, None),
                words=f"{metric.label} {phrase}",
            )
        )
    return steps


def _edge(values: list[float], start: int, levels: tuple[float, float]) -> int:
    """A level has a least length, so one that has only just begun is placed too early."""
    before, after = levels
    nearby = range(start, min(start + _DRIFT_POINTS + 1, len(values)))
    return next((i for i in nearby if abs(values[i] - after) < abs(values[i] - before)), start)
