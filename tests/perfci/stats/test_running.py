import numpy as np
import pytest
from scipy import ndimage

from perfci.stats.running import running_max, running_median


@pytest.mark.parametrize("length", [6, 15, 200])
@pytest.mark.parametrize("width", [3, 9, 15])
def test_they_agree_with_scipy(length, width):
    values = np.random.default_rng(length).normal(size=length)

    assert (running_max(values, width) == ndimage.maximum_filter1d(values, width)).all()
    for ours, theirs in [("reflect", "mirror"), ("symmetric", "reflect")]:
        expected = ndimage.median_filter(values, width, mode=theirs)
        assert (running_median(values, width, ours) == expected).all()
