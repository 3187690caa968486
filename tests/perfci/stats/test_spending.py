"""The error rates, against values that this code did not compute."""

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from perfci.stats.changes import Criteria, alarm_spending
from perfci.stats.spending import critical_value, nominal_levels


def test_levels_agree_with_the_published_bounds_of_obrien_flemings_spending():
    # Lan and DeMets (1983): five equal looks, one-sided, at 0.025.
    spent = [2 * ndtr(ndtri(0.0125) / np.sqrt(look / 5)) for look in range(1, 6)]
    bounds = -ndtri(nominal_levels(spent))
    assert bounds == pytest.approx([4.877, 3.357, 2.680, 2.290, 2.031], abs=0.01)


def test_the_bounds_leave_room_under_one_percent_for_what_screening_and_pairing_add():
    """Those nearly treble the rate, so plain normal noise may cross in a third of a percent."""
    spending = alarm_spending(Criteria({"m": 2}, max_rounds=30, tests=1))
    looks = np.arange(1, 31)
    bounds = [critical_value(spending, look, 10**6) for look in looks.tolist()]
    sums = np.random.default_rng(0).standard_normal((100_000, 30), "f").cumsum(axis=1)
    assert 0.0025 < (sums / np.sqrt(looks) > bounds).any(axis=1).mean() < 0.0035
