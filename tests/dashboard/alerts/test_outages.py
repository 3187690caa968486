"""Trouble outside makes a run wait. It never fails a commit, clears one or ends a search."""

from datetime import timedelta
from itertools import pairwise

import pytest
from django.db.models import F
from django.utils import timezone

from dashboard.actions.projects import save_project
from dashboard.actions.runs import queue_comparison
from dashboard.alerts.investigations import retry_unresolved
from dashboard.models import Delivery, Investigation, Project, Run, User, Worker
from dashboard.notify.notices import review_health
from dashboard.pipeline import run_ended
from dashboard.scheduling.heartbeats import beat
from dashboard.scheduling.tracking import track
from dashboard.summaries.fleet import reasons_for_waiting
from perfci.wire.claims import Renewal
from perfci.wire.results import Failure, RunResult, Verdict
from tests.support.scripted_worker import ScriptedWorker
from tests.support.stored import suite_text


def failed(stage="checkout", reason="connection refused", **more):
    return RunResult(state="failed", failure=Failure(stage=stage, reason=reason, **more))


REFUSED = failed(cause="remote")
NO_IMAGE = failed("install", "no such image", arm="head", cause="not-published")


def let_pauses_pass():
    Run.objects.update(not_before=None)
    Worker.objects.update(avoided_until=None)


def notices(watched):
    review_health()
    return [mail.subject for mail in watched.mails("notice")]


@pytest.fixture
def badge(client, db):
    client.force_login(User.objects.create(username="viewer"))
    return lambda: client.get("/projects/toy/badge.svg").text


@pytest.fixture
def healthy(watched):
    """One commit has its point, and the next is queued."""
    watched.commit(1)
    watched.add()
    watched.track()
    watched.commit(1)
    [watched.run], _ = track(watched.project, "main")
    return watched


@pytest.mark.parametrize("outage", ["remote", "index", "hub", "registry"])
def test_a_run_waits_out_an_outage_and_then_gives_its_point(healthy, badge, outage):
    healthy.worker.interfere = lambda plan: failed(cause=outage)

    assert len(healthy.work()) == 1

    healthy.run.refresh_from_db()
    assert (healthy.run.state, healthy.run.failure) == ("queued", None)
    assert "connection refused" in reasons_for_waiting([healthy.run])[0]
    assert "needs attention" in badge()
    healthy.worker.interfere = lambda plan: None
    let_pauses_pass()
    healthy.work()
    assert healthy.run.points.exists()
    assert "no regressions" in badge()


def test_it_is_tried_less_and_less_often_and_never_given_up(healthy):
    healthy.worker.interfere = lambda plan: REFUSED
    pauses_s = []
    for _ in range(10):
        let_pauses_pass()
        began = timezone.now()
        healthy.worker.drain()
        pauses_s.append((Run.objects.get(state="queued").not_before - began).total_seconds())

    assert all(later > earlier + 1 for earlier, later in pairwise(pauses_s[3:8]))
    assert pauses_s[-1] == pytest.approx(600, abs=30)


def test_an_outage_is_told_of_after_an_hour_and_not_before(healthy):
    healthy.worker.interfere = lambda plan: REFUSED
    healthy.work()
    assert notices(healthy) == []

    Run.objects.update(waiting_since=F("waiting_since") - timedelta(minutes=61))

    assert notices(healthy) == ["[toy] runs are waiting out an outage"]


def test_a_run_that_waits_follows_its_repository_to_a_new_address(healthy):
    old = str(healthy.repository.path)
    healthy.worker.interfere = lambda plan: REFUSED if plan.repo == old else None
    healthy.repository.path = healthy.repository.path.rename(f"{old}-moved")
    healthy.add()

    for _ in range(2):
        let_pauses_pass()
        healthy.work()

    assert healthy.run.points.exists()


def test_a_run_of_a_scenario_that_was_since_changed_does_not_wait_for_ever(healthy):
    healthy.worker.interfere = lambda plan: REFUSED if plan.scenario.instances == 1 else None
    healthy.work()
    healthy.add("instances = 2")
    Run.objects.update(waiting_since=F("waiting_since") - timedelta(minutes=61))

    for _ in range(2):
        let_pauses_pass()
        healthy.work()

    assert Run.objects.get(pk=healthy.run.pk).state == "cancelled"
    assert healthy.run.commit.points.exists()


