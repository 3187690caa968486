import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import workers
from perfci.system.valgrind import can_count
from workers.failures import StageFailed
from workers.probes.counting.counter import Counter
from workers.probes.counting.tables import read_table

needs_valgrind = pytest.mark.skipif(not can_count(), reason="needs Valgrind and a C compiler")

PROGRAM = """
import os, sys
from perfci_counting import Lockstep
from perfci_device.answers import Model

def spin(times):
    for _ in range(times):
        pass

def cöpy(history):
    return list(history)

def in_a_child():
    spin(10)

def spin_for_the_device():
    return sum(range(2_000))

class Tokenizer:
    eos_token_id = 0
    def encode(self, text, **_):
        return [spin_for_the_device()]
    def decode(self, tokens):
        return ""

def step(device, history):
    device.launch(0.02)
    sorted(range(3), key=lambda _: spin(200) or 0)
    device.wait()
    cöpy(history)

device, history = Lockstep(), [0] * 10_000
print(flush=True)
for line in sys.stdin:
    Model(Tokenizer())
    for _ in range(10):
        step(device, history * int(line))
    if not os.fork():
        in_a_child()
        os._exit(0)
    os.wait()
    print(flush=True)
"""


@pytest.fixture(scope="module")
def windows():
    """Two windows of one launch. In the second, the list that is copied is twice as long."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PERFCI_HOME", f"{folder}/home")
        program = Path(folder, "program.py")
        program.write_text(PROGRAM)
        started = []
        with Counter(Path(folder), lambda: started) as counter:
            env = os.environ | {"PYTHONPATH": str(Path(workers.__file__).with_name("device"))}
            argv, env = counter.wrapped([sys.executable, str(program)], env)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            with subprocess.Popen(argv, env=env, **pipes) as server:
                started.append(server.pid)
                server.stdout.readline()
                found = []
                for length in (b"1\n", b"2\n"):
                    counter.open_window()
                    server.stdin.write(length)
                    server.stdout.readline()
                    (processes,) = counter.close_window([folder]).by_command
                    found.append(sorted(processes, key=lambda process: -process.steps))
        return found


def row_of(process, name):
    (row,) = (row for row in process.python if row.name == name)
    return row


@needs_valgrind
@pytest.mark.slow
def test_a_python_function_has_its_file_line_calls_and_caller(windows):
    server = windows[0][0]
    spin = row_of(server, "spin")
    assert (spin.file, spin.line, spin.calls) == ("program.py", 6, 30)
    assert server.python[spin.caller].name == "<lambda>"
    assert row_of(server, "cöpy").calls == 10


@needs_valgrind
def test_work_that_makes_no_call_is_charged_to_its_own_function(windows):
    first, second = (window[0] for window in windows)
    ratio = row_of(second, "cöpy").instructions / row_of(first, "cöpy").instructions
    assert ratio == pytest.approx(2, rel=0.05)
    assert row_of(second, "spin").instructions == pytest.approx(
        row_of(first, "spin").instructions, rel=0.02
    )


@needs_valgrind
def test_only_work_with_no_step_queued_is_in_the_gap(windows):
    server = windows[1][0]
    assert (server.steps, server.device_s) == (10, pytest.approx(0.2))
    copy, spin = row_of(server, "cöpy"), row_of(server, "spin")
    assert (copy.in_gaps, spin.in_gaps) == (copy.instructions, 0)
    assert copy.instructions / 10 < server.gap_instructions < server.step_instructions


@needs_valgrind
@pytest.mark.parametrize(("timeout_s", "least_pct", "most_pct"), [(None, 0, 0), (0.002, 5, 100)])
def test_work_that_an_idle_server_does_is_told_apart(timeout_s, least_pct, most_pct):
    program = f"""
import select, sys
print(flush=True)
while not select.select([0], [], [], {timeout_s})[0] or sys.stdin.readline() and not print(flush=1):
    sum(range(200))
"""
    started = []
    with tempfile.TemporaryDirectory() as temp, Counter(Path(temp), lambda: started) as counter:
        argv, env = counter.wrapped([sys.executable, "-c", program], os.environ)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen(argv, env=env, **pipes) as server:
            started.append(server.pid)
            server.stdout.readline()
            counter.open_window()
            for _ in range(3):
                server.stdin.write(b"request\n")
                server.stdout.readline()
            assert least_pct <= counter.close_window([]).polling_pct <= most_pct


@needs_valgrind
def test_a_forked_child_is_counted_apart(windows):
    server, child = windows[0]
    assert row_of(child, "in_a_child").calls == 1
    assert "in_a_child" not in [row.name for row in server.python]


@needs_valgrind
def test_the_devices_own_work_is_left_out(windows):
    server = windows[0][0]
    assert not any("perfci" in row.file and row.instructions for row in server.python)
    assert {"spin_for_the_device", "encode"}.isdisjoint(
        row.name for row in server.python if row.instructions
    )
    native = sum(row.instructions for row in server.native)
    assert native == pytest.approx(server.instructions, rel=0.02)


@pytest.mark.parametrize("content", [b"", b"\xff" * 4096, b"\x7f" * 4096])
def test_a_file_that_the_server_spoiled_is_no_table(tmp_path, content):
    path = tmp_path / "1-0.counts"
    path.write_bytes(content)
    os.truncate(path, 2**26)
    assert read_table(path) is None


def test_a_host_without_valgrind_fails_the_run_and_not_the_commit(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(StageFailed, match=r"apt install valgrind|only on Linux") as raised:
        Counter(tmp_path, list)
    assert not raised.value.failure.policy.blames_commit
