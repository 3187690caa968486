"""Where imported history got worse by enough to matter: in a step, or by creeping."""

from dataclasses import dataclass

from dashboard.alerts.scope import Scope
from dashboard.models import Series
from perfci.analysis.history import Movement, SeriesHistory
from perfci.metrics import METRICS
from perfci.wording import difference_phrase, figure_text

# One step's estimated place varies by up to this many points, over time and between metrics.
_DRIFT_POINTS = 2


@dataclass(frozen=True)
class Worsening:
    """A step or a creep. Its commits are given by their positions on the branch."""

    good: int
    bad: int
    # An alert that ends here is about this worsening.
    near: range
    recovered_at: int | None
    # Such as "mean TTFT 12.0% slower".
    words: str
    # Such as "mean TTFT went from 22.40 ms to 20.10 ms". Empty until it has recovered.
    recovery_words: str
    is_creep: bool


def worsenings_of(scope: Scope) -> list[Worsening]:
    histories = scope.histories(Series.Role.SUBJECT).values()
    found = [
        _worsening(history, movement, recovered_at)
        for history in sorted(histories, key=lambda each: list(METRICS).index(each.metric.name))
        for movement, recovered_at in history.lasting_worsenings()
    ]
    # What is a creep in one metric may look like steps in another.
    creeps = [each for each in found if each.is_creep]
    return creeps + [
        step for step in found if not any(each.good < step.bad <= each.bad for each in creeps)
    ]


def _worsening(history: SeriesHistory, movement: Movement, recovered_at: int | None) -> Worsening:
    metric, is_creep = history.metric, movement.kind == "creep"
    index = history.commits.index(movement.bad)
    near = history.commits[max(0, index - _DRIFT_POINTS) : index + _DRIFT_POINTS + 1]
    change = difference_phrase(metric.name, movement.before, movement.after, history.offset)
    recovery_words = ""
    if recovered_at is not None:
        levels = (movement.after, history.levels[recovered_at])
        worst, best = (figure_text(metric.name, level) for level in levels)
        recovery_words = f"{metric.label} went from {worst} to {best}"
    return Worsening(
        good=movement.good,
        bad=movement.bad,
        near=range(near[0], near[-1] + 1),
        recovered_at=recovered_at,
        words=f"{metric.label} {'gradually ' if is_creep else ''}{change}",
        recovery_words=recovery_words,
        is_creep=is_creep,
    )
