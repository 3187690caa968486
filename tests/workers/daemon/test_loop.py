"""A real worker's loop against the real API."""

import errno
import json
import os
import shutil
import threading
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.utils import timezone

from dashboard.actions.projects import save_project
from dashboard.models import Run, Token, Worker
from dashboard.scheduling.fleet_problems import fleet_problems
from dashboard.scheduling.tracking import track
from dashboard.summaries.fleet import reasons_for_waiting, worker_statuses
from perfci.system.api_client import Remote, ServiceUnavailable, Unauthorized
from perfci.system.broker import Broker
from perfci.wire.claims import Offer
from perfci.wire.results import Failure, RunResult
from tests.support.processes import eventually
from tests.support.stored import suite_text
from workers.daemon import loop
from workers.daemon.attempt import Attempt, SharedLocks, ask_for_run
from workers.daemon.loop import WorkLoop
from workers.daemon.spool import Spool
from workers.daemon.tasks import RunTasks
from workers.failures import failed_result
from workers.placement.local import LocalPlacement
from workers.runner import rounds

NO_ROOM = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
ONE_QUICK_ROUND = """
rounds = 1
min_effect_pct = 99
watch = ["error_rate_pct"]
workload = { concurrency = 1, requests = 1, warmup_requests = 0, output_tokens = 2 }
"""


@pytest.fixture
def worker(live_server, toy_repository, tmp_path):
    for _ in range(2):
        toy_repository.commit(files={"speed.json": json.dumps({})})
    suite = suite_text(toy_repository, scenario=ONE_QUICK_ROUND)
    track(save_project(suite, "perfci.toml", None)[0], "..")
    remote = Remote(live_server.url, Token.issue("worker", "worker"))
    placement, spool = LocalPlacement(()), Spool(tmp_path / "spool")
    offer = Offer(
        identity="1",
        name="box",
        version="0.1",
        testbed=placement.testbed,
    )
    working = WorkLoop(remote, offer, spool, placement, RunTasks(Broker("tests")))
    return SimpleNamespace(
        remote=remote, offer=offer, spool=spool, placement=placement, loop=working
    )


def test_a_plan_that_the_worker_cannot_read_fails_its_run_and_says_to_upgrade(worker, monkeypatch):
    class OtherPlan(loop.Plan):
        key_that_the_service_lacks: int

    monkeypatch.setattr(loop, "Plan", OtherPlan)

    worker.loop.claim_work()

    assert ["Upgrade the worker" in run.failure.reason for run in Run.objects.all()] == [True] * 2


def test_a_plan_that_the_service_cannot_read_either_still_ends_its_run(worker):
    for run in Run.objects.all():
        run.plan_json["scenario"]["key_from_the_future"] = 1
        run.save()
    # A worker whose result is refused would retry for ever.
    give_up = threading.Timer(20, worker.loop.stopping.set)
    give_up.start()

    worker.loop.claim_work()

    give_up.cancel()
    assert ["cannot read this plan" in run.failure.reason for run in Run.objects.all()] == [
        True
    ] * 2


def test_a_worker_with_a_full_disk_claims_nothing(worker, monkeypatch, caplog):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))

    worker.loop.claim_work()

    assert set(Run.objects.values_list("state", flat=True)) == {"queued"}
    assert "make room" in caplog.text


def test_a_worker_whose_disk_has_no_inodes_left_claims_nothing(worker, monkeypatch):
    no_inodes = os.statvfs_result([4096, 4096, 10**9, 10**9, 10**9, 10**6, 0, 0, 0, 255])
    monkeypatch.setattr(os, "statvfs", lambda path: no_inodes)

    worker.loop.claim_work()

    assert set(Run.objects.values_list("state", flat=True)) == {"queued"}


@pytest.mark.slow
def test_what_a_full_disk_cannot_hold_goes_straight_to_the_service(worker, monkeypatch):
    def add(path, body):
        raise NO_ROOM

    monkeypatch.setattr(worker.spool, "add", add)

    worker.loop.claim_work()

    assert [(run.state, run.attempt, run.rounds) for run in Run.objects.all()] == [
        ("done", 1, 1)
    ] * 2
    assert "samples.npz" in Run.objects.first().trials.get().files()


