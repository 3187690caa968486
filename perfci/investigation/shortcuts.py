"""Find a suspect at no cost in GPU time: in history's points, or on the simulated device.

Either only proposes. A compare run of the scenario itself confirms the suspect, and failing that
the search starts from the ends of the range.
"""

from contextlib import suppress
from itertools import pairwise
from math import sqrt

from perfci.analysis.history import WORTH_A_LOOK
from perfci.investigation.culprits import (
    MIN_SHARE_OF_CHANGE,
    confirm_suspicion,
    explain_if_regressed,
    record_step,
    search_the_rest,
    sides_of,
)
from perfci.investigation.model import Span
from perfci.investigation.replay import Broken, Replay, Stuck
from perfci.investigation.signals import shown
from perfci.metrics import METRICS, worse_sign
from perfci.stats.changes import UNKNOWN
from perfci.wire.results import Verdict


def take_shortcuts(replay: Replay) -> None:
    """Confirm each suspect that costs no GPU time to find, and record what is confirmed."""
    span = replay.span
    if span == (0, 1):
        return
    suspects, notes = _evident_in_history(replay), []
    if not suspects and (stand_in := replay.question.stand_in):
        suspects = _found_on_stand_in(replay.auxiliary(stand_in, replay.commits, replay.pins))
        notes = [f'It was searched for in the simulated scenario "{stand_in.scenario.name}".']
    with suppress(Broken, Stuck):
        confirmed = []
        for suspect in suspects:
            run = confirm_suspicion(replay, suspect)
            if shown(run.verdict, "regressed"):
                record_step(replay, suspect, run, notes)
                confirmed.append((suspect, run.verdict))
        if len(confirmed) == 1:
            suspect, step = confirmed[0]
            search_the_rest(replay, sides_of(suspect, span), _as_history_has_it(replay), step)


def _evident_in_history(replay: Replay) -> list[Span]:
    """Return the commit whose own point shows most of the change, if there is one.

    Clearing a suspect costs a whole comparison, so its step must stand well out of the noise.
    """
    last, scenario = len(replay.commits) - 1, replay.scenario
    wholes = {metric: _worsening_pct(replay, metric, (0, last)) for metric in scenario.watch}
    metric = max(wholes, key=lambda each: wholes[each] / scenario.min_effect_pct_of(each))
    min_effect_pct = scenario.min_effect_pct_of(metric)
    if wholes[metric] < WORTH_A_LOOK * min_effect_pct:
        return []
    steps = {step: _worsening_pct(replay, metric, step) for step in pairwise(range(last + 1))}
    largest = max(steps, key=steps.__getitem__)
    error_pct = sqrt(2) * (replay.noise_pct(metric) or min_effect_pct / 2)
    least_pct = max(MIN_SHARE_OF_CHANGE * wholes[metric], 3 * error_pct)
    return [largest] if steps[largest] >= least_pct else []


def _found_on_stand_in(simulated: Replay) -> list[Span]:
    commits = simulated.commits
    with suppress(Broken, Stuck):
        explain_if_regressed(simulated, simulated.span)
    return [
        (commits.index(str(each.good)), commits.index(each.bad))
        for each in simulated.findings
        if each.culprit or each.first_measurable
    ]


def _as_history_has_it(replay: Replay) -> Verdict:
    """Return the change between the ends of the range, as one round would have measured it."""
    metrics = {}
    for metric in replay.scenario.watch:
        pct = worse_sign(metric) * _worsening_pct(replay, metric, replay.span)
        metrics[metric] = UNKNOWN.model_copy(update={"change_pct": pct})
    return Verdict(outcome="inconclusive", rounds=1, metrics=metrics)


def _worsening_pct(replay: Replay, metric: str, span: Span) -> float:
    """Return the change between two points of history, or zero if one is missing."""
    before, after = (
        replay.question.levels.get(replay.commits[end], {}).get(metric) for end in span
    )
    if before is None or after is None:
        return 0.0
    return METRICS[metric].worsening_pct(before, after, replay.scenario.offset_of(metric)) or 0.0
