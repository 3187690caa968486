"""The demo's repository, counted by real launches under Valgrind."""

import json

import pytest

from dashboard.demo.repository import COUNTED, build_demo
from perfci.diagnose.counts import COUNTS_NAME, WindowCounts
from perfci.metrics import GAP_INSTRUCTIONS, INSTRUCTIONS
from perfci.system.valgrind import can_count
from workers.standalone.runner import Standalone

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not can_count(), reason="needs Valgrind and a C compiler"),
]


def test_the_incident_is_caught_in_one_round_and_a_stored_base_is_not_launched_again(tmp_path):
    suite = build_demo(tmp_path, COUNTED)
    # A step is 10 s long, and nobody waits for it.
    text = suite.read_text().replace("step_ms = 10", "step_ms = 10000")
    suite.write_text(text.replace('reference = "engine"', "").replace("= 24", "= 12"))
    host = Standalone(suite, (), "none")

    def compared(head):
        plan = host.plan("compare", host.scenarios[0], host.commit(head), host.commit("main~3"))
        (found,) = host.compare([plan], always_profile=False).scenarios
        return found

    found = compared("main~2")
    verdict = found.result.verdict
    assert (verdict.outcome, verdict.rounds) == ("regressed", 1)
    assert verdict.metrics[GAP_INSTRUCTIONS].outcome == "regressed"
    assert abs(verdict.metrics[INSTRUCTIONS].change_pct) < 2
    cause = found.profile.diagnosis.causes[0]
    assert (cause.kind, cause.function, cause.file) == (
        "synchronous-output-processing",
        "process_model_outputs",
        "engine.py",
    )
    assert all(trial.is_stored for trial in found.profile.trials)
    # Two waves of eight requests take 24 steps, and the first request may get one to itself.
    for arm in ("base", "head"):
        (server,) = WindowCounts.load(found.files / f"0-{arm}" / COUNTS_NAME).processes
        assert 24 <= server.steps <= 27
    assert "tpot" not in json.dumps(verdict.typical)

    again = compared("main").result
    assert {trial.arm: trial.is_stored for trial in again.trials} == {"base": True, "head": False}
    assert again.verdict.outcome == "regressed"