def test_a_run_that_meets_a_full_disk_is_tried_again_and_blames_no_commit(
    worker, monkeypatch, settings
):
    settings.LEASE_S = 0.1
    failure = Failure(stage="build", reason="it failed", arm="head", log_tail=str(NO_ROOM))
    monkeypatch.setattr(rounds, "run_rounds", lambda *_, **__: [failed_result(failure)])

    worker.loop.claim_work()

    run = Run.objects.first()
    assert (run.state, run.attempt, run.lost_leases) == ("failed", 4, 0)
    assert (run.failure.stage, run.failure.arm) == ("worker", None)
    assert "disk space" in run.failure.reason


def test_claims_whose_answers_are_lost_cost_the_run_none_of_its_tries(worker, monkeypatch):
    call = worker.remote.call

    def lose_the_answer(*args, **options):
        call(*args, **options)
        raise ServiceUnavailable("reset")

    monkeypatch.setattr(worker.remote, "call", lose_the_answer)

    for _ in range(6):
        worker.loop.claim_work()

    run = Run.objects.earliest("id")
    assert (run.state, run.attempt, run.lost_leases) == ("running", 6, 0)


def test_the_lease_is_renewed_until_the_result_is_sent(worker, monkeypatch, settings):
    settings.LEASE_S = 1
    call, sending, renewed = worker.remote.call, threading.Event(), threading.Event()
    waits = []

    def send_slowly(method, path, **options):
        if path.endswith("lease") and sending.is_set():
            renewed.set()
        if path.endswith("result"):
            sending.set()
            waits.append(renewed.wait(30))
        return call(method, path, **options)

    monkeypatch.setattr(worker.remote, "call", send_slowly)
    monkeypatch.setattr(rounds, "run_rounds", lambda *_, **__: [RunResult(state="done")])

    worker.loop.claim_work()

    assert waits == [True, True]


def test_a_revoked_token_stops_the_worker(worker):
    Token.objects.get().revoke()

    worker.loop.claim_work()

    assert worker.loop.stopping.is_set()
    with pytest.raises(Unauthorized, match="PERFCI_TOKEN"):
        worker.loop.end()


def test_an_attempt_shares_locks_and_learns_that_it_was_cancelled(worker):
    attempt = Attempt(worker.remote, worker.spool, ask_for_run(worker.remote, worker.offer))
    locks = SharedLocks([attempt])
    assert locks.get("aa") is None

    locks.put("aa", "ff", "numpy==2.0")

    assert locks.put("aa", "ff", "numpy==2.1") == locks.latest("ff") == "numpy==2.0"
    attempt.renew_lease()
    assert not attempt.cancelled.is_set()
    Run.objects.get(state="running").cancel("superseded")
    attempt.renew_lease()
    assert attempt.cancelled.is_set()


@pytest.mark.slow
def test_a_worker_that_is_stopped_in_mid_run_loses_none_of_its_whole_rounds(worker, monkeypatch):
    Run.objects.latest("id").cancel("one will do")
    run = Run.objects.get(state="queued")
    run.plan_json["scenario"]["rounds"] = 3
    run.save()
    report_trial = Attempt.report_trial

    def stop_after_the_second(attempt, trial, files):
        report_trial(attempt, trial, files)
        if trial.round == 1:
            attempt.abandon()

    monkeypatch.setattr(Attempt, "report_trial", stop_after_the_second)

    worker.loop.claim_work()

    run.refresh_from_db()
    assert (run.state, run.attempt, run.verdict.rounds) == ("done", 2, 3)
    assert [trial.measured_in for trial in run.trials.order_by("round")] == [1, 1, None]


