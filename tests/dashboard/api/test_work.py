import errno
import os

import pytest

from dashboard.actions.projects import save_project
from dashboard.models import Run, Trial
from dashboard.scheduling.tracking import track
from perfci.wire.claims import LockText, Renewal
from perfci.wire.results import Failure, RunResult
from tests.support.scripted_worker import ScriptedWorker
from tests.support.stored import suite_text


@pytest.fixture
def worker(db, repository):
    repository.commit(), repository.commit()
    text = suite_text(repository, scenario='reference = "plain"')
    track(save_project(text, "perfci.toml", None)[0], "..")
    return ScriptedWorker()


def test_uploads_sent_twice_count_once(worker):
    held = worker.claim()

    for _ in range(2):
        worker.put(held, "files/0/head/server.log", b"\xff\x00 not JSON")
        worker.carry_out(held)

    run = Run.objects.get(pk=held.run)
    assert (run.state, run.rounds, run.trials.count()) == ("done", 3, 6)
    [(name, path)] = run.trials.get(round=0, arm="head").files().items()
    assert (name, path.read_bytes()) == ("server.log", b"\xff\x00 not JSON")


def test_a_round_counts_only_when_whole(worker):
    held = worker.claim()

    for trial in worker.simulate(held).trials[:3]:
        worker.put(held, "trial", trial)

    assert Run.objects.get(pk=held.run).rounds == 1


def test_a_worker_can_write_only_to_the_attempt_that_it_claimed(worker):
    held, other = worker.claim(), ScriptedWorker()
    other.claim()
    writes = {
        "lease": Renewal(),
        "trial": worker.simulate(held).trials[0],
        "files/0/head/server.log": b"log",
        "result": RunResult(state="done"),
        "locks/ab": LockText(family="cd", text="numpy==2"),
    }
    never_made = held.model_copy(update={"attempt": 2})

    for path, body in writes.items():
        assert other.put(held, path, body).status_code == 404
        assert worker.put(never_made, path, body).status_code == 404
    assert (Run.objects.get(pk=held.run).state, Trial.objects.count()) == ("running", 0)


@pytest.mark.parametrize("path", ["0/head/..", "0/head/.hidden", "0/../log", "-1/head/log"])
def test_a_file_stays_in_its_trials_folder(worker, perfci_home, path):
    answer = worker.put(worker.claim(), f"files/{path}", b"log")

    assert answer.status_code == 422
    assert not list(perfci_home.glob("trials/*"))


def test_a_file_past_the_limit_is_refused_unread(worker):
    url = worker.url(worker.claim(), "files/0/head/server.log")

    assert worker.http.put(url, b"log", CONTENT_LENGTH=str(2**30)).status_code == 413


def test_a_file_that_the_disk_has_no_room_for_is_asked_for_again(worker, monkeypatch):
    def no_room(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    held = worker.claim()
    monkeypatch.setattr(os, "fsync", no_room)

    assert worker.put(held, "files/0/head/server.log", b"log").status_code == 507


def test_a_log_with_nul_in_it_is_stored(worker):
    held = worker.claim()
    failure = Failure(stage="launch", reason="it exited", log_tail="a\0b")

    worker.put(held, "result", RunResult(state="failed", failure=failure))

    assert Run.objects.get(pk=held.run).failure.log_tail == "a\N{REPLACEMENT CHARACTER}b"


def test_the_first_lock_stored_stands_for_every_worker(worker):
    other = ScriptedWorker()
    held, others = worker.claim(), other.claim()
    assert worker.http.get(worker.url(held, "locks/aa")).status_code == 204

    worker.put(held, "locks/aa", LockText(family="ff", text="numpy==2.0"))
    second = other.put(others, "locks/aa", LockText(family="ff", text="numpy==2.1"))
    other.put(others, "locks/bb", LockText(family="ff", text="numpy==2.2"))

    assert second.json()["text"] == "numpy==2.0"
    assert worker.http.get(worker.url(held, "lock-families/ff")).json()["text"] == "numpy==2.2"


def test_untrusted_code_stores_no_lock(worker):
    held = worker.claim()
    Run.objects.update(trusted=False)

    assert worker.put(held, "locks/aa", LockText(family="ff", text="evil")).status_code == 409
