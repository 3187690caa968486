from collections import Counter
from itertools import pairwise

import pytest

from perfci.metrics import INSTRUCTIONS
from perfci.suite.model import MEMORY_PER_REQUEST
from tests.support.simulated_trials import plan_of, trial_of
from workers.runner.round_loop import Order, Tally, balanced_order, hurry_after_a_regression


@pytest.mark.parametrize(("arms", "cycle"), [("ab", 2), ("abc", 6), ("abcd", 4)])
def test_each_arm_takes_each_place_and_follows_each_other_equally_often(arms, cycle):
    rounds = [balanced_order(arms, turn) for turn in range(5, 5 + cycle)]
    places = Counter(pair for order in rounds for pair in enumerate(order))
    neighbours = Counter(pair for order in rounds for pair in pairwise(order))
    count = len(arms)
    assert all(sorted(order) == list(arms) for order in rounds)
    assert list(places.values()) == [cycle // count] * count**2
    assert list(neighbours.values()) == [cycle // count] * (count * (count - 1))


def test_once_one_workload_has_regressed_the_undecided_ones_get_the_fewest_rounds():
    def tally(watch, *rounds):
        made = Tally(Order(plan_of(watch=watch), on_trial=print, may_be_hurried=True))
        for index, (count, memory) in enumerate(rounds):
            for arm, growth in (("base", 1), ("head", count)):
                figures = {INSTRUCTIONS: 1e5 * growth, MEMORY_PER_REQUEST: memory * (arm == "head")}
                made.trials.append(trial_of(index, arm, ("base", "head"), figures))
        return made

    slower = tally((INSTRUCTIONS,), (1.3, 0))
    in_doubt = tally((INSTRUCTIONS,), (0.99, 0), (1.04, 0))
    leaking = tally((INSTRUCTIONS, MEMORY_PER_REQUEST), (0.99, 40), (1.04, 45))
    hurry_after_a_regression([slower, in_doubt, leaking])
    assert not in_doubt.is_settled()

    slower.finish()
    hurry_after_a_regression([slower, in_doubt, leaking])
    assert in_doubt.result.verdict.outcome == "inconclusive"
    assert (leaking.result, leaking.wants_counts(), leaking.wants_timing()) == (None, False, True)