def test_a_late_renewal_does_not_take_back_a_run_that_waits(healthy):
    held = healthy.worker.claim()
    healthy.worker.put(held, "result", REFUSED)

    assert healthy.worker.put(held, "lease", Renewal()).status_code == 409
    assert healthy.worker.put(held, "result", REFUSED).status_code == 204
    assert Run.objects.get(state="queued").retries == {"remote": 1}


def test_a_worker_in_one_projects_outage_turns_to_another_and_leaves_its_runs_to_others(watched):
    watched.commit(1, 1, 1)
    watched.add()
    track(watched.project, "..")
    other = save_project(suite_text(watched.repository, name="other"), "perfci.toml", None)[0]
    others_run = track(other, "..")[0][0]

    watched.worker.put(watched.worker.claim(), "result", REFUSED)

    assert watched.worker.claim().run == others_run.pk
    assert ScriptedWorker().claim().plan["head"] == watched.commits[1]


def test_a_search_outlasts_an_outage_and_mails_its_regression(watched):
    watched.commit(1, 1.3)
    watched.add()
    watched.worker.interfere = lambda plan: REFUSED if plan.kind != "track" else None
    watched.track()
    for _ in range(4):
        let_pauses_pass()
        watched.work()
    assert Investigation.objects.get().state == "open"

    watched.worker.interfere = lambda plan: None
    let_pauses_pass()
    watched.work()

    [mail] = watched.mails()
    assert watched.commits[1][:7] in mail.subject


def test_a_new_commit_with_no_image_is_waited_for_until_a_later_one_has_its_own(healthy, badge):
    healthy.worker.interfere = lambda plan: NO_IMAGE if plan.head == healthy.commits[1] else None
    healthy.work()
    assert Run.objects.get(pk=healthy.run.pk).state == "queued"
    assert "no regressions" in badge()

    healthy.commit(1)
    healthy.track(2)
    let_pauses_pass()
    healthy.work()

    assert Run.objects.get(pk=healthy.run.pk).failure.cause == "not-published"


def test_an_old_commit_with_no_image_is_stepped_over_at_once(healthy):
    healthy.project.commits.update(committed_at=timezone.now() - timedelta(days=2))
    healthy.worker.interfere = lambda plan: NO_IMAGE

    healthy.work()

    assert Run.objects.get(pk=healthy.run.pk).state == "failed"


def test_waits_for_an_index_use_up_none_of_those_for_a_busy_host(healthy):
    [comparison] = queue_comparison(healthy.project, *healthy.commits, [])
    busy = Verdict(outcome="inconclusive", rounds=0, host_too_busy=True)

    for result in (*[failed(cause="index")] * 3, RunResult(state="done", verdict=busy)):
        healthy.worker.interfere = lambda plan, result=result: result
        healthy.worker.drain()
        let_pauses_pass()

    comparison.refresh_from_db()
    assert (comparison.state, comparison.retries) == ("queued", {"index": 3, "busy-host": 1})


def test_on_a_busy_host_a_track_run_goes_on_waiting_and_a_comparison_says_so_in_the_end(healthy):
    [comparison] = queue_comparison(healthy.project, *healthy.commits, [])
    busy = Verdict(outcome="inconclusive", rounds=0, host_too_busy=True)
    healthy.worker.interfere = lambda plan: RunResult(state="done", verdict=busy)

    for _ in range(6):
        healthy.worker.drain()
        let_pauses_pass()

    comparison.refresh_from_db()
    assert (comparison.attempt, comparison.verdict.host_too_busy) == (4, True)
    assert Run.objects.get(state="queued") == healthy.run


def test_a_build_that_passes_its_limit_is_told_of_once_though_the_next_run_succeeds(healthy):
    healthy.worker.interfere = lambda plan: failed(
        "build", "too long", arm="head", cause="time-limit"
    )
    healthy.work()
    healthy.worker.interfere = lambda plan: None
    healthy.commit(1)
    healthy.track(2)

    assert notices(healthy) == ["[toy] a build passed its time limit"]
    assert len(notices(healthy)) == len(notices(healthy)) == 2
    assert healthy.project.notices.get().cleared_at


