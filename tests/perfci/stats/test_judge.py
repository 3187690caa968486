import math
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfci.errors import BadInput
from perfci.stats import judge
from perfci.stats.changes import expected_rounds
from perfci.suite.model import DEFAULT_WATCH
from tests.support.simulated_trials import THROUGHPUT, TPOT, Noise, judged_to_the_end

ERRORS = "error_rate_pct"
STEADY = [100.0, 100.3, 99.8, 100.1, 99.9, 100.2, 99.7, 100.0]


def scaled(factor):
    return [value * factor for value in reversed(STEADY)]


def ends(runs, noise, **options):
    rng = np.random.default_rng(1)
    return [judged_to_the_end(rng, noise, **options) for _ in range(runs)]


def share(judgements, outcome):
    return fmean(judgement.outcome == outcome for judgement in judgements)


@pytest.mark.parametrize(
    ("metric", "factor", "outcome"),
    [
        (TPOT, 1.07, "regressed"),
        (TPOT, 0.93, "improved"),
        (THROUGHPUT, 1.07, "improved"),
        (THROUGHPUT, 0.93, "regressed"),
        ("a name that perfci lacks", 1.07, "regressed"),
        (TPOT, 1.0, "unchanged"),
    ],
)
def test_each_metric_is_judged_in_its_own_direction(metric, factor, outcome):
    judgement = judge({metric: STEADY}, {metric: scaled(factor)})
    change = judgement.metrics[metric]
    assert judgement.outcome == change.outcome == outcome
    assert change.change_pct == pytest.approx((factor - 1) * 100, abs=1e-9)
    assert change.low_pct < change.change_pct < change.high_pct


def test_a_sure_change_below_the_min_effect_is_unchanged():
    judgement = judge({TPOT: STEADY}, {TPOT: [value * 1.012 for value in STEADY]})
    assert judgement.metrics[TPOT].low_pct > 0
    assert judgement.outcome == "unchanged"


def test_the_min_effect_can_be_set_for_each_metric():
    base, head = dict.fromkeys("ab", STEADY), dict.fromkeys("ab", scaled(1.05))
    metrics = judge(base, head, {"default": 10, "b": 2}).metrics
    assert (metrics["a"].outcome, metrics["b"].outcome) == ("unchanged", "regressed")


def test_an_open_question_continues_until_max_rounds_and_is_then_inconclusive():
    base, head = {TPOT: [100] * 5}, {TPOT: [90, 110, 95, 108, 99]}
    assert judge(base, head, max_rounds=6).outcome == "continue"
    assert judge(base, head, max_rounds=5).outcome == "inconclusive"


def test_one_outlier_neither_hides_a_change_nor_makes_one():
    assert judge({TPOT: [135, *STEADY[1:]]}, {TPOT: scaled(1.03)}).outcome == "regressed"
    # One slow launch in eight could be one in three, so it is followed up.
    assert judge({TPOT: STEADY}, {TPOT: [135, *scaled(1)[1:]]}).outcome == "continue"
    assert judge({TPOT: STEADY * 2}, {TPOT: [135, *scaled(1)[1:], *STEADY]}).outcome == "unchanged"


def test_drift_that_both_sides_share_cancels():
    drift = [1, 1.3, 0.8, 1.5, 1.1, 0.7, 1.2, 0.9]
    base, head = ({TPOT: np.multiply(side, drift)} for side in (STEADY, scaled(1.03)))
    assert judge(base, head).outcome == "regressed"


@pytest.mark.parametrize("kind", ["normal", "heavy", "outliers"])
@pytest.mark.slow
def test_false_alarms_are_rare_though_it_looks_after_every_round(kind):
    assert share(ends(300, Noise(5, kind), max_rounds=12), "regressed") <= 0.02


@pytest.mark.slow
def test_history_that_understates_the_noise_raises_few_false_alarms():
    known = dict.fromkeys(DEFAULT_WATCH, 2.5)
    assert share(ends(300, Noise(5), max_rounds=12, known_noise_pct=known), "regressed") <= 0.02


def test_history_that_overstates_the_noise_does_not_block_a_verdict():
    known = dict.fromkeys(DEFAULT_WATCH, 8)
    assert share(ends(40, Noise(1), known_noise_pct=known), "unchanged") >= 0.9


@pytest.mark.slow
def test_a_commit_that_slows_half_of_its_launches_is_not_taken_for_wild_noise():
    assert share(ends(100, Noise(1), slower_pct=20, slower_share=0.5), "unchanged") <= 0.08


def test_a_small_slowdown_is_caught_and_sooner_with_known_noise():
    blind = ends(100, Noise(1), slower_pct=2.7)
    knowing = ends(100, Noise(1), slower_pct=2.7, known_noise_pct=dict.fromkeys(DEFAULT_WATCH, 1))
    assert min(share(blind, "regressed"), share(knowing, "regressed")) >= 0.98
    assert fmean(end.rounds for end in knowing) < 0.85 * fmean(end.rounds for end in blind) < 9


