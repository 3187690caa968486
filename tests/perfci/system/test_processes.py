import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from perfci.system.processes import ProcessTree, reap_leftovers
from tests.support.processes import AS_ANOTHER_USER, eventually, running_under, unable_to_signal

# Ignores SIGTERM, and leaves a daemon in a session of its own whose parent is gone.
STUBBORN = "trap '' TERM; (setsid sleep 600 &); touch started; sleep 600"
OWNER = f"""
import sys, time
from perfci.system.processes import ProcessTree
tree = ProcessTree(["sh", "-c", {STUBBORN!r}], cwd=sys.argv[1], stop_grace_s=0.1,
                   stop_argv=["touch", "stopped"], cleanup_argv=["touch", sys.argv[1] + "/cleaned"])
print(tree.pid, flush=True)
time.sleep(600)
"""


@pytest.fixture
def owner(tmp_path):
    argv = [sys.executable, "-c", OWNER, tmp_path]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
        process.supervisor_pid = int(process.stdout.readline())
        eventually((tmp_path / "started").exists)
        yield process
        process.kill()


def test_stopping_ends_daemons_and_processes_that_ignore_sigterm(tmp_path):
    with ProcessTree(["sh", "-c", STUBBORN], cwd=tmp_path, stop_grace_s=0.1):
        eventually((tmp_path / "started").exists)
        assert running_under(tmp_path)
    assert running_under(tmp_path) == []


def test_the_grace_can_be_shortened_when_stopping(tmp_path):
    with ProcessTree(["sh", "-c", STUBBORN], cwd=tmp_path, stop_grace_s=100) as tree:
        eventually((tmp_path / "started").exists)
        tree.ask_to_stop(0.1)
        assert tree.wait(60) == 128 + signal.SIGKILL


def test_a_command_that_exits_gives_its_status_and_takes_its_children_along(tmp_path):
    log = tmp_path / "log"
    with ProcessTree(
        ["sh", "-c", "sleep 600 & echo bye; exit 7"], cwd=tmp_path, log_path=log
    ) as tree:
        assert tree.wait(60) == 7
        assert running_under(tmp_path) == []
    assert log.read_text() == "bye\n"


def test_a_missing_program_is_said_in_the_log(tmp_path):
    with ProcessTree(["no-such-program"], log_path=tmp_path / "log") as tree:
        assert tree.wait(60) == 127
    assert "cannot run no-such-program" in (tmp_path / "log").read_text()


def test_a_tree_ends_though_its_stop_command_fails_and_its_log_is_full(tmp_path):
    argv, full = ["sh", "-c", "touch started; sleep 600"], Path("/dev/full")
    with ProcessTree(argv, cwd=tmp_path, log_path=full, stop_argv=["no-such-program"]):
        eventually((tmp_path / "started").exists)
    assert running_under(tmp_path) == []


def test_a_killed_owner_leaves_nothing_and_the_stop_command_still_runs(owner, tmp_path):
    owner.kill()
    eventually(lambda: not running_under(tmp_path))
    assert (tmp_path / "stopped").exists()
    assert (tmp_path / "cleaned").exists()


def test_leftovers_are_reaped_when_the_supervisor_was_killed_too(owner, tmp_path):
    os.kill(owner.supervisor_pid, signal.SIGKILL)
    owner.kill()
    owner.wait()
    assert running_under(tmp_path)
    assert reap_leftovers() >= 2
    assert (tmp_path / "cleaned").exists()
    eventually(lambda: not running_under(tmp_path))


def test_the_tree_of_a_living_owner_is_no_leftover(owner, tmp_path):
    assert reap_leftovers() == 0
    assert running_under(tmp_path)


STOPS_ANOTHER_USERS = """
import sys, time
from perfci.system.processes import ProcessTree, descendants_of
with ProcessTree(["sh", "-c", sys.argv[1]], stop_grace_s=0.1) as tree:
    while not any(each.name() == "sleep" for each in descendants_of([tree.pid])):
        time.sleep(0.01)
print(*tree.left_running)
"""


@pytest.mark.parametrize("line", ["exec {} sleep 60 >&-", "{} sleep 60 >&- & wait"])
def test_a_process_that_cannot_be_signalled_is_left_and_named(line):
    argv = [sys.executable, "-c", STOPS_ANOTHER_USERS, line.format(AS_ANOTHER_USER)]
    said = subprocess.check_output([*unable_to_signal(), *argv], timeout=50)
    left = psutil.Process(int(said))
    assert left.name() == "sleep"
    left.kill()
