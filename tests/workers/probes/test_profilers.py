import os
import shutil
import subprocess
import sys
import time
from contextlib import closing

import pytest

from perfci.diagnose.stacks.native import read_native_stacks
from perfci.system.processes import ProcessTree, descendants_of
from tests.support.processes import eventually
from workers.probes.native_profiler import sampling_native
from workers.probes.profilers import Profilers

NATIVE_SERVER = """
volatile long state;
__attribute__((noinline)) void mix(void) { for (int i = 0; i < 100000; i++) state += i; }
__attribute__((noinline)) void serve(void) { for (;;) { mix(); state = 0; } }
int main(void) { serve(); return state; }
"""
COLLECTING_SERVER = """
import gc, os, pathlib, sys, time
heap = [[] for _ in range(200_000)]
def tidy(): gc.collect()
while True:
    tidy()
    with open(sys.argv[1], "a") as log: log.write(os.environ["CUSTOMIZED"])
    time.sleep(0.05)
"""


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("perf") and shutil.which("cc")), reason="needs perf and cc")
def test_native_code_is_sampled_with_its_callers(tmp_path):
    (tmp_path / "server.c").write_text(NATIVE_SERVER)
    subprocess.run(["cc", "-O2", "server.c", "-o", "server"], cwd=tmp_path, check=True)
    with (
        ProcessTree([tmp_path / "server"]) as tree,
        closing(Profilers(tmp_path, tmp_path)) as profilers,
    ):
        (server,) = eventually(lambda: descendants_of([tree.pid]))
        eventually(lambda: server.cpu_times().user > 0.02)
        with profilers.sampling([tree.pid]) as sampled:
            until_s = server.cpu_times().user + 0.3
            eventually(lambda: server.cpu_times().user > until_s)
    if "perf_event_paranoid" in "".join(sampled.native.notes):
        pytest.skip("this host does not allow perf")
    assert sampled.python.notes == sampled.native.notes == []
    (tmp_path / "native.gz").write_bytes(sampled.native.files[0])
    stacks = read_native_stacks([tmp_path / "native.gz"])
    usual = [frame.name for frame in max(stacks, key=stacks.get)]
    assert (usual[0], usual[-2:]) == ("server", ["serve", "mix"])


@pytest.mark.parametrize(
    ("script", "remedy"),
    [
        (None, "linux-perf"),
        ("echo 'No permission to enable cpu-clock event.'; exit 255", "PERFMON"),
    ],
)
def test_a_missing_or_refused_perf_becomes_a_note(tmp_path, monkeypatch, script, remedy):
    if script:
        (tmp_path / "perf").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "perf").chmod(0o755)
    with ProcessTree(["sleep", "60"]) as tree:
        eventually(lambda: descendants_of([tree.pid]))
        monkeypatch.setenv("PATH", str(tmp_path))
        with sampling_native([tree.pid], tmp_path) as sampler:
            pass
    assert sampler.files == []
    assert remedy in sampler.notes[0]


@pytest.mark.slow
def test_pauses_are_logged_and_the_servers_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os.environ['CUSTOMIZED'] = 'y'")
    (tmp_path / "server.py").write_text(COLLECTING_SERVER)
    collections = tmp_path / "collections"
    collections.touch()
    with closing(Profilers(tmp_path, tmp_path)) as profilers:
        env = profilers.hooked(os.environ | {"PYTHONPATH": str(tmp_path)})
        with ProcessTree([sys.executable, tmp_path / "server.py", collections], env=env) as tree:
            eventually(collections.read_text)
            with profilers.sampling([tree.pid]) as sampled:
                began_s, before = time.time(), len(collections.read_text())
                eventually(lambda: len(collections.read_text()) > before + 5)
                watched_s = time.time() - began_s
    (pauses,) = sampled.gc_pauses
    assert pauses.program == "server.py"
    assert 0 < pauses.longest_s <= pauses.paused_s["tidy"] < watched_s
