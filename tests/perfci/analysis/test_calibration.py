import numpy as np
import pytest

from perfci.analysis.calibration import calibrate, calibration_plan
from perfci.analysis.verdicts import verdict_of
from perfci.errors import PerfciError
from tests.support.simulated_trials import TPOT, Noise, plan_of, run_trials

NOISE = Noise((5, 5, 1, 1))
SAME = {"base": 1, "head": 1}


def calibrated(rounds):
    plan = calibration_plan(plan_of(), rounds)
    trials = run_trials(plan, SAME, np.random.default_rng(0), NOISE)
    timed = [t.model_copy(update={"spent_s": {"launch": 90, "measure": 90}}) for t in trials]
    return calibrate(plan_of().scenario, timed)


def test_it_finds_each_metrics_noise_and_the_minutes_that_a_round_takes():
    calibration = calibrated(40)
    assert (calibration.rounds, calibration.minutes_per_round) == (40, 6)
    assert calibration.metrics[TPOT].noise_pct == pytest.approx(1, rel=0.25)
    assert calibration.metrics["ttft_p90_ms"].noise_pct == pytest.approx(5, rel=0.25)
    assert [each.minutes for each in calibration.metrics[TPOT].resolves] == [30, 60, 120, 180]


def test_runs_finish_with_the_advised_min_effect():
    advice = {name: metric.min_effect_pct for name, metric in calibrated(20).metrics.items()}
    plan, rng = plan_of(min_effect_pct=advice), np.random.default_rng(1)
    outcomes = [verdict_of(plan, run_trials(plan, SAME, rng, NOISE)).outcome for _ in range(10)]
    assert outcomes.count("unchanged") >= 9


def test_too_few_rounds_are_refused():
    with pytest.raises(PerfciError, match="needs 4 whole rounds, but got 2"):
        calibrated(2)


@pytest.mark.parametrize("metric", ["gpu_util_mean_pct", "error_rate_pct"])
def test_a_watch_list_with_no_noise_to_measure_is_not_blamed_on_the_rounds(metric):
    plan = plan_of(watch=(metric,))
    trials = run_trials(calibration_plan(plan, 12), SAME, np.random.default_rng(0), NOISE)
    with pytest.raises(PerfciError, match=f"no noise to measure in {metric}"):
        calibrate(plan.scenario, trials)
