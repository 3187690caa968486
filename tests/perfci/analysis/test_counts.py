from collections import Counter

import numpy as np
import pytest

from perfci.analysis.verdicts import verdict_of, wants_another_round, wants_counts, wants_timing
from perfci.metrics import (
    GAP_INSTRUCTIONS,
    HOST_LIMIT,
    HOST_SHARE,
    INSTRUCTIONS,
    POLLING,
    STEP_INSTRUCTIONS,
    instructions_of,
)
from perfci.wording.headlines import verdict_headline
from perfci.wording.rows import verdict_rows
from perfci.wording.sentences import verdict_sentences
from tests.support.simulated_trials import TPOT, plan_of, trial_of

ARMS = ("base", "head")
LAYER, API_SERVER = instructions_of("layer"), instructions_of("api_server")


def counts(layer=10_000, api_server=500_000, **others):
    return {INSTRUCTIONS: layer + api_server, LAYER: layer, API_SERVER: api_server, **others}


def compared(plan, metrics_of):
    trials = []
    while not trials or wants_another_round(plan, trials):
        trials += [trial_of(len(trials) // 2, arm, ARMS, metrics_of(arm)) for arm in ARMS]
    return verdict_of(plan, trials)


def outcomes(noise, growth, runs=100, **options):
    plan, rng = plan_of(watch=(INSTRUCTIONS,), **options), np.random.default_rng(0)

    def metrics_of(arm):
        layer, api_server = np.exp(rng.normal(0, noise, 2))
        return counts(10_000 * layer * (growth if arm == "head" else 1), 500_000 * api_server)

    verdicts = [compared(plan, metrics_of) for _ in range(runs)]
    return Counter((verdict.outcome, verdict.rounds) for verdict in verdicts)


def test_steady_counts_with_no_change_are_settled_by_one_round():
    tally = outcomes(noise=0.003, growth=1)
    assert {outcome for outcome, _ in tally} == {"unchanged"}
    assert tally["unchanged", 1] >= 90


def test_three_percent_in_a_router_is_caught_in_two_rounds_though_the_total_hardly_moves():
    assert outcomes(noise=0.002, growth=1.03)["regressed", 2] >= 90


def test_with_noise_known_from_history_one_round_catches_it():
    tally = outcomes(noise=0.002, growth=1.03, known_noise_pct={LAYER: 0.2})
    assert tally["regressed", 1] >= 90


def test_unsteady_counts_raise_few_false_alarms_and_none_once_their_noise_is_known():
    def false_alarms(**options):
        tally = outcomes(noise=0.03, growth=1, max_rounds=4, **options)
        return sum(n for (outcome, _), n in tally.items() if outcome == "regressed")

    # Two rounds agree by chance now and then, and pass for steady.
    assert false_alarms() <= 5
    assert false_alarms(known_noise_pct=dict.fromkeys([INSTRUCTIONS, LAYER, API_SERVER], 3)) == 0


def test_a_server_that_polls_is_not_judged_by_one_round():
    """Llumnix's idle loop once made a quarter more of one side's count than of the other's."""
    plan, growths = plan_of(watch=(INSTRUCTIONS,), max_rounds=4), iter([1.27, 0.9, 1.05, 0.85])

    def metrics_of(arm):
        growth = next(growths) if arm == "head" else 1
        return counts(api_server=500_000 * growth, **{POLLING: 40})

    verdict = compared(plan, metrics_of)
    assert (verdict.outcome, verdict.rounds) == ("inconclusive", 4)


@pytest.mark.parametrize(("cap", "ending"), [(1024, ("unchanged", 1)), (100, ("regressed", 3))])
def test_a_cap_on_streams_is_sought_again_only_if_the_sides_differ(cap, ending):
    plan = plan_of(watch=(INSTRUCTIONS, "peak_streams"))
    verdict = compared(plan, lambda arm: counts(peak_streams=cap if arm == "head" else 1024))
    assert (verdict.outcome, verdict.rounds) == ending


def test_a_gap_that_was_zero_is_judged_against_the_step_in_one_round():
    plan = plan_of(watch=(INSTRUCTIONS, GAP_INSTRUCTIONS))
    gaps = {"base": 0, "head": 2_000_000}
    verdict = compared(
        plan, lambda arm: counts(**{GAP_INSTRUCTIONS: gaps[arm], STEP_INSTRUCTIONS: 5_000_000})
    )
    assert (verdict.rounds, verdict.metrics[INSTRUCTIONS].outcome) == (1, "unchanged")
    assert verdict.metrics[GAP_INSTRUCTIONS].change_pct == pytest.approx(40)
    assert verdict_headline(plan, verdict) == (
        "Regressed: counted gap between steps longer by 40.0% of a step"
    )


def test_a_watched_count_that_was_not_made_is_never_green():
    plan = plan_of(watch=(TPOT, INSTRUCTIONS))
    verdict = compared(plan, lambda _: {TPOT: 20})
    assert verdict_headline(plan, verdict) == "Failed: host work per token could not be measured"


def test_settled_counts_are_not_repeated_while_timing_goes_on():
    plan = plan_of(watch=(TPOT, INSTRUCTIONS))
    assert wants_counts(plan, [])
    trials = [trial_of(0, arm, ARMS, counts(**{TPOT: 20})) for arm in ARMS]
    assert (wants_counts(plan, trials), wants_timing(plan, trials)) == (False, True)


def test_a_verdict_says_how_near_the_host_is_to_holding_the_device_back():
    plan = plan_of(watch=(INSTRUCTIONS,))
    sides = {
        "base": counts(**{HOST_SHARE: 50, HOST_LIMIT: 48}),
        "head": counts(api_server=800_000, **{HOST_SHARE: 80, HOST_LIMIT: 30}),
    }
    verdict = compared(plan, sides.get)
    assert verdict_sentences(plan, verdict)[0] == (
        "The busiest process, the API server, needs about 80% of a step (50% at base), and would "
        "hold the device back from about 30 streams (48 at base)."
    )
    labels = [row.label for row in verdict_rows(plan, verdict)]
    assert labels == [
        "host work per token",
        "API server's work per token",
        "layer's work per token",
    ]
