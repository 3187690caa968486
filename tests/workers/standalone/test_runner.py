import shutil
import socket

import pytest

from perfci.errors import BadInput, PerfciError
from perfci.wire.results import Failure, RunResult
from tests.support.plans import TOY_SUITE, speeds
from workers.standalone import outages, runner
from workers.standalone.runner import Standalone


def host_of(tmp_path, text):
    (tmp_path / "perfci.toml").write_text(text)
    return Standalone(tmp_path / "perfci.toml", (), "none")


@pytest.mark.parametrize(
    ("table", "line", "words"),
    [
        ("[targets.plain]", 'repo = "absent"', "cannot fetch the repository"),
        ("[targets.plain]", 'rev = "v9"', 'unknown revision "v9"'),
        ("[targets.plain]", 'interpreter = "./absent"', "absent is not on this host"),
        ("[scenarios.chat.workload]", 'dataset = "absent.json"', "cannot be read"),
        ("[scenarios.chat.workload]", 'dataset = "perfci.toml"', "not JSON"),
    ],
)
def test_what_a_suite_names_in_vain_is_bad_input(repository, tmp_path, table, line, words):
    repository.commit()
    with pytest.raises(BadInput, match=words):
        host_of(tmp_path, TOY_SUITE.replace(table, f"{table}\n{line}"))


def test_a_remote_repository_that_was_fetched_serves_with_no_network(
    repository, tmp_path, monkeypatch, capsys
):
    head, url = repository.commit(), "https://example.invalid/toy"
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{repository.path}.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", url)
    remote = TOY_SUITE.replace('"repo"', f'"{url}"')
    assert host_of(tmp_path, remote).commit(None) == host_of(tmp_path, TOY_SUITE).commit(None)
    shutil.rmtree(repository.path)
    assert host_of(tmp_path, remote).commit(None) == head
    assert "what was fetched before" in capsys.readouterr().err
    with pytest.raises(BadInput, match="cannot fetch"):
        host_of(tmp_path, TOY_SUITE).commit(None)


class FakeTime:
    def __init__(self):
        self.now_s = 0

    def monotonic(self):
        return self.now_s

    def sleep(self, seconds):
        self.now_s += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(outages, "time", fake := FakeTime())
    return fake


def test_a_remote_that_refuses_is_tried_for_a_minute_and_then_named(tmp_path, clock):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"git://127.0.0.1:{not_listening.getsockname()[1]}/toy"
        with pytest.raises(PerfciError, match="git remote was out of reach") as raised:
            host_of(tmp_path, TOY_SUITE.replace('"repo"', f'"{url}"')).commit("main")
    assert (raised.value.exit_status, clock.now_s) == (3, 60)


@pytest.mark.parametrize(("outage_s", "state"), [(10, "done"), (600, "failed")])
def test_a_run_is_repeated_while_an_outage_is_short(tmp_path, clock, monkeypatch, outage_s, state):
    def run_rounds(*_, **__):
        if clock.now_s >= outage_s:
            return [RunResult(state="done")]
        failure = Failure(stage="install", reason="", cause="index")
        return [RunResult(state="failed", failure=failure)]

    monkeypatch.setattr(runner, "run_rounds", run_rounds)
    host = host_of(tmp_path, TOY_SUITE)
    result, _ = host.run(host.plan("track", host.scenarios[0], "0" * 40))
    assert result.state == state
    assert min(outage_s, 60) <= clock.now_s <= 60


def test_a_run_that_loses_a_node_says_so_and_is_repeated(tmp_path, monkeypatch, capsys):
    failure = Failure(stage="worker", reason="a Ray node was lost", cause="node-lost")
    results = [RunResult(state="failed", failure=failure), RunResult(state="done")]
    monkeypatch.setattr(runner, "run_rounds", lambda *_, **__: [results.pop(0)])
    host = host_of(tmp_path, TOY_SUITE)
    result, _ = host.run(host.plan("track", host.scenarios[0], "0" * 40))
    assert result.state == "done"
    assert "perfci: a Ray node was lost. Trying again." in capsys.readouterr().err


def test_the_whole_log_of_a_failed_start_is_kept(toy_repository, tmp_path, capsys):
    lines = [f"line {number}" for number in range(500)]
    head = toy_repository.commit(files=speeds(exit_with="\n".join(lines)))
    host = host_of(tmp_path, TOY_SUITE)
    _, kept = host.run(host.plan("track", host.scenarios[0], head))
    assert (kept / "failure.log").read_text().splitlines() == lines
    assert str(kept / "failure.log") in capsys.readouterr().err


def test_a_scenario_for_gpus_gives_way_to_its_stand_in_unless_it_is_asked_for(tmp_path, capsys):
    stand_in = '[scenarios.cpu]\nsubject = "mine"\ndevice = "simulated"\nstands_for = "chat"\n'
    host = host_of(tmp_path, TOY_SUITE.replace("gpus_per_instance = 0", "") + stand_in)
    assert [scenario.name for scenario in host.scenarios] == ["cpu"]
    assert "chat: left out" in capsys.readouterr().err
    assert Standalone(host.path, ["chat"], "none").scenarios[0].name == "chat"
