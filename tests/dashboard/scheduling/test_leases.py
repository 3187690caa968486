from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.models import Run, Worker
from dashboard.models.fleet import Heartbeat
from dashboard.scheduling import heartbeats
from dashboard.scheduling.leases import expire_leases
from dashboard.scheduling.queue import cancel_run
from dashboard.scheduling.tracking import track
from perfci.wire.claims import Renewal
from perfci.wire.results import Progress, RunResult
from tests.support.scripted_worker import ScriptedWorker


def ago(seconds):
    return timezone.now() - timedelta(seconds=seconds)


def go_silent():
    Heartbeat.objects.update_or_create(
        part="web", defaults={"at": ago(0), "unbroken_since": ago(999)}
    )
    Run.objects.update(lease_ends_at=ago(1))


@pytest.fixture
def worker(add):
    track(add(), "main")
    return ScriptedWorker()


def test_a_renewal_keeps_the_run_and_brings_its_progress(worker):
    held = worker.claim()
    go_silent()

    worker.put(held, "lease", Renewal(progress=Progress(activity="round 2 of 3")))
    expire_leases()

    run = Run.objects.get()
    assert (run.state, run.progress.activity) == ("running", "round 2 of 3")


def test_a_renewal_shows_that_the_worker_is_there(worker):
    held = worker.claim()
    Worker.objects.update(seen_at=ago(300))

    worker.put(held, "lease", Renewal())

    assert Worker.objects.get().is_present


def test_a_lost_lease_queues_the_same_run_again_three_times_and_then_fails_it(worker):
    for attempt in range(1, 5):
        assert worker.claim().attempt == attempt
        go_silent()
        expire_leases()

    assert worker.claim() is None
    assert (Run.objects.get().failure.stage, Run.objects.get().state) == ("worker", "failed")


def test_the_services_own_downtime_expires_no_lease(worker):
    worker.claim()
    go_silent()
    Heartbeat.objects.update(at=ago(300))

    expire_leases()
    heartbeats.beat("web")
    expire_leases()

    assert Run.objects.get().state == "running"


def test_a_worker_that_restarts_gets_its_run_back_at_once(worker):
    first = worker.claim()

    second = worker.claim()

    assert (second.run, second.attempt) == (first.run, 2)


def test_a_worker_that_shuts_down_costs_the_run_none_of_its_tries(worker):
    for _ in range(5):
        worker.put(worker.claim(), "result", RunResult(state="cancelled"))

    assert Run.objects.get().state == "queued"


def test_a_worker_that_lost_its_lease_is_stopped_and_its_trials_count_for_nothing(worker):
    late = worker.claim()
    go_silent()
    expire_leases()
    ScriptedWorker().claim()

    assert worker.put(late, "lease", Renewal()).status_code == 409
    worker.carry_out(late)

    run = Run.objects.get()
    assert (run.state, run.rounds, run.trials.count()) == ("running", 0, 3)


def test_a_late_result_counts_if_nobody_has_claimed_the_run_since(worker):
    late = worker.claim()
    go_silent()
    expire_leases()

    worker.carry_out(late)

    assert (Run.objects.get().state, Run.objects.get().rounds) == ("done", 3)


def test_a_worker_that_was_only_cut_off_goes_on_if_nobody_has_claimed_the_run_since(worker):
    held = worker.claim()
    go_silent()
    expire_leases()

    assert worker.put(held, "lease", Renewal()).status_code == 204

    run = Run.objects.get()
    assert (run.state, run.attempt, run.lost_leases) == ("running", 1, 0)
    assert run.lease_ends_at > timezone.now()
    assert ScriptedWorker().claim() is None


def test_a_cancelled_run_stops_its_worker_and_stays_cancelled(worker):
    held = worker.claim()

    assert cancel_run(Run.objects.get(), "superseded")

    assert worker.put(held, "lease", Renewal()).status_code == 409
    worker.carry_out(held)
    assert Run.objects.get().state == "cancelled"
    assert not cancel_run(Run.objects.get(), "again")
