import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.drill.disks import unshare_argv
from benchmarks.drill.faults import KINDS
from tests.support.service import postgres_tools, redis_argv


def test_nothing_is_lost_to_one_fault_of_every_kind_and_each_check_can_fail(tmp_path):
    # Each skips where its server is not installed.
    postgres_tools(), redis_argv(0)
    if not unshare_argv():
        pytest.skip("needs the right to make a mount namespace")

    argv = [sys.executable, "-m", "benchmarks.drill", "--logs", tmp_path]
    drill = subprocess.run(argv, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert drill.returncode == 0, f"{drill.stdout}{drill.stderr}\nLogs are in {tmp_path}."
    assert ", ".join(f"{kind} 1" for kind in KINDS) in drill.stdout
    assert "checks that missed a planted breach: 0" in drill.stdout
