import pytest

from perfci.errors import BadInput
from perfci.investigation.model import FinishedRun, Question
from perfci.investigation.questions import next_step
from perfci.wire.results import Failure, Plan, RunResult
from perfci.wording.findings import finding_headline, finding_sentences
from tests.support.simulated_trials import CAUSE, TPOT, History, Noise, plan_of

REGRESSION = Question(kind="regression", template=plan_of())
WITH_REFERENCE = Question(kind="regression", template=plan_of(reference="vllm"))
BUDGETED = plan_of(reference="vllm", max_overhead_pct=5)
NO_GPUS = RunResult(state="failed", failure=Failure(stage="placement", reason="no GPU is free"))


def position(commit):
    return commit and int(commit[:7])


def places(step):
    return sorted((position(f.good), position(f.bad), position(f.culprit)) for f in step.findings)


@pytest.mark.parametrize("culprit", [1, 2, 31, 32, 47, 64])
def test_one_step_among_64_commits_is_found_and_profiled_in_under_36_trials(culprit):
    history = History(65, {culprit: 7})
    step = history.investigate(REGRESSION)
    assert (step.state, places(step)) == ("finished", [(culprit - 1, culprit, culprit)])
    assert step.findings[0].causes == (CAUSE,)
    assert finding_headline(step.findings[0]).startswith(f"Regressed at {culprit:07d}: ")
    assert history.trials < 36


def test_a_clear_step_is_searched_by_thirds():
    history = History(82, {50: 20}, noise=Noise(0.3))
    history.investigate(REGRESSION)
    # Four rounds cut 81 commits in three each, where halving takes six or seven.
    assert [plan.scenario.max_rounds for plan, _ in history.runs].count(1) == 4


def test_it_replays_from_stored_runs_in_any_order_and_never_revises_a_finding():
    history = History(33, {5: 7, 20: 12})
    last = history.investigate(REGRESSION)
    assert places(last) == [(4, 5, 5), (19, 20, 20)]
    stored = [
        FinishedRun(
            Plan.model_validate_json(plan.model_dump_json()),
            RunResult.model_validate_json(result.model_dump_json()),
        )
        for plan, result in history.runs
    ]
    assert len({plan.seed for plan, _ in stored}) == len(stored)
    for count, (plan, _) in enumerate(stored):
        step = next_step(REGRESSION, history.commits, reversed(stored[:count]))
        assert step.plans == (plan,)
        assert step.findings == last.findings[: len(step.findings)]


def test_a_suspicion_that_fresh_trials_do_not_bear_out_is_dismissed():
    history = History(9)
    assert (history.investigate(REGRESSION).state, len(history.runs)) == ("dismissed", 1)


def test_a_large_suspicion_is_refuted_in_a_few_rounds_and_a_smaller_step_under_it_is_found():
    question = Question(kind="regression", template=plan_of(), suspected_pct={TPOT: 12})
    innocent, guilty = History(2), History(2, {1: 7})
    assert (innocent.investigate(question).state, innocent.trials) == ("dismissed", 8)
    assert places(guilty.investigate(question)) == [(0, 1, 1)]


@pytest.mark.parametrize(("noise_pct", "first_run"), [(0.3, (2, 3)), (1.5, (0, 4))])
def test_history_proposes_a_suspect_only_if_its_step_stands_out_of_the_noise(noise_pct, first_run):
    history = History(5)
    question = Question(
        kind="regression",
        template=plan_of().model_copy(update={"known_noise_pct": {TPOT: noise_pct}}),
        levels={sha: {TPOT: 103 if at > 2 else 100} for at, sha in enumerate(history.commits)},
    )
    [plan] = next_step(question, history.commits, []).plans
    assert (position(plan.base), position(plan.head)) == first_run


def test_an_inconclusive_run_is_tried_once_more_and_then_unresolved():
    history = History(9, noise=Noise(8))
    assert (history.investigate(REGRESSION).state, len(history.runs)) == ("unresolved", 2)


def test_a_wrong_turn_is_recovered_from():
    def hide_the_step_once(plan):
        return History(33, noise=Noise(0.1)).run(plan) if len(history.runs) == 1 else None

    history = History(33, {5: 10}, interfere=hide_the_step_once)
    assert places(history.investigate(REGRESSION)) == [(4, 5, 5)]
    assert any(position(plan.base) >= 16 for plan, _ in history.runs)


def test_it_steps_over_commits_that_do_not_build():
    history = History(33, {21: 10}, broken=frozenset([*range(8, 19), 24, 25]))
    assert places(history.investigate(REGRESSION)) == [(20, 21, 21)]


def test_a_step_behind_commits_that_do_not_build_is_first_measurable_after_them():
    step = History(33, {12: 10}, broken=frozenset(range(10, 15))).investigate(REGRESSION)
    assert places(step) == [(9, 15, None)]
    assert finding_sentences(step.findings[0])[0].startswith(
        "Regressed, first measurable at 0000015"
    )


def test_a_long_stretch_that_does_not_build_is_not_tried_commit_by_commit():
    history = History(2000, {700: 10}, broken=frozenset(range(3, 1990)))
    assert places(history.investigate(REGRESSION)) == [(2, 1990, None)]
    assert len(history.runs) < 40


