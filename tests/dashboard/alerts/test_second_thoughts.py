"""Retrying, diagnosing, accepting, correcting and pausing."""

import pytest
from django.utils import timezone

from dashboard.actions import runs as actions
from dashboard.alerts.budgets import sync_breach_acceptance
from dashboard.alerts.investigations import retry_unresolved
from dashboard.models import Investigation, Outbox, Project, Run
from dashboard.scheduling.daily import queue_daily_runs
from dashboard.scheduling.pushes import projects_due, queue_push
from dashboard.scheduling.tracking import track
from dashboard.summaries.fleet import reasons_for_waiting
from dashboard.summaries.project_status import project_statuses
from perfci.errors import BadInput
from perfci.wire.results import Failure, RunResult


def compared(watched, slowdown):
    watched.commit(1, slowdown)
    watched.add()
    [run] = actions.queue_comparison(watched.project, *watched.commits, [])
    return run


def health(watched):
    return project_statuses([Project.objects.get()])[0].health


def test_a_comparison_that_regresses_is_diagnosed_once(watched):
    run = compared(watched, 1.2)

    compare, profile = watched.work()

    run.refresh_from_db()
    assert (compare.kind, profile.kind, profile.known_slower) == ("compare", "profile", True)
    assert not actions.can_diagnose(run)
    assert actions.diagnose(run).diagnosis.causes


def test_one_that_does_not_is_diagnosed_on_request_for_its_differences(watched):
    run = compared(watched, 1)
    with pytest.raises(BadInput, match="cannot be diagnosed"):
        actions.diagnose(run)
    assert len(watched.work()) == 1
    run.refresh_from_db()

    assert actions.diagnose(run) == actions.diagnose(run)

    [profile] = watched.work()
    assert (profile.kind, profile.known_slower) == ("profile", False)


@pytest.mark.parametrize("kind", ["compare", "track"])
def test_a_retry_that_was_cancelled_does_not_stand_in_the_way_of_another(watched, kind):
    run = compared(watched, 1)
    if kind == "track":
        actions.cancel(run, "someone")
        [run], _ = track(watched.project, "main")
    actions.cancel(run, "someone")
    actions.cancel(actions.retry(run), "someone")

    again = actions.retry(run)

    assert again == actions.retry(run) == Run.objects.get(state="queued")


@pytest.fixture
def accepted(watched):
    """An accepted regression, which has taken the overhead over its budget."""
    watched.commit(1, 1, 1.2)
    watched.add("max_overhead_pct = 5")
    watched.track()
    regression = watched.project.alerts.get(kind="regression")
    regression.accept()
    sync_breach_acceptance(regression)
    return regression


@pytest.mark.slow
def test_accepting_a_regression_accepts_the_breach_that_it_caused(watched, accepted):
    assert [alert.state for alert in watched.alerts()] == ["accepted", "accepted"]
    assert (health(watched), len(watched.mails())) == ("healthy", 1)


@pytest.mark.slow
def test_a_withdrawn_acceptance_reopens_the_breach_too(watched, accepted):
    accepted.withdraw_acceptance("It shows in another scenario.")

    watched.work()

    assert [alert.state for alert in watched.alerts()] == ["open", "open"]


@pytest.mark.slow
def test_triage_of_an_unrelated_regression_leaves_a_breach_alone(watched, accepted):
    accepted.resolve(None)
    other = watched.project.alerts.create(kind="regression", bad=accepted.good)

    other.acknowledge()
    sync_breach_acceptance(other)

    assert watched.project.alerts.get(kind="budget").state == "accepted"


@pytest.mark.slow
def test_a_breach_that_outlasts_its_accepted_regression_is_reopened_and_mailed(watched, accepted):
    watched.commit(1.08, 1.08)
    watched.track(3)
    accepted.resolve(watched.project.tip())

    watched.track(4)

    breach = watched.project.alerts.get(kind="budget")
    assert (breach.state, watched.mails()[-1].payload) == ("open", {"id": breach.pk})


