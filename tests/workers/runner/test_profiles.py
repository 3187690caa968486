import threading
from types import SimpleNamespace

import pytest

from tests.support.plans import TOY_SUITE, plan_for, speeds
from workers.placement.local import LocalPlacement
from workers.probes import torch_tracer
from workers.runner import profiles
from workers.runner.round_loop import Order
from workers.runner.rounds import run_rounds

DIES_WHEN_TRACED = """
    def do_POST(self):
        if self.path == "/start_profile":
            os._exit(3)
"""


class ThreadThatRunsAtOnce(threading.Thread):
    def start(self):
        super().start()
        self.join()


@pytest.mark.slow
def test_a_server_that_dies_under_the_torch_profiler_keeps_its_stacks(toy_repository, monkeypatch):
    monkeypatch.setattr(profiles, "MIN_SAMPLING_S", 1)
    monkeypatch.setattr(profiles, "_engine_urls", lambda running: list(running.urls))
    # The request to start tracing then arrives before the load does.
    in_turn = SimpleNamespace(Event=threading.Event, Thread=ThreadThatRunsAtOnce)
    monkeypatch.setattr(torch_tracer, "threading", in_turn)
    server = (toy_repository.path / "server.py").read_text()
    server = server.replace("\n    def do_POST(self):\n", DIES_WHEN_TRACED)
    commit = toy_repository.commit(files={**speeds(tpot_ms=40), "server.py": server})
    plan = plan_for(toy_repository, commit, TOY_SUITE).model_copy(update={"kind": "profile"})
    (result,) = run_rounds([Order(plan, lambda *_: None)], LocalPlacement(()))
    assert result.state == "done"
    assert any("broke while it was traced" in note for note in result.diagnosis.notes)