def test_ends_that_do_not_build_give_way_to_their_neighbours():
    history = History(33, {12: 10}, broken=frozenset([0, 1, 2, 31, 32]))
    assert places(history.investigate(REGRESSION)) == [(11, 12, 12)]


def test_with_no_parent_that_runs_the_reference_decides():
    step = History(2, {1: 10}, broken=frozenset([0])).investigate(WITH_REFERENCE)
    assert places(step) == [(None, 1, None)]
    assert step.findings[0].first_measurable


def test_a_commit_that_does_not_build_is_never_dismissed():
    step = History(2, broken=frozenset([1])).investigate(REGRESSION)
    assert (step.state, step.note) == ("unresolved", "0000001 cannot run: syntax error.")


def test_slow_creep_is_a_range():
    step = History(11, dict.fromkeys(range(1, 11), 0.7), noise=Noise(0.5)).investigate(REGRESSION)
    assert places(step) == [(0, 10, None)]
    assert "built up over several" in step.findings[0].notes[0]


def test_an_upgrade_that_falls_behind_is_found_and_profiled_against_its_reference():
    history = History(17, {6: -5}, reference_steps={6: -14}, moved=(TPOT,))
    step = history.investigate(WITH_REFERENCE)
    assert places(step) == [(5, 6, 6)]
    assert step.findings[0].profile_plan.base is None


def test_a_slowdown_beside_a_reference_that_held_still_is_profiled_against_its_parent():
    history = History(2, {1: 30}, reference_steps={1: 0.001})
    (finding,) = history.investigate(WITH_REFERENCE).findings
    assert finding.verdict.overhead_change[TPOT].outcome == "regressed"
    assert finding.profile_plan.base == history.commits[0]


def test_the_commit_that_fails_requests_is_found():
    assert places(History(17, fails_requests_from=11).investigate(REGRESSION)) == [(10, 11, 11)]


def test_a_fault_of_the_machine_is_retried_and_blames_no_commit():
    history = History(9, {3: 10}, interfere=lambda _: NO_GPUS if len(history.runs) % 2 else None)
    assert places(history.investigate(REGRESSION)) == [(2, 3, 3)]


def test_a_machine_that_keeps_failing_ends_it_with_what_is_known():
    never = History(9, {3: 10}, interfere=lambda _: NO_GPUS)
    assert (never.investigate(REGRESSION).state, len(never.runs)) == ("unresolved", 3)
    once = History(9, {3: 10}, interfere=lambda _: NO_GPUS if once.runs else None)
    assert places(once.investigate(REGRESSION)) == [(0, 8, None)]


def test_a_failed_profile_still_yields_the_finding():
    history = History(2, {1: 10}, interfere=lambda p: NO_GPUS if p.kind == "profile" else None)
    (finding,) = history.investigate(REGRESSION).findings
    assert (position(finding.culprit), finding.causes) == (1, ())
    assert "profile run failed: no GPU is free" in finding.notes[0]


@pytest.mark.parametrize(("overhead_pct", "state"), [(12, "finished"), (2, "dismissed")])
def test_a_breach_is_confirmed_against_the_reference(overhead_pct, state):
    history = History(1, {0: overhead_pct})
    step = history.investigate(Question(kind="budget", template=BUDGETED))
    assert step.state == state
    assert all(plan.base is None for plan, _ in history.runs)
    assert [finding.causes for finding in step.findings] == [(CAUSE,)] * (state == "finished")


def recovery_of(history, template=WITH_REFERENCE.template, **asked):
    question = Question(kind="recovery", template=template, **asked)
    return history.investigate(question, history.commits[1:])


def test_a_recovery_names_the_commit_that_brought_it():
    history = History(17, {1: 25, 9: -20})
    step = recovery_of(history, baseline=history.commits[0])
    assert finding_sentences(step.findings[0])[0].startswith("Recovered at 0000009")
    assert all(plan.kind == "compare" for plan, _ in history.runs)


def test_half_a_recovery_is_none():
    history = History(17, {1: 25, 9: -10})
    assert recovery_of(history, baseline=history.commits[0]).state == "dismissed"


def test_a_recovery_is_seen_though_the_baseline_no_longer_builds():
    history = History(9, {1: 25, 4: -20}, broken=frozenset([0]))
    assert places(recovery_of(history, baseline=history.commits[0])) == [(3, 4, 4)]


def test_a_budget_clears_by_the_subjects_gain_but_not_by_the_references_loss():
    assert places(recovery_of(History(9, {1: 25, 4: -20}), BUDGETED, of_budget=True)) == [(3, 4, 4)]
    step = recovery_of(History(9, {1: 25}, reference_steps={4: 25}), BUDGETED, of_budget=True)
    assert (step.state, step.note) == (
        "dismissed",
        "The reference got slower, which is no recovery.",
    )


def test_a_question_that_cannot_be_asked_is_refused():
    with pytest.raises(BadInput, match="holds no commit"):
        next_step(REGRESSION, ["a" * 40], [])
    with pytest.raises(BadInput, match="max_overhead_pct"):
        next_step(Question(kind="budget", template=plan_of()), ["a" * 40], [])
