"""Runs on a host that is busy, or that cannot end its servers."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from perfci.system.processes import ProcessTree
from tests.support.plans import TOY_SUITE, plan_for, speeds
from tests.support.processes import AS_ANOTHER_USER, unable_to_signal
from workers.placement.local import LocalPlacement
from workers.runner.round_loop import Order
from workers.runner.rounds import run_rounds

CPU_BOUND = {"ttft_ms": 0, "tpot_ms": 0, "spin_ms": 5}
ONE_STREAM = (
    TOY_SUITE.replace('reference = "plain"', "")
    .replace("concurrency = 4", "concurrency = 1")
    .replace("requests = 4", "requests = 3")
)


@pytest.fixture
def one_cpu():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(before)})
    yield
    os.sched_setaffinity(0, before)


def compare_beside_busy_loops(repository, base, head, loops_during):
    """`loops_during` gives the number of busy loops while each commit's trials run."""
    with ExitStack() as loops:

        def on_progress(progress):
            loops.close()
            for commit, count in loops_during.items():
                if progress.activity.startswith("round") and commit[:7] in progress.activity:
                    line = "while :; do :; done & " * count + "wait"
                    loops.enter_context(ProcessTree(["sh", "-c", line]))

        plan = plan_for(repository, head, ONE_STREAM, kind="compare", base=base)
        return run_rounds(
            [Order(plan, lambda *_: None)], LocalPlacement(()), on_progress=on_progress
        )[0]


def test_load_during_heads_trials_is_no_regression(toy_repository, one_cpu):
    base = toy_repository.commit(files=speeds(**CPU_BOUND))
    head = toy_repository.commit(files={"README": "Nothing that runs."})
    # Enough to stand out beside whatever else the machine runs.
    result = compare_beside_busy_loops(toy_repository, base, head, {head: 20})
    assert (result.verdict.outcome, result.verdict.host_too_busy) == ("inconclusive", True)
    assert "the host was busy" in next(iter(result.verdict.void_rounds.values()))


def test_a_regression_is_still_found_under_even_load(toy_repository, one_cpu):
    base = toy_repository.commit(files=speeds(**CPU_BOUND))
    head = toy_repository.commit(files=speeds(**CPU_BOUND | {"spin_ms": 30}))
    result = compare_beside_busy_loops(toy_repository, base, head, {base: 2, head: 2})
    assert result.verdict.outcome == "regressed"


def test_a_run_whose_server_cannot_be_signalled_ends_and_names_it(toy_repository):
    folder = toy_repository.path
    line = f"sh -c '{AS_ANOTHER_USER} sleep 200 & exec {sys.executable} server.py $0' {{port}}"
    text = TOY_SUITE[TOY_SUITE.index("[targets") :].replace("{python} server.py {port}", line, 1)
    for name, content in {**speeds(), "perfci.toml": text}.items():
        (folder / name).write_text(content)
    argv = [
        *unable_to_signal(),
        Path(sys.executable).with_name("perfci"),
        "versus",
        folder,
        "--json",
    ]
    done = subprocess.run(argv, capture_output=True, timeout=150)
    failure = json.loads(done.stdout)["scenarios"][0]["failure"]
    left = psutil.Process(int(re.search(r"process (\d+) \(sleep\)", failure["reason"])[1]))
    assert left.cmdline() == ["sleep", "200"]
    left.kill()
    assert (done.returncode, failure["arm"]) == (3, None)
