import numpy as np
import pytest

from perfci.analysis.verdicts import (
    fails_pull_request,
    seems_over_budget,
    verdict_of,
    wants_another_round,
)
from perfci.report.summary import summary_of
from perfci.wire.results import RunResult
from perfci.wording.headlines import verdict_headline
from perfci.wording.rows import verdict_rows
from perfci.wording.sentences import verdict_sentences
from tests.support.simulated_trials import THROUGHPUT, TPOT, Noise, plan_of, run_trials, trial_of

TTFT = "ttft_mean_ms"
EXACT = Noise(0)


def run(plan, slowdowns, noise=EXACT, **options):
    trials = run_trials(plan, slowdowns, np.random.default_rng(3), noise, **options)
    verdict = verdict_of(plan, trials)
    return verdict, verdict_headline(plan, verdict), verdict_sentences(plan, verdict)


def test_a_slower_head_is_a_regression_in_plain_words():
    verdict, headline, _ = run(plan_of(), {"base": 1, "head": {TTFT: 1.067}})
    assert fails_pull_request(verdict)
    assert headline == "Regressed: mean TTFT 6.7% slower"
    assert verdict_rows(plan_of(), verdict)[0].change == "6.7% slower"
    assert verdict.typical["head"][TTFT] == pytest.approx(21.34)


def test_a_round_that_lacks_an_arm_is_left_out():
    trials = run_trials(plan_of(), {"base": 1, "head": 1}, np.random.default_rng(0), EXACT)
    half = trial_of(99, "head", ("base", "head"), {TPOT: 1e6})
    assert verdict_of(plan_of(), [*trials, half]) == verdict_of(plan_of(), trials)
    assert verdict_of(plan_of(), [half]).outcome == "inconclusive"
    assert wants_another_round(plan_of(), [half])


def test_a_gain_is_told_beside_a_loss():
    _, headline, _ = run(plan_of(), {"base": 1, "head": {TTFT: 1.3, TPOT: 0.95}})
    assert headline == ("Regressed: mean TTFT 30.0% slower, though median TPOT improved")


def test_an_inconclusive_run_says_what_it_ruled_out():
    verdict, headline, _ = run(plan_of(max_rounds=6), {"base": 1, "head": 1}, Noise(5))
    assert (verdict.outcome, verdict.rounds) == ("inconclusive", 6)
    assert not fails_pull_request(verdict)
    assert "ruled out" in headline


def test_an_upgrade_that_gains_itself_but_falls_further_behind_is_a_regression():
    arms = {"base": 1, "head": {TPOT: 0.95}, "base-reference": 1}
    verdict, headline, _ = run(
        plan_of(reference="vllm"), arms | {"head-reference": {TPOT: 0.95 / 1.1}}
    )
    assert verdict.metrics[TPOT].outcome == "improved"
    assert verdict.overhead_change[TPOT].change_pct == pytest.approx(10)
    assert headline == ("Regressed: median TPOT fell 10.0% further behind vllm, though it improved")


def test_a_reference_that_got_slower_is_no_recovery():
    arms = {"base": 1.1, "head": 1.1, "base-reference": 1, "head-reference": 1.1}
    verdict, headline, sentences = run(plan_of(reference="vllm"), arms)
    assert verdict.outcome == "unchanged"
    assert "vllm itself got worse" in headline
    assert "median TPOT 10.0% slower" in sentences[0]
    assert sentences[1] == "An overhead that shrank because the reference got worse is no recovery."


def test_overhead_is_positive_when_the_subject_is_worse():
    plan = plan_of("track", base=None, reference="vllm", max_overhead_pct=22)
    verdict, _, _ = run(plan, {"head": 1.25, "head-reference": 1})
    assert verdict.overhead_pct[TPOT] == pytest.approx(25)
    assert verdict.overhead_pct[THROUGHPUT] == pytest.approx(20)
    assert verdict.overhead[THROUGHPUT].change_pct == pytest.approx(-20)
    assert seems_over_budget(plan.scenario, verdict) == (TTFT, "ttft_p90_ms", TPOT)


def test_one_outlier_does_not_move_a_track_runs_overhead():
    arms = ("head", "head-reference")
    trials = [
        trial_of(turn, arm, arms, {TPOT: value})
        for turn, pair in enumerate([(21, 20), (30, 20), (21, 20)])
        for arm, value in zip(arms, pair, strict=True)
    ]
    verdict = verdict_of(plan_of("track", base=None, reference="vllm"), trials)
    assert verdict.overhead_pct[TPOT] == pytest.approx(5)


