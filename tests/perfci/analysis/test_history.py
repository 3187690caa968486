import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfci.analysis.history import Movement, SeriesHistory
from perfci.metrics import METRICS

pytestmark = pytest.mark.filterwarnings("error")

TPOT, THROUGHPUT = METRICS["tpot_p50_ms"], METRICS["output_tokens_per_s"]


def measured(levels, rounds=3, noise_pct=1, seed=0):
    noise = np.random.default_rng(seed).normal(1, noise_pct / 100, (len(levels), rounds))
    return (np.array(levels)[:, None] * noise).tolist()


def exact(levels):
    return [[level] for level in levels]


def history_of(points, metric=TPOT, min_effect_pct=2, **options):
    return SeriesHistory(dict(enumerate(points)), metric, min_effect_pct, **options)


def suspected(points, metric=TPOT, arrived=None, **options):
    return [
        (each.good, each.bad, "worse" if each.worsening_pct > 0 else "better")
        for each in history_of(points, metric, **options).movements(arrived)
    ]


def pursued_as_points_arrive(points):
    pursued = []
    for length in range(1, len(points) + 1):
        for each in history_of(points[:length]).movements():
            if each.worsening_pct > 0 and not each.is_covered_by(pursued):
                pursued.append((each.good, each.bad))
    return pursued


@pytest.mark.parametrize("rounds", [1, 3])
@pytest.mark.parametrize("levels", [[20, 24, 20, 24], [20, 24, 29, 35]])
def test_a_young_series_that_is_all_steps_does_not_take_them_for_noise(levels, rounds):
    assert (2, 3, "worse") in suspected(measured(levels, rounds), arrived=3)


@pytest.mark.parametrize("rounds", [1, 3])
@pytest.mark.parametrize("predecessors", [1, 2, 40])
def test_a_step_is_suspected_at_once(predecessors, rounds):
    points = measured([100] * predecessors + [112], rounds)
    assert suspected(points) == [(predecessors - 1, predecessors, "worse")]


def test_direction_follows_the_metric():
    assert suspected(exact([100, 80])) == [(0, 1, "better")]
    assert suspected(exact([100, 80]), THROUGHPUT) == [(0, 1, "worse")]


def test_a_step_well_under_the_least_effect_is_not_suspected():
    assert suspected(exact([100] * 30 + [101] * 30)) == []


def test_rounds_that_scatter_widely_excuse_a_difference():
    assert suspected([[90, 100, 112], [96, 108, 119]]) == []


def test_one_wild_round_is_outvoted():
    assert suspected([*measured([100] * 10), [100, 135, 101]]) == []


@pytest.mark.parametrize("seed", range(5))
def test_a_small_step_is_soon_inside_a_suspected_range(seed):
    pursued = pursued_as_points_arrive(measured([100] * 20 + [102.7] * 5, seed=seed))
    assert any(good < 20 <= bad for good, bad in pursued)


def test_a_step_is_pursued_once_however_many_points_follow():
    assert pursued_as_points_arrive(measured([100] * 10 + [107] * 60)) == [(9, 10)]


def test_steps_at_neighbouring_commits_are_two_suspicions():
    assert pursued_as_points_arrive(measured([100] * 9 + [110] + [120] * 5)) == [(8, 9), (9, 10)]


def test_a_refuted_wild_trial_does_not_hide_a_step_right_after_it():
    pursued = pursued_as_points_arrive(exact([100] * 10 + [130] + [105] * 4))
    assert pursued == [(9, 10), (9, 11)]


def test_a_sharp_step_is_not_absorbed_by_the_creep_before_it():
    levels = [100 + 0.15 * n for n in range(30)] + [115] * 3
    assert (29, 30, "worse") in suspected(exact(levels))


@pytest.mark.parametrize("noise_pct", [0, 0.2, 1])
def test_creep_is_suspected_between_the_ends_of_its_range(noise_pct):
    levels = [100 * 1.007 ** min(max(n - 19, 0), 10) for n in range(40)]
    (creep,) = history_of(measured(levels, noise_pct=noise_pct)).movements()
    assert creep.kind == "creep"
    assert (creep.good, creep.bad) == pytest.approx((19, 29), abs=4)
    assert levels[creep.bad] / levels[creep.good] > 1.06


def test_a_creep_is_pursued_again_once_it_has_grown():
    creep = Movement(9, 21, (10, 20), "creep", before=100, after=107, worsening_pct=7)
    assert creep.is_covered_by([(9, 19)])
    assert not creep.is_covered_by([(9, 14)])


def test_a_lone_trial_among_good_ones_is_suspected_only_as_it_arrives():
    points = exact([100] * 5 + [120] + [100] * 5)
    assert suspected(points, arrived=5) == [(4, 5, "worse"), (5, 6, "better")]
    assert suspected(points) == []


