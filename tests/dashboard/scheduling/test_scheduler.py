import threading
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from dashboard.models import Outbox, Project, Run, Worker
from dashboard.models.fleet import Heartbeat
from dashboard.scheduling import heartbeats, pushes
from dashboard.scheduling.pushes import queue_push
from dashboard.scheduling.scheduler import ThreadForEach
from dashboard.scheduling.tracking import track
from tests.support.processes import eventually
from tests.support.scripted_worker import ScriptedWorker


def test_an_item_that_hangs_delays_no_other_and_gets_no_second_thread():
    begun, may_end = [], threading.Event()

    def work(item):
        begun.append(item)
        if item == "hanging":
            may_end.wait()

    job = ThreadForEach(lambda: ["hanging", "sound"], work)

    eventually(lambda: job() or (begun.count("sound") >= 3 and "hanging" in begun))

    assert begun.count("hanging") == 1
    may_end.set()


def test_an_item_that_fails_makes_the_job_fail_until_it_is_no_longer_due():
    due = [0]
    job = ThreadForEach(lambda: due, lambda item: 1 / item)

    with pytest.raises(RuntimeError, match="the work on 0 failed"):
        eventually(job)
    due.clear()
    job()


def test_any_fault_in_polling_is_recorded_against_its_project(add, monkeypatch):
    project = add()
    monkeypatch.setattr(pushes, "queue_push", lambda project: 1 / 0)

    pushes.poll_project(project.pk)

    assert "ZeroDivisionError" in Project.objects.get().poll_error


def test_all_goes_on_when_the_clock_is_set_back_an_hour(add, settings):
    project = add()
    track(project, "main")
    ScriptedWorker().claim()
    ahead = timezone.now() + timedelta(hours=1)
    Project.objects.update(polled_at=ahead)
    Worker.objects.update(seen_at=ahead)
    Run.objects.update(lease_ends_at=ahead)
    Outbox.objects.create(key="a", channel="mail", payload={}, next_try_at=ahead)
    Heartbeat.objects.create(part="scheduler", at=ahead, unbroken_since=ahead)
    assert heartbeats.alive() == []

    heartbeats.beat("scheduler")

    now = timezone.now()
    assert (heartbeats.alive(), pushes.projects_due()) == (["scheduler"], [project.pk])
    assert max(Outbox.objects.get().next_try_at, Worker.objects.get().seen_at) <= now
    assert Run.objects.get().lease_ends_at <= now + timedelta(seconds=settings.LEASE_S)


def test_the_queries_of_a_push_do_not_grow_with_its_commits(add, repository):
    project, counts = add(), []
    for commits in (2, 12):
        for _ in range(commits):
            repository.commit()
        with CaptureQueriesContext(connection) as queries:
            assert len(queue_push(project)) == commits
        counts.append(len(queries))

    assert counts[1] <= counts[0] + 1
