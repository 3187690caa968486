"""Which kinds of launch a run's next round needs: counted, timed, or both."""

from collections.abc import Collection

from perfci.analysis.verdicts import verdict_of
from perfci.metrics import is_counted, is_timed, metric_named
from perfci.stats.spending import FIRST_LOOK
from perfci.wire.results import Plan, Trial, whole_rounds


def wants_counts(plan: Plan, trials: Collection[Trial]) -> bool:
    """Counts are repeated only in doubt, or where a run has nothing else to measure."""
    watch = plan.scenario.watch
    if not is_counted(watch):
        return False
    if not whole_rounds(trials):
        return True
    return plan.kind == "compare" and (not is_timed(watch) or _is_open(plan, trials, counted=True))


def wants_timing(plan: Plan, trials: Collection[Trial]) -> bool:
    if not is_timed(plan.scenario.watch):
        return False
    if len(whole_rounds(trials)) < FIRST_LOOK or not wants_counts(plan, trials):
        return True
    return _is_open(plan, trials, counted=False)


def _is_open(plan: Plan, trials: Collection[Trial], *, counted: bool) -> bool:
    verdict = verdict_of(plan, trials)
    return any(
        change.outcome == "inconclusive" and metric_named(metric).is_counted == counted
        for changes in (verdict.metrics, verdict.overhead_change)
        for metric, change in changes.items()
    )