def test_a_slow_commit_whose_rounds_agree_stays_suspected_after_its_revert():
    points = measured([100] * 5 + [120] + [100] * 5)
    assert suspected(points) == [(4, 5, "worse"), (5, 6, "better")]


@pytest.mark.slow
def test_quiet_series_are_seldom_suspected():
    series = [measured([100] * 100, seed=seed) for seed in range(10)]
    assert sum(len(pursued_as_points_arrive(points)) for points in series) <= 6


@pytest.mark.parametrize("metric", [TPOT, THROUGHPUT])
def test_an_overhead_is_sized_against_the_reference_not_against_itself(metric):
    assert suspected(exact([0.1] * 9 + [0.6] * 9), metric, is_overhead=True) == []
    history = history_of(exact([-1] * 9 + [4] * 9), metric, is_overhead=True)
    [step] = history.movements()
    assert history.change_points == [step.bad] == [9]
    assert (step.before, step.after, step.worsening_pct) == pytest.approx((-1, 4, 5), abs=0.1)


def test_requests_that_begin_to_fail_are_suspected():
    assert suspected([[0, 0, 0]] * 5 + [[1, 0.5, 1]], METRICS["error_rate_pct"]) == [
        (4, 5, "worse")
    ]


def test_a_throughput_of_zero_is_suspected():
    assert suspected(exact([50, 50, 0]), THROUGHPUT) == [(1, 2, "worse")]


def test_points_without_a_value_widen_the_range():
    assert suspected([[100], [100, None], [], [math.inf], [120]]) == [(1, 4, "worse")]


@pytest.mark.parametrize("points", [[[5]], [[0]] * 50, [[5, 5]] * 50])
def test_constant_series_say_nothing(points):
    history = history_of(points)
    assert (history.change_points, history.movements()) == ([], [])


@pytest.mark.parametrize("rounds", [1, 3])
def test_noise_is_one_trials_despite_steps_and_wild_trials(rounds):
    points = measured([100] * 30 + [150] * 30, rounds, noise_pct=2)
    points[7][0] *= 1.3
    assert history_of(points).known_noise_pct == pytest.approx(2, rel=0.25)


def test_noise_is_unknown_from_a_few_commits():
    assert history_of(measured([100] * 8)).known_noise_pct is None


@given(st.lists(st.lists(st.none() | st.floats(), max_size=3), max_size=25), st.booleans())
def test_any_values_give_ranges_between_measured_points(points, is_overhead):
    history = history_of([[50], *points], THROUGHPUT, is_overhead=is_overhead)
    points = [[50], *points]
    assert set(history.change_points) <= set(history.levels) == set(history.commits)
    for each in [*history.movements(), *(each for each, _ in history.lasting_worsenings())]:
        assert each.good < each.bad
        for end in (each.good, each.bad):
            assert any(value is not None and math.isfinite(value) for value in points[end])


def test_a_gap_between_steps_is_sized_against_step_and_gap():
    gap = METRICS["step_gap_ms"]
    assert suspected(exact([0, 0.02, 0, 0.1, 0.1, 0.1]), gap, offset=20) == []
    assert suspected(exact([0] * 9 + [1.5] * 9), gap, offset=20) == [(8, 9, "worse")]


def test_a_step_just_over_min_effect_is_followed_up_among_the_first_points():
    gap = {"metric": METRICS["step_gap_ms"], "min_effect_pct": 1.5, "offset": 20}
    baseline = [0.73, 0.74]

    assert history_of([baseline, [1.21]], **gap).wants_another_round(1)
    assert suspected([baseline, [1.21]], **gap) == []
    assert suspected([baseline, [1.21, 0.72]], **gap) == []
    assert suspected([baseline, [1.21, 1.19]], **gap) == [(0, 1, "worse")]


@pytest.mark.parametrize(
    ("baseline", "wanted"),
    [([20], True), ([20, 20.1], False), ([24, 20], True), ([24, 20, 20.1], False)],
)
def test_a_baseline_needs_two_launches_that_agree(baseline, wanted):
    assert history_of([baseline, [24]]).wants_another_round(0) == wanted


def test_a_noisy_testbed_raises_the_least_change_that_is_pursued():
    assert history_of(measured([100] * 60, 1, noise_pct=1)).resolution_pct == 2
    assert 3.5 < history_of(measured([100] * 60, 1, noise_pct=3)).resolution_pct < 6


@pytest.mark.parametrize("order", [1, -1])
def test_noise_that_grows_or_shrinks_twentyfold_is_no_change(order):
    for seed in range(20):
        quiet, loud = measured([100] * 40, 1, 0.2, seed), measured([100] * 30, 1, 4, seed + 99)
        history = history_of((quiet + loud)[::order])
        assert (history.change_points, history.lasting_worsenings()) == ([], [])


def test_a_small_step_is_seen_once_the_noise_has_shrunk():
    points = measured([100] * 60, 1, 4) + measured([100] * 40 + [104], 1, 0.2)
    assert suspected(points)[-1] == (99, 100, "worse")