def test_final_intervals_hold_the_true_change():
    changes = [end.metrics[DEFAULT_WATCH[0]] for end in ends(200, Noise(1), slower_pct=4)]
    assert fmean(change.low_pct <= 4 <= change.high_pct for change in changes) >= 0.93


@pytest.mark.parametrize("noise_pct", [0.5, 1, 1.3])
def test_expected_rounds_foretell_a_run_with_no_change(noise_pct):
    taken = fmean(end.rounds for end in ends(60, Noise(noise_pct)))
    assert expected_rounds(noise_pct, 2) == pytest.approx(taken, rel=0.2)


@pytest.mark.parametrize(
    ("base", "head", "outcome"),
    [
        ([], [], "continue"),
        ([5], [50], "continue"),
        ([5] * 3, [5] * 3, "unchanged"),
        ([5] * 3, [6] * 3, "regressed"),
        ([0] * 4, [0] * 4, "unchanged"),
        ([0] * 4, [3] * 4, "regressed"),
        ([5] * 4, [math.inf] * 4, "regressed"),
        ([5] * 6, [5, 5, 0, 5, 5, 5], "unchanged"),
        ([5, None, 5, 5, 5], [5, 5, math.nan, 5, 5], "unchanged"),
        ([5] * 4, [5, 5, 5, 5, 500, 500], "unchanged"),
        ([5] * 3, [None] * 3, "inconclusive"),
        ([None] * 3, [None] * 3, "failed"),
    ],
)
def test_odd_series_get_a_sensible_answer(base, head, outcome):
    assert judge({TPOT: base}, {TPOT: head}).outcome == outcome


def test_a_metric_that_nobody_measured_is_named_and_blocks_nothing():
    side = {TPOT: STEADY, "gpu_util_mean_pct": [None] * 8}
    judgement = judge(side, side)
    assert (judgement.outcome, judgement.unmeasured) == ("unchanged", ("gpu_util_mean_pct",))


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (({}, {}), "no metric"),
        (({TPOT: ["fast"]}, {TPOT: [1]}), "base"),
        (({TPOT: [1]}, {TPOT: 1}), "head"),
        (([1], [1]), "base"),
        (({TPOT: [1]}, {TPOT: [1]}, 0), "min_effect_pct"),
        (({TPOT: [1]}, {TPOT: [1]}, None), "min_effect_pct"),
        (({TPOT: [1]}, {TPOT: [1]}, 2, 0), "max_rounds"),
    ],
)
def test_bad_arguments_are_named(arguments, named):
    with pytest.raises(BadInput, match=named):
        judge(*arguments)


sides = st.dictionaries(
    st.sampled_from([TPOT, THROUGHPUT, ERRORS]),
    st.lists(st.none() | st.floats() | st.floats(99, 101), max_size=8),
    min_size=1,
)


@given(sides, sides, st.integers(1, 8), st.none() | st.floats())
def test_any_numbers_give_ordered_intervals_and_an_end(base, head, max_rounds, noise_pct):
    judgement = judge(base, head, 2, max_rounds, {TPOT: noise_pct})
    assert judgement.outcome != "continue" or judgement.rounds < max_rounds
    for change in judgement.metrics.values():
        known = [v for v in (change.low_pct, change.change_pct, change.high_pct) if v is not None]
        assert known == sorted(known)


@pytest.mark.parametrize(
    ("base", "head", "outcome"),
    [
        ([0] * 8, [0] * 8, "unchanged"),
        ([0] * 8, [0, 0, 1, 0, 0, 0, 0, 0], "unchanged"),
        ([0] * 8, [0.1] * 8, "regressed"),
        ([0] * 3, [0.1] * 3, "continue"),
        ([0] * 3, [50] * 3, "regressed"),
        ([0] * 3, [0, 0, 60], "continue"),
        ([0, 0, 60], [0] * 3, "continue"),
        ([0] * 12, [60] + [0] * 11, "continue"),
        ([40, 0, 0, 0], [0, 0, 0, 40], "continue"),
        ([5, 6, 4, 5, 6, 4], [25, 22, 27, 24, 26, 23], "regressed"),
        ([0] * 24, [0, 3] * 12, "regressed"),
        ([1, 0, 2, 0, 1, 0, 0, 1], [0, 1, 1, 2, 0, 0, 1, 0], "unchanged"),
        ([10] * 8, [0] * 8, "improved"),
    ],
)
def test_failed_requests_are_judged_by_rounds(base, head, outcome):
    steady = {TPOT: [20] * len(base)}
    assert judge(steady | {ERRORS: base}, steady | {ERRORS: head}).outcome == outcome


def test_a_gain_seen_only_while_shedding_requests_is_no_improvement():
    base, head = {TPOT: [20] * 3, ERRORS: [0] * 3}, {TPOT: [15] * 3, ERRORS: [2] * 3}
    assert judge(base, head).metrics[TPOT].outcome == "inconclusive"


def test_one_stray_failure_does_not_cancel_a_real_gain():
    base, head = {TPOT: STEADY, ERRORS: [0] * 8}, {TPOT: scaled(0.8), ERRORS: [1] + [0] * 7}
    assert judge(base, head).outcome == "improved"
