"""Many workloads on the same launches, against a real server."""

import json
from pathlib import Path

import pytest

from perfci.report.comparison import Comparison
from perfci.report.grid import grid_summary
from perfci.report.html import render_report
from perfci.report.markdown import comparison_report
from workers.standalone.runner import Standalone

SERVER = Path(__file__).parents[2] / "support" / "chat_server.py"
SUITE = """
[project]
name = "toy"
repo = "{repo}"

[targets.mine]
kind = "command"
command = "{{python}} chat_server.py {{port}}"
ready = "/health"

[scenarios.chat]
subject = "mine"
gpus_per_instance = 0
workloads = {workloads}
max_rounds = {rounds}
watch = ["error_rate_pct"]
"""


@pytest.fixture
def compare(repository, tmp_path):
    def compare_settings(workloads, base, head, rounds=1):
        files = {"chat_server.py": SERVER.read_text()}
        sides = [
            repository.commit(files=files | {"speed.json": json.dumps(s)}) for s in (base, head)
        ]
        text = SUITE.format(repo=repository.path, workloads=json.dumps(workloads), rounds=rounds)
        (tmp_path / "perfci.toml").write_text(text)
        host = Standalone(tmp_path / "perfci.toml", ["chat"], "none")
        plans = [host.plan("compare", each, sides[1], sides[0]) for each in host.scenarios]
        return {found.label: found for found in host.run_all(plans)}

    return compare_settings


@pytest.mark.slow
def test_one_launch_serves_all_and_what_a_side_refuses_is_left_out_or_fails(compare):
    found = compare(
        ["plain", "long-prompts", "logprobs", "penalties", "images", "stop-strings"],
        base={"refuses": ["image_url", "presence_penalty"]},
        head={"refuses": ["image_url", "logprobs"], "context": 4096},
    )
    assert [name for name, each in found.items() if each.is_left_out] == ["penalties", "images"]
    refused, shorter = found["logprobs"].result.failure, found["long-prompts"].result.failure
    assert (refused.arm, refused.cause, shorter.arm) == ("head", "commit", "head")
    assert "this model cannot do that" in refused.reason
    assert "refuses requests of about 7,048 tokens, which base serves" in shorter.reason
    launches = {t.commands[0].argv for each in found.values() for t in each.result.trials}
    assert len(launches) == 2

    comparison = Comparison(tuple(found.values()))
    assert [each["name"] for each in comparison.as_json()["left_out"]] == [
        "chat-penalties",
        "chat-images",
    ]
    assert comparison.outcome == "failed"
    for report in (comparison_report(comparison), render_report(comparison)):
        assert "Left out images" in report


@pytest.mark.slow
def test_a_head_that_takes_longer_requests_is_measured_at_the_length_that_base_takes(compare):
    (found,) = compare(["long-prompts"], base={"context": 2048}, head={"context": 8192}).values()
    last_round = found.result.trials[-2:]
    assert found.result.verdict.rounds == 1
    assert all("about 1,798 tokens" in " ".join(trial.notes) for trial in last_round)


@pytest.mark.slow
def test_a_workload_that_kills_the_server_fails_alone(compare):
    found = compare(["plain", "logprobs", "penalties"], base={}, head={"dies_on": "logprobs"})
    assert [each.result.state for each in found.values()] == ["done", "failed", "done"]
    assert "exited with status 7" in found["logprobs"].result.failure.reason


@pytest.mark.slow
def test_a_server_that_takes_no_workload_fails(compare):
    found = compare(["plain", "images"], base={"refuses": [" "]}, head={"refuses": [" "]})
    assert [(each.outcome, each.is_left_out) for each in found.values()] == [("failed", False)] * 2


@pytest.mark.slow
def test_a_leak_of_dropped_streams_and_a_cap_show_where_they_should(compare):
    found = compare(
        ["soak", "cancelled", "many-streams"],
        base={"tpot_ms": 5, "max_streams": 90},
        head={"tpot_ms": 5, "max_streams": 70, "leak_dropped_kib": 60},
        rounds=4,
    )
    outcomes = {
        label: {metric: change.outcome for metric, change in each.result.verdict.metrics.items()}
        for label, each in found.items()
    }
    assert outcomes["soak"]["memory_per_request_kib"] != "regressed"
    assert outcomes["cancelled"]["memory_per_request_kib"] == "regressed"
    kept_kib = found["cancelled"].result.verdict.typical["head"]["memory_per_request_kib"]
    assert kept_kib == pytest.approx(60, rel=0.25)
    assert "\N{RIGHTWARDS ARROW} 70" in grid_summary(list(found.values())).table[-1][-1]
