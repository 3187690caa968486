import threading
import time
from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.models.fleet import Heartbeat
from dashboard.scheduling.heartbeats import beat
from dashboard.scheduling.scheduler import RepeatingJob, report_on


def test_it_notices_a_dead_scheduler(client, db):
    beat("scheduler")
    assert client.get("/healthz").status_code == 200

    Heartbeat.objects.update(at=timezone.now() - timedelta(minutes=2))

    answer = client.get("/healthz")
    assert (answer.status_code, answer.json()["problem"]) == (503, "the scheduler is not running")


@pytest.fixture
def problem_after(client, transactional_db):
    def look(job, seconds):
        Heartbeat.objects.all().delete()
        report_on([job], time.monotonic() + seconds)
        answer = client.get("/healthz")
        assert answer.status_code == (503 if answer.json()["problem"] else 200)
        return answer.json()["problem"]

    return look


def test_it_notices_a_job_that_keeps_failing_until_it_works_again(problem_after):
    divisors = [1, 0, 0]
    job = RepeatingJob("leases", lambda: 1 / divisors.pop(), every_s=1)
    job.take_turn()
    job.take_turn()

    assert problem_after(job, seconds=5) is None
    assert problem_after(job, seconds=90) == 'the scheduler\'s job "leases" keeps failing'
    job.take_turn()
    assert problem_after(job, seconds=90) is None


def test_it_notices_a_job_that_is_stuck_and_not_one_that_waits_its_turn(problem_after):
    began, may_end = threading.Event(), threading.Event()
    job = RepeatingJob("polling", lambda: began.set() or may_end.wait(), every_s=86_400)
    turn = threading.Thread(target=job.take_turn, daemon=True)
    turn.start()
    began.wait()

    assert problem_after(job, seconds=120) is None
    assert problem_after(job, seconds=3600) == 'the scheduler\'s job "polling" is stuck'
    may_end.set()
    turn.join()
    assert problem_after(job, seconds=3600) is None


def test_a_problem_that_is_no_longer_reported_is_forgotten(client, db):
    beat("stuck polling")
    Heartbeat.objects.update(at=timezone.now() - timedelta(minutes=2))
    beat("scheduler")
    assert client.get("/healthz").status_code == 200
