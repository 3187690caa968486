from collections import Counter
from itertools import pairwise

import pytest

from workers.runner.round_loop import balanced_order


@pytest.mark.parametrize(("arms", "cycle"), [("ab", 2), ("abc", 6), ("abcd", 4)])
def test_each_arm_takes_each_place_and_follows_each_other_equally_often(arms, cycle):
    rounds = [balanced_order(arms, turn) for turn in range(5, 5 + cycle)]
    places = Counter(pair for order in rounds for pair in enumerate(order))
    neighbours = Counter(pair for order in rounds for pair in pairwise(order))
    count = len(arms)
    assert all(sorted(order) == list(arms) for order in rounds)
    assert list(places.values()) == [cycle // count] * count**2
    assert list(neighbours.values()) == [cycle // count] * (count * (count - 1))