def test_a_track_run_with_no_reference_has_only_typical_values():
    verdict, headline, _ = run(plan_of("track", base=None), {"head": 1})
    assert (verdict.metrics, verdict.typical["head"][TPOT]) == ({}, 20)
    assert headline == "Measured in 3 rounds, with nothing to compare against"


@pytest.mark.parametrize(("budget_pct", "state"), [(27, "breached"), (33, "kept"), (0, "breached")])
def test_a_versus_goes_on_until_its_budget_is_decided(budget_pct, state):
    plan = plan_of(base=None, reference="vllm", max_overhead_pct=budget_pct)
    verdict, _, sentences = run(plan, {"head": 1.3, "head-reference": 1}, Noise(1))
    assert (verdict.outcome, verdict.budget) == ("regressed", state)
    assert any(f"budget of {budget_pct}% is {state}" in sentence for sentence in sentences)


@pytest.mark.parametrize(
    ("base", "head", "fails"), [(1.2, 1.2, False), (1.3, 1.2, False), (1.18, 1.2, True)]
)
def test_a_breach_fails_only_a_pull_request_that_causes_or_worsens_it(base, head, fails):
    plan = plan_of(reference="vllm", max_overhead_pct=5, min_effect_pct=2.5)
    trials = [
        trial_of(turn, arm, ("base", "head", "head-reference"), {TPOT: value})
        for turn in range(8)
        for arm, value in {"base": base, "head": head, "head-reference": 1}.items()
    ]
    verdict = verdict_of(plan, trials)
    assert verdict.budget == "breached"
    assert verdict.outcome != "regressed"
    assert fails_pull_request(verdict) == fails
    assert verdict_headline(plan, verdict).startswith("Over budget") == fails


def test_a_versus_that_fails_by_its_budget_alone_is_not_headed_unchanged():
    plan = plan_of(base=None, reference="vllm", max_overhead_pct=2, min_effect_pct=25)
    verdict, headline, _ = run(plan, {"head": 1.1, "head-reference": 1})
    assert (verdict.outcome, verdict.budget) == ("unchanged", "breached")
    assert headline.startswith("Over budget: ")


def test_failed_requests_are_a_regression_though_not_watched():
    verdict, headline, _ = run(plan_of(), {"base": 1, "head": 0.8}, failed={"head": 25})
    assert headline == "Regressed: failed requests 20.0 points higher"
    assert all(change.outcome != "improved" for change in verdict.metrics.values())


def test_a_watched_metric_that_was_never_measured_is_said_so():
    verdict, _, sentences = run(plan_of(watch=(TPOT, "gpu_util_mean_pct")), {"base": 1, "head": 1})
    assert (verdict.outcome, verdict.rounds) == ("unchanged", 3)
    assert sentences[-1].endswith("not judged: GPU utilization.")


def test_a_run_that_measured_nothing_watched_is_not_green():
    verdict, headline, _ = run(plan_of(watch=("gpu_util_mean_pct",)), {"base": 1, "head": 1})
    assert (headline, verdict.rounds) == ("Failed: no watched metric was measured", 3)


def test_a_simulated_scenario_says_so():
    plan = plan_of(simulated="the GPU is a timer")
    verdict, _, _ = run(plan, {"base": 1, "head": 1})
    summary = summary_of(plan, RunResult(state="done", verdict=verdict))
    assert "Simulated: the GPU is a timer." in summary.notes


def gap_verdict(base_ms, head_ms):
    trials = [
        trial_of(turn, arm, ("base", "head"), {"step_gap_ms": gap_ms})
        for turn in range(5)
        for arm, gap_ms in (("base", base_ms), ("head", head_ms))
    ]
    return verdict_of(plan_of(watch=("step_gap_ms",), step_ms=20.0), trials)


@pytest.mark.parametrize(
    ("base_ms", "head_ms", "outcome", "change_pct"),
    [
        (0, 0, "unchanged", 0),
        (0, 1.4, "regressed", 7),
        (0.01, 0.05, "unchanged", 0.2),
        (5, 7.5, "regressed", 10),
    ],
)
def test_a_gap_between_steps_changes_as_a_share_of_step_and_gap(
    base_ms, head_ms, outcome, change_pct
):
    verdict = gap_verdict(base_ms, head_ms)
    assert verdict.outcome == outcome
    assert verdict.metrics["step_gap_ms"].change_pct == pytest.approx(change_pct, abs=0.001)
    typical = [verdict.typical[arm]["step_gap_ms"] for arm in ("base", "head")]
    assert typical == pytest.approx([base_ms, head_ms])