@pytest.mark.slow
def test_an_unresolved_suspicion_is_told_of_and_tried_again(watched, badge):
    watched.commit(1, 1.3)
    watched.add()
    crash = failed("worker", "the host could not go on")
    watched.worker.interfere = lambda plan: crash if plan.kind == "compare" else None
    watched.track()
    near = watched.commits[1][:7]
    assert notices(watched) == [f"[toy] a suspected regression in chat near {near} is unresolved"]
    assert "needs attention" in badge()
    watched.worker.interfere = lambda plan: None
    retry_unresolved()
    assert watched.work() == []

    Investigation.objects.update(retry_at=F("retry_at") - timedelta(minutes=1))
    retry_unresolved()
    watched.work()

    assert [alert.culprit.sha for alert in watched.alerts()] == [watched.commits[1]]
    assert (Investigation.objects.get().state, len(watched.mails())) == ("confirmed", 1)


def test_a_suspicion_that_runs_cannot_tell_gets_three_tries_in_all(watched):
    watched.commit(1, 1.3)
    watched.add()
    undecided = RunResult(state="done", verdict=Verdict(outcome="inconclusive", rounds=30))
    watched.worker.interfere = lambda plan: undecided if plan.kind == "compare" else None
    watched.track()

    while Investigation.objects.exclude(retry_at=None).update(retry_at=timezone.now()):
        retry_unresolved()
        watched.work()

    investigation = Investigation.objects.get()
    assert (investigation.state, investigation.tries) == ("unresolved", 3)


@pytest.mark.parametrize("step", ["review", "report_run", "announce_pending", "count_gpu_time"])
def test_a_follow_up_that_keeps_failing_keeps_its_points_and_shows_everywhere(
    healthy, badge, client, monkeypatch, step
):
    beat("scheduler")
    with monkeypatch.context() as patch:
        patch.setattr(run_ended, step, lambda *_: 1 / 0)
        healthy.worker.drain()
        run_ended.follow_up_leftovers()
        review_health()
        healthy.project.notices.update(seen_at=timezone.now() - timedelta(minutes=1))

        assert healthy.run.points.exists()
        assert "follow-up" in client.get("/healthz").json()["problem"]
        assert "needs attention" in badge()
        assert notices(healthy) == ["[toy] finished runs cannot be followed up"]

    run_ended.follow_up_leftovers()
    review_health()
    beat("scheduler")
    assert client.get("/healthz").status_code == 200
    assert "no regressions" in badge()


def test_a_project_whose_suite_cannot_be_read_silences_no_other_projects_notice(healthy):
    Project.objects.create(name="damaged", suite_json={"scenarios": "none"})
    healthy.worker.interfere = lambda plan: REFUSED
    healthy.work()
    Run.objects.update(waiting_since=F("waiting_since") - timedelta(minutes=61))

    with pytest.raises(ExceptionGroup):
        review_health()

    [mail] = healthy.mails("notice")
    assert mail.subject == "[toy] runs are waiting out an outage"


def test_the_badge_is_not_green_while_nobody_can_take_what_is_queued(healthy, badge):
    Worker.objects.update(seen_at=timezone.now() - timedelta(minutes=2))

    assert "needs attention" in badge()


def test_the_slow_build_of_a_scenario_that_was_removed_is_no_longer_a_problem(watched, badge):
    watched.commit(1)
    watched.add('[scenarios.old]\nsubject = "plain"')
    too_long = failed("build", "too long", arm="head", cause="time-limit")
    watched.worker.interfere = lambda plan: too_long if plan.scenario.name == "old" else None
    watched.track()
    assert notices(watched) == ["[toy] a build passed its time limit"]

    watched.add()
    review_health()

    assert "no regressions" in badge()


def test_an_old_polling_error_does_not_hide_webhooks_that_cannot_be_handled(watched):
    watched.commit(1)
    text = suite_text(watched.repository, project='github = "acme/toy"\npoll_s = 0')
    project, _ = save_project(text, "perfci.toml", None)
    Project.objects.update(poll_error="connection refused")
    Delivery.objects.create(key="a", repository="acme/toy", attempts=1, note="connection refused")

    review_health()

    assert project.notices.get().headline == "GitHub webhook deliveries are failing"
