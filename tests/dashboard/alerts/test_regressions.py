import pytest

from dashboard.scheduling.queue import cancel_run
from dashboard.scheduling.tracking import track
from perfci.wire.results import Failure, RunResult, Verdict
from tests.support.scripted_worker import ScriptedWorker, api_client
from tests.support.simulated_trials import CAUSE


def culprits(watched):
    return sorted(watched.commits.index(alert.culprit.sha) for alert in watched.alerts())


def work_off_tracks(watched):
    """Leave the first run of an investigation in the queue."""
    track(watched.project, "..")
    for _ in watched.commits:
        watched.worker.carry_out(watched.worker.claim())


@pytest.mark.slow
def test_a_quiet_history_costs_no_further_run(watched):
    watched.commit(*[1] * 6)
    watched.add()

    assert {plan.kind for plan in watched.track()} == {"track"}
    assert watched.alerts() == []


@pytest.mark.slow
def test_a_slow_commit_gets_one_alert_once_its_cause_is_known(watched):
    watched.commit(1, 1, 1.2, 1.2, 1.2, 1.2)
    watched.add()

    plans = watched.track()

    assert [plan.kind for plan in plans if plan.kind != "track"] == ["compare", "profile"]
    [alert] = api_client().get("/api/v1/projects/toy/alerts").json()["items"]
    assert (alert["kind"], alert["state"]) == ("regression", "open")
    assert (alert["good"], alert["culprit"]) == tuple(watched.commits[1:3])
    assert alert["causes"][0]["kind"] == CAUSE.kind
    assert alert["url"].endswith(f"/alerts/{alert['id']}/")
    [mail] = watched.mails()
    assert watched.commits[2][:7] in mail.subject
    assert CAUSE.headline in mail.subject


def test_an_alert_opens_though_profiling_failed(watched):
    failed = RunResult(state="failed", failure=Failure(stage="worker", reason="no ptrace"))
    watched.worker.interfere = lambda plan: failed if plan.kind == "profile" else None
    watched.commit(1, 1.2)
    watched.add()

    watched.track()

    [alert] = watched.alerts()
    assert alert.causes == []
    assert "no ptrace" in " ".join(alert.finding.notes)


@pytest.mark.slow
def test_bisection_fills_the_gap_and_finds_both_regressions(watched):
    watched.commit(1, 1, 1, 1.15, 1.15, 1.15, 1.15, 1.15, 1.4, 1.4)
    watched.add()

    watched.track(0, 9)

    assert culprits(watched) == [3, 8]


@pytest.mark.slow
def test_backfill_around_a_known_culprit_is_not_investigated_again(watched):
    watched.commit(1, 1, 1, 1.2, 1.2, 1.2, 1.2)
    watched.add()
    watched.track(0, 6)

    assert {plan.kind for plan in watched.track()} == {"track"}
    assert culprits(watched) == [3]


@pytest.mark.slow
def test_falling_behind_a_faster_reference_is_a_regression(watched):
    watched.commit(1, 1)
    watched.commit(0.95, 0.95, reference=0.8)
    watched.add()

    watched.track()

    assert culprits(watched) == [2]
    assert "further behind" in watched.alerts()[0].summary


@pytest.mark.slow
def test_one_culprit_has_one_alert_across_scenarios(watched):
    watched.commit(1, 1.2)
    watched.add('[scenarios.long]\nsubject = "toy"\nworkload = { output_tokens = 999 }')

    watched.track()

    [alert] = watched.alerts()
    confirmed_in = alert.evidence.filter(kind="compare").values_list("scenario", flat=True)
    assert sorted(confirmed_in) == ["chat", "long"]
    assert len(watched.mails()) == len(alert.causes) == 1


def test_a_suspicion_that_fresh_trials_do_not_bear_out_alerts_nobody(watched):
    watched.commit(1, 1.2)
    watched.add()
    work_off_tracks(watched)
    unchanged = RunResult(state="done", verdict=Verdict(outcome="unchanged", rounds=5))
    watched.worker.interfere = lambda plan: unchanged

    assert len(watched.work()) == 1
    assert watched.project.investigations.get().state == "dismissed"
    assert watched.alerts() == []


def test_an_inconclusive_suspicion_is_tried_once_more_and_then_shown_as_unresolved(watched):
    watched.commit(1, 1.2)
    watched.add()
    work_off_tracks(watched)
    undecided = RunResult(state="done", verdict=Verdict(outcome="inconclusive", rounds=30))
    watched.worker.interfere = lambda plan: undecided

    assert len(watched.work()) == 2
    investigation = watched.project.investigations.get()
    assert investigation.state == "unresolved"
    assert "could not tell" in investigation.note


def test_a_suspicion_is_confirmed_only_on_its_own_testbed(watched):
    watched.commit(1, 1.2)
    watched.add()
    work_off_tracks(watched)

    assert ScriptedWorker(cpu="another").claim() is None
    assert ScriptedWorker(cpu="simulated").claim().plan["kind"] == "compare"


@pytest.mark.slow
def test_plans_carry_the_noise_that_history_knows(watched):
    watched.worker = ScriptedWorker(noise_pct=0.5)
    watched.commit(*[1] * 5, 1.2)
    watched.add("rounds = 9")

    confirming = next(plan for plan in watched.track() if plan.kind == "compare")

    assert 0.3 < confirming.known_noise_pct["tpot_p50_ms"] < 0.8


def test_cancelling_its_run_ends_an_investigation_for_good(watched):
    watched.commit(1, 1.2)
    watched.add()
    work_off_tracks(watched)

    cancel_run(watched.project.runs.get(state="queued"), "not now")

    assert watched.work() == []
    assert watched.project.investigations.get().state == "cancelled"


@pytest.mark.slow
def test_a_suite_edit_hides_no_regression_in_its_seam(watched):
    watched.commit(1, 1)
    watched.add()
    watched.track()
    watched.commit(1.2)

    watched.add("workload = { output_tokens = 999 }")
    plans = watched.track(2)

    assert (plans[0].head, plans[0].scenario.workload.output_tokens) == (watched.commits[1], 999)
    assert culprits(watched) == [2]
