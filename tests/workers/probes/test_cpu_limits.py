import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from dashboard.models import Testbed, Worker
from perfci.diagnose.throttling import Throttling, throttling_causes, throttling_notes
from perfci.wire import results
from tests.support.scripted_worker import ScriptedWorker
from workers.probes import cpu_limits

# Within the quota: the testbed, and what the sampler sees of a server with four busy threads.
IN_A_CGROUP = """
import json, os, subprocess, sys, time
from workers.placement.local import LocalPlacement
from workers.probes.host import HostSampler
SPIN = '''
import threading
def spin():
    while True: pass
for _ in range(4): threading.Thread(target=spin).start()
'''
with open(sys.argv[1], "w") as members:
    members.write(str(os.getpid()))
server = subprocess.Popen([sys.executable, "-Sc", SPIN])
while len(os.listdir(f"/proc/{server.pid}/task")) < 5:
    time.sleep(0.05)
with HostSampler([os.getpid()]) as sampler:
    time.sleep(1)
server.kill()
server.wait()
print(json.dumps([LocalPlacement(()).testbed.name, sampler.contention().throttling]))
"""


@pytest.mark.parametrize(
    ("cgroup", "mount", "files", "cpus"),
    [
        ("0::/pod/box", "/ {} rw - cgroup2 cgroup2 rw", {"pod/box/cpu.max": "max 100000"}, None),
        (
            "0::/pod/box",
            "/ {} rw shared:4 - cgroup2 cgroup2 rw",
            {"pod/box/cpu.max": "800000 100000", "pod/cpu.max": "250000 100000"},
            2.5,
        ),
        ("0::/", "/ {} rw - cgroup2 cgroup2 rw", {"cpu.max": "6400000 100000"}, None),
        (
            "3:cpu,cpuacct:/docker/abc",
            "/docker/abc {} ro - cgroup cgroup rw,cpu,cpuacct",
            {"cpu.cfs_quota_us": "400000\n", "cpu.cfs_period_us": "100000\n"},
            4,
        ),
        (
            "3:cpu:/",
            "/ {} rw - cgroup cgroup rw,cpu",
            {"cpu.cfs_quota_us": "-1\n", "cpu.cfs_period_us": "100000\n"},
            None,
        ),
    ],
)
def test_the_tightest_quota_that_can_bind_is_found(
    tmp_path, monkeypatch, cgroup, mount, files, cpus
):
    files = {**files, "cgroup": cgroup, "mountinfo": f"1 0 0:1 {mount.format(tmp_path)}"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cpu_limits, "PROC", tmp_path)
    monkeypatch.setattr(cpu_limits, "allowed_cpus", lambda: range(64))

    quota = cpu_limits.cpu_quota()

    assert (quota and quota.cpus) == cpus


@pytest.mark.slow
def test_a_real_quota_and_affinity_name_the_testbed_and_throttling_is_counted():
    cgroup = Path("/sys/fs/cgroup/cpu", f"perfci-test-{uuid.uuid4().hex}")
    if not os.access(cgroup.with_name("cpu.cfs_quota_us"), os.W_OK) or os.cpu_count() < 2:
        pytest.skip("needs two CPUs, and the right to make a cgroup in v1's CPU hierarchy")
    cgroup.mkdir()
    try:
        (cgroup / "cpu.cfs_quota_us").write_text("5000")
        pinned = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
        argv = [*pinned, sys.executable, "-c", IN_A_CGROUP, cgroup / "cgroup.procs"]
        name, (quota_cpus, share, threads) = json.loads(subprocess.check_output(argv))
    finally:
        cgroup.rmdir()

    assert f"(1 of {os.cpu_count()} CPUs, a quota of 0.05)" in name
    assert (quota_cpus, threads) == (0.05, 5)
    assert share > 0.3


def test_throttling_is_the_cause_only_where_head_met_clearly_more_of_it():
    calm, held, sides = Throttling(4, 0.01, 20), Throttling(4, 0.8, 140), ("base", "head")

    (cause,) = throttling_causes(calm, held, sides)

    assert "140 threads under a quota of 4 CPUs" in cause.summary
    assert throttling_notes(calm, held, sides) == throttling_causes(held, held, sides) == []
    assert len(throttling_notes(held, held, sides)) == 2


@pytest.mark.parametrize("limits", [{}, {"allowed_cpus": 8, "cpu_quota": 4}])
def test_a_testbed_that_an_earlier_release_stored_goes_on_once_and_only_once(db, limits):
    worker = ScriptedWorker()
    worker.claim()
    stored = Testbed.objects.get()
    stored.hardware_json = {"cpu": "simulated", "cpu_count": 1, "gpu": None, "gpu_driver": None}
    stored.save()
    Worker.objects.update(version="0.2.0")

    def testbed_with(**limits):
        hardware = results.Testbed(cpu="simulated", cpu_count=1, **limits)
        worker.offer = worker.offer.model_copy(update={"testbed": hardware})
        worker.claim()
        return Worker.objects.get().testbed

    assert testbed_with(**limits) == stored
    assert testbed_with(cpu_quota=2) != stored
