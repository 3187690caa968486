"""The commands that need no service, run as a user runs them."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from perfci.suite.reader import read_suite
from tests.support.plans import TOY_SUITE, speeds
from tests.support.processes import eventually, running_under


@pytest.fixture
def suite(tmp_path, toy_repository):
    path = tmp_path / "perfci.toml"
    path.write_text(TOY_SUITE)
    return path


def test_versus_shows_the_overhead_and_writes_reports_in_which_text_stays_text(
    perfci, suite, toy_repository, tmp_path
):
    head = toy_repository.commit(files=speeds(tpot_ms=40))
    label = "<script>@everyone | $x$"
    suite.write_text(TOY_SUITE.replace("rounds = 2", f'simulated = "{label}"', 1))
    report, summary = tmp_path / "report.html", tmp_path / "summary.md"
    done = perfci("versus", suite, "--json", "--report", report, "--summary", summary)
    assert done.returncode == 1, done.stderr
    comparison = json.loads(done.stdout)
    (scenario,) = comparison["scenarios"]
    assert (comparison["outcome"], comparison["head"]) == ("regressed", head)
    change = scenario["metrics"]["tpot_p50_ms"]
    assert 0 < change["low_pct"] <= change["change_pct"] <= change["high_pct"]
    assert scenario["overhead_pct"]["tpot_p50_ms"] > 100
    assert "% slower against plain" in done.stderr
    page = report.read_text()
    assert "<svg" in page
    assert "&lt;script&gt;@everyone" in page
    assert "<script" not in page
    # GitHub mentions nobody from inside a code block.
    before_code, _, after_code = summary.read_text().split("```")
    assert "@everyone" not in before_code + after_code
    assert "| median TPOT |" in summary.read_text()


def test_compare_passes_uncommitted_work_that_is_faster(perfci, suite, toy_repository):
    suite.write_text(TOY_SUITE.replace('reference = "plain"', ""))
    toy_repository.commit(files=speeds(tpot_ms=40))
    (toy_repository.path / "speed.json").write_text('{"tpot_ms": 10}')
    done = perfci("compare", suite, "--base", "HEAD", "--head", "WORKTREE", "--json")
    assert done.returncode == 0, done.stderr
    (scenario,) = json.loads(done.stdout)["scenarios"]
    assert (scenario["outcome"], scenario["causes"]) == ("improved", [])
    assert "overhead_pct" not in scenario


@pytest.mark.parametrize("head", ["HEAD", "WORKTREE"])
def test_revisions_mean_what_they_mean_in_the_clone_that_holds_the_suite(
    perfci, toy_repository, tmp_path, head
):
    pushed = toy_repository.commit(files=speeds(tpot_ms=40))
    clone, url = tmp_path / "clone", toy_repository.path.as_uri()
    toy_repository.git("clone", "-q", "--origin", "upstream", url, str(clone))
    text = TOY_SUITE.replace('reference = "plain"', "").replace('"repo"', f'"{url}/"')
    (clone / "perfci.toml").write_text(text)
    (clone / "speed.json").write_text('{"tpot_ms": 10}')
    if head == "HEAD":
        identity = ("-c", "user.name=Test Author", "-c", "user.email=author@example.org")
        toy_repository.git("-C", str(clone), *identity, "commit", "-qam", "Not pushed")

    done = perfci(
        "compare", clone / "perfci.toml", "--base", "upstream/main", "--head", head, "--json"
    )

    comparison = json.loads(done.stdout)
    assert (comparison["base"], comparison["outcome"]) == (pushed, "improved")


def test_versus_refuses_a_named_scenario_that_has_no_reference(perfci, suite, toy_repository):
    suite.write_text(f'{TOY_SUITE}\n[scenarios.alone]\nsubject = "mine"\n')
    done = perfci("versus", suite, "--scenario", "chat", "--scenario", "alone")
    assert (done.returncode, "scenarios.alone" in done.stderr) == (2, True)


def test_a_bisection_in_which_nothing_runs_has_failed_and_shows_why(perfci, suite, toy_repository):
    good, bad = (toy_repository.commit(files=speeds(exit_with=f"no {it}")) for it in "ab")
    done = perfci("bisect", suite, "--good", good, "--bad", bad, "--json")
    assert (done.returncode, json.loads(done.stdout)["outcome"]) == (3, "failed")
    assert "| no b" in done.stderr


def test_a_commit_that_gains_less_than_its_reference_has_regressed(perfci, suite, toy_repository):
    base = toy_repository.commit(files=speeds(tpot_ms=40, plain={"tpot_ms": 40}))
    head = toy_repository.commit(files=speeds(tpot_ms=30, plain={"tpot_ms": 10}))
    done = perfci("compare", suite, "--base", base, "--head", head, "--json")
    assert done.returncode == 1, done.stderr
    (scenario,) = json.loads(done.stdout)["scenarios"]
    assert scenario["overhead_change"]["tpot_p50_ms"]["outcome"] == "regressed"
    assert "further behind plain" in done.stderr


def test_bisect_steps_over_a_broken_commit_to_the_culprit(perfci, suite, toy_repository):
    suite.write_text(TOY_SUITE.replace('reference = "plain"', ""))
    settings = [{}, {}, {"exit_with": "broken"}, {}, {"tpot_ms": 40}, {"tpot_ms": 40}]
    commits = [toy_repository.commit(files=speeds(**each)) for each in settings]
    done = perfci("bisect", suite, "--good", commits[0], "--bad", "main", "--json")
    assert done.returncode == 1, done.stderr
    (finding,) = json.loads(done.stdout)["findings"]
    assert (finding["good"], finding["culprit"]) == (commits[3], commits[4])


def test_calibration_advises_a_line_that_a_suite_accepts(perfci, suite, toy_repository):
    toy_repository.commit(files=speeds())
    done = perfci("calibrate", suite, "--rounds", 5, "--json")
    (scenario,) = json.loads(done.stdout)["scenarios"]
    assert scenario["rounds"] == 5
    advice = next(line for line in done.stderr.splitlines() if line.startswith("min_effect_pct"))
    suite.write_text(TOY_SUITE.replace("min_effect_pct = 25", advice))
    advised_pct = read_suite(suite).scenarios["chat"].min_effect_pct_of("tpot_p50_ms")
    assert advised_pct == scenario["metrics"]["tpot_p50_ms"]["min_effect_pct"]


def test_a_calibration_that_fails_says_why_in_its_json(perfci, suite, toy_repository):
    toy_repository.commit(files=speeds(exit_with="no such model"))
    done = perfci("calibrate", suite, "--json")
    (scenario,) = json.loads(done.stdout)["scenarios"]
    assert (done.returncode, scenario["metrics"]) == (3, {})
    assert "no such model" in scenario["failure"]["log_tail"]
    assert "no such model" in done.stderr


def test_a_server_that_exits_gives_no_verdict_and_its_last_words(perfci, suite, toy_repository):
    toy_repository.commit(files=speeds(exit_with="no such model"))
    done = perfci("versus", suite, "--json")
    (scenario,) = json.loads(done.stdout)["scenarios"]
    assert (done.returncode, scenario["outcome"], scenario["metrics"]) == (3, "failed", {})
    assert "| no such model" in done.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_command_leaves_no_server(suite, toy_repository, perfci_home, stop):
    toy_repository.commit(files=speeds(never_ready=True))
    argv = [Path(sys.executable).with_name("perfci"), "versus", suite]

    def take_sigint():
        # A shell's background jobs inherit it ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(argv, stderr=subprocess.PIPE, preexec_fn=take_sigint) as command:
        eventually(lambda: any("server.py" in line for line in running_under(perfci_home)))
        command.send_signal(stop)
        assert b"Traceback" not in command.communicate(timeout=60)[1]
    eventually(lambda: not running_under(perfci_home))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["versus", "--commit", "nope"], 'unknown revision "nope"'),
        (["versus", "--scenario", "chta"], 'did you mean "chat"?'),
        (["versus", "--report", "/no/such/folder/r.html"], "does not exist"),
        (["bisect", "--good", "main", "--bad", "main~"], "not an ancestor"),
    ],
)
def test_bad_input_exits_2_with_a_message(perfci, suite, toy_repository, args, message):
    toy_repository.commit()
    toy_repository.commit()
    done = perfci(*args, suite)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
