import gzip
import sys
import time

import psutil
import pytest

from perfci.diagnose.stacks.profile import read_stacks
from perfci.system.processes import ProcessTree
from tests.support.processes import eventually
from workers.probes.profiler import interrupt, sampling_python

SERVER = """
import os, pathlib, sys, time
def doze(): pathlib.Path(sys.argv[1]).touch(); time.sleep(600)
def supervise_child(): os.wait()
supervise_child() if os.fork() else doze()
"""
REFUSED_PY_SPY = """#!/bin/sh
[ "$1" = record ] && echo 'Error: No python processes found in process 1' >&2 && exit 1
echo 'Permission Denied: Try running again with elevated permissions' >&2 && exit 1
"""


@pytest.fixture
def server(tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    argv = [
        sys.executable,
        tmp_path / "server.py",
        tmp_path / "ready",
        "--api-key=hunter2",
        "two\nlines 1\n",
    ]
    with ProcessTree(argv) as tree:
        eventually((tmp_path / "ready").exists)
        yield tree


def spies():
    return [p for p in psutil.Process().children(recursive=True) if p.name() == "py-spy"]


def test_it_sees_blocked_calls_in_every_process_but_the_supervisor(server, tmp_path):
    (tmp_path / "out").mkdir()
    with sampling_python([server.pid], tmp_path / "out") as sampler:
        time.sleep(1.5)
    if "ptrace" in "".join(sampler.notes):
        pytest.skip("this host does not allow ptrace")
    assert list((tmp_path / "out").iterdir()) == []
    (profile,) = sampler.files
    (tmp_path / "stacks.folded.gz").write_bytes(profile)
    samples = read_stacks([tmp_path / "stacks.folded.gz"]).counts
    assert {"doze", "supervise_child"} <= {sample.stack[-1].name for sample in samples}
    assert {sample.thread.program for sample in samples} == {"server.py"}
    assert all(sample.thread.cpu_pct < 20 for sample in samples)
    assert b"hunter2" not in gzip.decompress(profile)


def test_py_spy_ends_with_a_block_that_fails(server, tmp_path):
    with pytest.raises(KeyError), sampling_python([server.pid], tmp_path):
        raise KeyError
    assert spies() == []


def test_a_server_that_is_gone_becomes_a_note(server, tmp_path):
    server.stop()
    with sampling_python([server.pid], tmp_path) as sampler:
        pass
    assert sampler.files == []
    assert sampler.notes[0].startswith("No stacks were sampled")


def test_refused_ptrace_becomes_a_note_with_the_remedy(server, tmp_path, monkeypatch):
    refused = tmp_path / "py-spy"
    refused.write_text(REFUSED_PY_SPY)
    refused.chmod(0o755)
    (tmp_path / "python").symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with sampling_python([server.pid, server.pid], tmp_path) as sampler:
        pass
    (note,) = sampler.notes
    assert "SYS_PTRACE" in note


def test_a_profiler_that_was_reaped_is_not_signalled_through_its_old_id(server, monkeypatch):
    with ProcessTree(["true"]) as ended:
        ended.wait(30)
    # As if the system had given the id to the server's supervisor.
    monkeypatch.setattr(ProcessTree, "pid", server.pid)
    interrupt(ended)
    assert server.wait(0.5) is None
