import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from perfci.charts.trend import extremes


def test_a_short_series_is_kept_whole():
    assert extremes([0, 5, 9], [3, 1, 2], buckets=2).tolist() == [0, 1, 2]


@given(st.integers(0, 9_999), st.sampled_from([-5, 5]), st.integers(1, 100))
def test_a_spike_of_one_point_is_always_kept(at, size, buckets):
    values = np.random.default_rng(at).uniform(0, 1, 10_000)
    values[at] += size

    kept = extremes(np.arange(10_000), values, buckets)

    assert at in kept
    assert len(kept) <= 2 * buckets + 2


@given(st.integers(1, 9_999))
def test_a_step_shows_within_two_buckets_of_where_it_is(at):
    values = np.random.default_rng(at).uniform(0, 1, 10_000) + 5 * (np.arange(10_000) >= at)

    kept = extremes(np.arange(10_000), values, buckets=50)

    assert at - 400 < kept[kept < at].max() < at <= kept[kept >= at].min() < at + 400