@pytest.mark.slow
def test_a_corrected_culprit_stays_and_its_step_is_not_pursued_again(watched):
    watched.commit(1, 1, 1.2)
    watched.add('[scenarios.long]\nsubject = "toy"\nworkload = { output_tokens = 999 }')
    track(watched.project, "..", ["chat"])
    watched.work()
    parent, culprit, _ = watched.project.commits.order_by("position")

    watched.alerts()[0].correct_culprit(None, culprit, parent)
    watched.commit(1.2)
    plans = watched.track()

    assert [alert.culprit for alert in watched.alerts()] == [culprit]
    assert {plan.scenario.name for plan in plans if plan.kind != "track"} == {"long"}


def test_a_paused_project_does_nothing_and_catches_up_when_resumed(watched):
    watched.commit(1)
    watched.add('on = ["push", "nightly"]')
    [queued], _ = track(watched.project, "main")
    Project.objects.update(paused_at=timezone.now(), created_at=timezone.now().replace(year=2020))
    watched.commit(1)

    queue_daily_runs()

    assert queue_push(Project.objects.get()) == projects_due() == watched.work() == []
    assert (reasons_for_waiting([queued]), health(watched)) == (
        ["Its project is paused."],
        "paused",
    )
    Project.objects.update(paused_at=None)
    queue_push(Project.objects.get())
    assert sorted(plan.head for plan in watched.work()) == sorted(watched.commits)


def test_a_scenario_that_was_removed_no_longer_keeps_its_project_failed(watched):
    watched.commit(1)
    watched.add('[scenarios.old]\nsubject = "plain"')
    broken = RunResult(state="failed", failure=Failure(stage="launch", reason="no", arm="head"))
    watched.worker.interfere = lambda plan: broken if plan.scenario.name == "old" else None
    watched.track()
    assert health(watched) == "failed"

    watched.add()

    assert health(watched) == "healthy"


EXTRA = '[scenarios.extra]\nsubject = "toy"\nworkload = { output_tokens = 999 }'


@pytest.fixture
def searching(watched):
    """A regression in the scenario "extra" is suspected, and its search has yet to run."""
    watched.commit(1, 1.3)
    watched.add(EXTRA)
    track(watched.project, "..", ["extra"])
    while not Investigation.objects.exists():
        watched.worker.carry_out(watched.worker.claim())
    return watched


@pytest.mark.slow
def test_an_alert_that_a_removal_closed_reopens_when_its_scenario_is_back(searching):
    searching.work()
    searching.add()
    assert searching.alerts()[0].state == "resolved"
    Outbox.objects.update(sent_at=timezone.now())

    searching.add(EXTRA)
    searching.work()

    [alert] = searching.alerts()
    assert (alert.state, alert.culprit.sha) == ("open", searching.commits[1])
    assert len(searching.mails("relapse")) == 1


@pytest.mark.slow
def test_a_search_that_a_removal_cut_short_resumes_when_its_scenario_is_back(searching):
    searching.add()
    assert searching.work() == []

    searching.add(EXTRA)
    retry_unresolved()
    searching.work()

    assert [alert.culprit.sha for alert in searching.alerts()] == [searching.commits[1]]


def test_a_resumed_search_that_cannot_run_is_tried_again(searching):
    searching.add()
    searching.add(EXTRA)
    crash = RunResult(state="failed", failure=Failure(stage="worker", reason="no"))
    searching.worker.interfere = lambda plan: crash

    retry_unresolved()
    searching.work()

    investigation = Investigation.objects.get()
    assert (investigation.state, bool(investigation.retry_at)) == ("unresolved", True)


def test_a_scenario_that_is_back_is_measured_at_the_tip(watched):
    watched.commit(1)
    watched.add(EXTRA)
    watched.track()
    watched.commit(1)
    watched.add()

    watched.add(EXTRA)

    assert [(plan.scenario.name, plan.head) for plan in watched.work()] == [
        ("extra", watched.commits[1])
    ]
