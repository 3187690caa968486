import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from perfci.stats.history.change_points import ChangePoint, find_change_points

pytestmark = pytest.mark.filterwarnings("error")


def noisy(levels):
    return np.array(levels) + np.random.default_rng(0).normal(size=len(levels))


def indices(values):
    return [change.index for change in find_change_points(values)]


def test_a_step_is_found_with_its_levels():
    assert find_change_points([20, 20, 20, 25, 25, 25]) == (ChangePoint(3, 20, 25),)


def test_a_step_of_under_three_deviations_is_found():
    assert indices(noisy([100] * 60 + [102.7] * 60)) == [pytest.approx(60, abs=2)]


def test_each_stair_is_found():
    assert indices(noisy(np.repeat([100, 108, 116, 108, 125], 15))) == [15, 30, 45, 60]


def test_indices_count_the_values_that_are_skipped():
    assert indices([None, 5, 5, math.inf, 5, 5, None, math.nan, 9, 9, -math.inf, 9]) == [8]


@pytest.mark.parametrize("values", [[], [1], [1, 9], [None] * 9, [0] * 50, [7.5] * 50])
def test_empty_short_and_constant_series_hold_no_change(values):
    assert indices(values) == []


@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 0), (-3, 3), (1e308, -1e308)])
def test_levels_may_be_zero_negative_or_huge(before, after):
    assert find_change_points([before] * 9 + [after] * 9) == (ChangePoint(9, before, after),)


@pytest.mark.parametrize("factor", [1e-200, 1e-3, -1, 1e200])
def test_the_unit_of_measure_does_not_matter(factor):
    assert indices(factor * noisy([100] * 40 + [108] * 40)) == [40]


@pytest.mark.parametrize("outlying", [[140], [1e300], [0], [140, 135, 150]])
def test_outlying_values_are_no_change(outlying):
    assert indices(noisy([100] * 60 + outlying + [100] * 60)) == []


def test_a_slowdown_that_lasted_and_was_reverted_is_two_changes():
    assert indices(noisy([100] * 40 + [110] * 12 + [100] * 40)) == [40, 52]


def test_a_steady_drift_is_not_cut_into_steps():
    assert indices(noisy(np.arange(100, 700, 2))) == []


def test_a_clean_but_negligible_step_is_no_change():
    assert indices([100] * 500 + [100.1] * 500) == []


def test_steps_stay_visible_in_a_series_that_grows_a_hundredfold():
    levels = np.repeat(1.08 ** np.arange(60), 200)
    assert indices(levels * noisy([200] * len(levels))) == list(range(200, 12000, 200))


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, size: random.normal(size=size),
        lambda random, size: random.standard_t(3, size),
        lambda random, size: lfilter([0.75**0.5], [1, -0.5], random.normal(size=size)),
        lambda random, size: random.normal(size=size) + 6 * (random.random(size) < 0.3),
    ],
    ids=["normal", "heavy", "lingering", "bimodal"],
)
def test_quiet_series_raise_at_most_one_alarm_in_ten_thousand_points(draw):
    series = 100 + draw(np.random.default_rng(5), (100, 500))
    assert sum(len(indices(values)) for values in series) <= 5


@given(st.lists(st.tuples(st.none() | st.floats(), st.integers(1, 12)), max_size=12))
def test_any_values_give_ordered_changes_at_measured_points(runs):
    values = [value for value, length in runs for _ in range(length)]
    changes = find_change_points(values)
    assert [c.index for c in changes] == sorted({c.index for c in changes} - {0})
    assert all(math.isfinite(x) for c in changes for x in (values[c.index], c.before, c.after))


def test_every_labelled_change_of_the_real_ci_series_is_found(shared):
    rows = map(json.loads, (shared / "data/series/labelled.jsonl").read_text().splitlines())
    labels = [(r, label) for r in rows if r["source"] == "ci" for label in r["changes"][0]]
    assert labels
    for row, label in labels:
        assert pytest.approx(label, abs=5) in indices(row["values"])
