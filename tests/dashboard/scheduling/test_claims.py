import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from dashboard.models import Priority, Run, Worker
from dashboard.scheduling.queue import plan_for, queue_run
from tests.support.scripted_worker import ScriptedWorker


def queue(project, priority=Priority.TRACK, key=None, **plan):
    planned = plan_for(project, project.suite.scenarios["chat"], "track", project.tip().sha, **plan)
    return queue_run(project, planned, trigger="manual", priority=priority, key=key)


def test_runs_are_claimed_by_priority_and_then_by_age(add):
    project = add()
    backfill, first, second, pull_request = (
        queue(project, priority)
        for priority in (Priority.BACKFILL, Priority.TRACK, Priority.TRACK, Priority.PULL_REQUEST)
    )

    claimed = [ScriptedWorker().claim().run for _ in range(4)]

    assert claimed == [pull_request.pk, first.pk, second.pk, backfill.pk]
    assert ScriptedWorker().claim() is None


@pytest.mark.parametrize(
    ("scenario", "gpus", "fits"),
    [
        ("instances = 2\ngpus_per_instance = 2", 3, False),
        ("instances = 2\ngpus_per_instance = 2", 4, True),
        ("gpus_per_instance = 1", 0, False),
        ("gpus_per_instance = 0", 0, True),
        ("instances = 2", 0, True),
        ("instances = 2", 1, False),
    ],
)
def test_a_worker_gets_only_what_its_gpus_fit(add, scenario, gpus, fits):
    queue(add(scenario=scenario))

    assert bool(ScriptedWorker(gpus=gpus).claim()) == fits


def test_untrusted_code_waits_for_a_sandbox_and_holds_nothing_up(add):
    project = add()
    untrusted, trusted = queue(project, trusted=False), queue(project)

    assert ScriptedWorker().claim().run == trusted.pk
    assert ScriptedWorker().claim() is None
    assert ScriptedWorker(sandbox=True).claim().run == untrusted.pk


def test_a_key_is_queued_once(add):
    project = add()

    assert queue(project, key="same") == queue(project, key="same")


def test_a_project_over_its_daily_budget_waits_but_for_an_overdue_tip(add):
    project = add(project="daily_gpu_hours = 3", scenario="gpus_per_instance = 2")
    spender, waiting = queue(project), queue(project)
    worker = ScriptedWorker(gpus=2)
    held = worker.claim()
    Run.objects.filter(pk=spender.pk).update(started_at=timezone.now() - timedelta(hours=2))
    assert ScriptedWorker(gpus=2).claim() is None
    worker.carry_out(held)
    assert Run.objects.get(pk=spender.pk).gpu_s == pytest.approx(4 * 3600, rel=0.05)

    overdue = queue(project, Priority.OVERDUE_TIP)
    assert ScriptedWorker(gpus=2).claim().run == overdue.pk
    assert worker.claim() is None
    Run.objects.filter(pk=spender.pk).update(ended_at=timezone.now() - timedelta(hours=25))
    assert worker.claim().run == waiting.pk


def test_a_worker_of_another_protocol_is_told_which_side_to_upgrade(db):
    worker = ScriptedWorker()
    offer = worker.offer.model_copy(update={"wire_version": 99}).model_dump_json()

    answer = worker.http.post("/api/v1/claims", offer, "application/json")

    assert answer.status_code == 400
    assert "Upgrade the service" in answer.json()["detail"]
    assert not Worker.objects.exists()


@pytest.mark.django_db(transaction=True)
def test_workers_that_claim_at_once_never_share_a_run(add):
    project = add()
    queued = [queue(project).pk for _ in range(6)]
    workers = [ScriptedWorker() for _ in range(8)]
    together = threading.Barrier(len(workers))

    def claim(worker):
        together.wait()
        try:
            return worker.claim()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(workers)) as pool:
        claimed = [held.run for held in pool.map(claim, workers) if held]

    assert sorted(claimed) == queued
