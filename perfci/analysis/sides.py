"""A run's rounds as the statistics take them: each arm's value of each metric in each round."""

from collections.abc import Mapping, Sequence
from statistics import fmean, median

from perfci.metrics import ERROR_RATE, metric_named
from perfci.stats.samples import Side
from perfci.wire.results import ArmName, Round, Trial


def sides_of(rounds: Sequence[Round]) -> dict[ArmName, Side]:
    """Head comes first. `rounds` are whole, and there is at least one."""
    arms = sorted(rounds[0], key=lambda arm: arm != "head")
    return {arm: _side_of(rounds, arm) for arm in arms}


def medians(side: Side) -> dict[str, float]:
    return {
        # The median of a rate that is mostly zero would hide every failure.
        metric: (fmean if metric_named(metric).in_points else median)(
            [v for v in values if v is not None]
        )
        for metric, values in side.items()
    }


def _side_of(rounds: Sequence[Round], arm: ArmName) -> Side:
    readings = [_readings(by_arm[arm]) for by_arm in rounds]
    metrics = dict.fromkeys(metric for reading in readings for metric in reading)
    return {metric: [reading.get(metric) for reading in readings] for metric in metrics}


def _readings(trial: Trial) -> Mapping[str, float]:
    requests = trial.completed + trial.failed
    if ERROR_RATE in trial.metrics or not requests:
        return trial.metrics
    return {**trial.metrics, ERROR_RATE: 100 * trial.failed / requests}
