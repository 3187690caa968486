import pytest

from dashboard.models import Point, Run
from dashboard.scheduling.tracking import track
from perfci.wire.claims import Resumption
from perfci.wire.results import Failure, RunResult
from tests.support.scripted_worker import ScriptedWorker


@pytest.fixture
def interrupted(add):
    """A worker whose first attempt made two of three rounds, and its second claim."""
    track(add(), "main")
    worker = ScriptedWorker()
    first = worker.claim()
    result = worker.simulate(first)
    worker.put(first, "files/0/head/server.log", b"the first round's log")
    for trial in result.trials[:2]:
        worker.put(first, "trial", trial)
    return worker, first, worker.claim(), result


def test_resumed_rounds_count_once_and_keep_their_files(interrupted):
    worker, first, second, result = interrupted
    assert (second.earlier_attempt, second.earlier_trials) == (1, result.trials[:2])

    for _ in range(2):
        worker.put(second, "resumed", Resumption(attempt=1, rounds=(0, 1)))
        worker.put(first, "trial", result.trials[1])
    worker.put(second, "trial", result.trials[2])
    worker.put(second, "result", result)

    run = Run.objects.get()
    assert (run.state, run.rounds, run.trials.count()) == ("done", 3, 3)
    point = Point.objects.get(series__metric="tpot_p50_ms")
    assert point.rounds == [trial.metrics["tpot_p50_ms"] for trial in result.trials]
    assert run.trials.get(round=0).files()["server.log"].read_text() == "the first round's log"


def test_rounds_outlast_several_interruptions_and_a_late_word_moves_none(interrupted):
    worker, _, second, result = interrupted
    worker.put(second, "resumed", Resumption(attempt=1, rounds=(0,)))
    worker.put(second, "trial", result.trials[2])

    third = worker.claim()
    worker.put(second, "resumed", Resumption(attempt=1, rounds=(1,)))
    worker.put(third, "resumed", Resumption(attempt=third.earlier_attempt, rounds=(0, 1, 2)))

    counted = Run.objects.get().trials.filter(attempt=3).order_by("round")
    assert [(trial.round, trial.measured_in) for trial in counted] == [(0, 1), (2, 2)]


def test_the_whole_log_of_a_failed_start_is_kept(interrupted):
    worker, _, second, _ = interrupted
    log = b"a line\n" * 100_000

    worker.put(second, "failure-log", log)
    worker.put(
        second, "result", RunResult(state="failed", failure=Failure(stage="launch", reason=""))
    )

    assert Run.objects.get().failure_log.read_bytes() == log