def test_a_run_that_will_not_stop_is_handed_back_and_holds_up_no_exit(worker, monkeypatch):
    began, may_end = threading.Event(), threading.Event()

    def hang(*_, **__):
        began.set()
        may_end.wait()
        return [RunResult(state="cancelled")]

    monkeypatch.setattr(rounds, "run_rounds", hang)
    monkeypatch.setattr(loop, "STOP_WITHIN_S", 0)
    working = threading.Thread(target=worker.loop.claim_work, daemon=True)
    working.start()
    began.wait()

    worker.loop.end()

    eventually(lambda: set(Run.objects.values_list("state", flat=True)) == {"queued"})
    may_end.set()
    working.join()


def test_a_server_that_dies_of_the_signal_that_stops_its_worker_blames_no_commit(
    worker, monkeypatch
):
    def be_preempted(*_, **__):
        worker.loop.stopping.set()
        return [failed_result(Failure(stage="measure", reason="exited with 143", arm="head"))]

    monkeypatch.setattr(rounds, "run_rounds", be_preempted)

    worker.loop.claim_work()

    assert list(Run.objects.values_list("state", "lost_leases")) == [("queued", 0)] * 2


def test_the_workloads_of_one_launch_are_claimed_and_carried_out_together(worker, monkeypatch):
    Run.objects.update(launch_key="same")
    together = []

    def run_rounds(orders, *_, **__):
        together.append(len(orders))
        return [RunResult(state="done")] * len(orders)

    monkeypatch.setattr(rounds, "run_rounds", run_rounds)

    worker.loop.claim_work()

    assert together == [2]
    assert list(Run.objects.values_list("state", "sharers")) == [("done", 2)] * 2


def test_runs_wait_while_another_process_holds_the_gpus_and_people_are_told(worker, monkeypatch):
    taken = ["process 7 holds 90% of the memory of GPU 0"]
    placement = LocalPlacement(["0"])
    monkeypatch.setattr(placement, "occupations", lambda: taken)
    monkeypatch.setattr(rounds, "run_rounds", lambda *_, **__: [RunResult(state="done")])
    working = WorkLoop(
        worker.remote, worker.offer, worker.spool, placement, RunTasks(Broker("tests"))
    )
    Run.objects.filter(pk=Run.objects.latest("id").pk).update(gpus=0)

    working.claim_work()

    on_gpus, on_the_cpu = Run.objects.order_by("id")
    assert (on_gpus.attempt, on_the_cpu.state) == (0, "done")
    assert taken[0] in reasons_for_waiting([on_gpus])[0]
    assert [taken[0] in problem.detail for problem in fleet_problems()] == [True]

    taken.clear()
    working.claim_work()

    assert (set(Run.objects.values_list("state", flat=True)), fleet_problems()) == ({"done"}, [])


def test_a_worker_for_one_run_takes_one_and_is_not_missed(worker, monkeypatch):
    monkeypatch.setattr(rounds, "run_rounds", lambda *_, **__: [RunResult(state="done")])
    offer = worker.offer.model_copy(update={"once": True})

    WorkLoop(
        worker.remote, offer, worker.spool, worker.placement, RunTasks(Broker("tests"))
    ).claim_work()

    assert [run.state for run in Run.objects.order_by("id")] == ["done", "queued"]
    assert (worker_statuses(), Worker.present().exists()) == ([], False)
    Worker.objects.update(seen_at=timezone.now() - timedelta(hours=1))
    assert fleet_problems() == []


def test_a_run_waits_until_a_worker_has_the_tools_that_it_needs(worker, monkeypatch):
    monkeypatch.setattr(rounds, "run_rounds", lambda *_, **__: [RunResult(state="done")])
    monkeypatch.setattr(loop, "which", lambda name: True)
    monkeypatch.setattr(loop, "can_count", lambda: False)
    Run.objects.filter(pk=Run.objects.earliest("id").pk).update(tools="containers,counter")

    worker.loop.claim_work()

    counted, timed = Run.objects.order_by("id")
    assert (counted.attempt, timed.state) == (0, "done")
    assert "apt install valgrind" in reasons_for_waiting([counted])[0]

    monkeypatch.setattr(loop, "can_count", lambda: True)
    worker.loop.claim_work()

    assert set(Run.objects.values_list("state", flat=True)) == {"done"}
