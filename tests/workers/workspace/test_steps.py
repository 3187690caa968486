import sys
import threading

import pytest

from workers.failures import MAX_LOG_BYTES, StageFailed
from workers.workspace import workspace as module


def run(code, timeout_s=None):
    with module.open_workspace(trusted=True, cancelled=threading.Event()) as workspace:
        argv = [sys.executable, "-uc", code]
        return workspace.run("build", "the build", argv, workspace.scratch, {}, timeout_s)


def test_a_step_that_hangs_ends_long_before_the_default_limit(monkeypatch):
    monkeypatch.setattr(module, "IDLE_STEP_TIMEOUT_S", 0.5)
    with pytest.raises(StageFailed, match=r"no progress.*build_timeout_s") as stopped:
        run("import time; time.sleep(600)")
    assert stopped.value.failure.cause == "time-limit"


def test_a_step_that_keeps_printing_ends_at_its_limit():
    with pytest.raises(StageFailed, match=r"took over 0\.5 s") as stopped:
        run("import time\nwhile True: print('still here'); time.sleep(0.01)", timeout_s=0.5)
    assert stopped.value.failure.cause == "time-limit"


def test_only_the_start_and_end_of_a_long_output_are_kept():
    output = run("print('first'); print('x' * 20_000_000); print('last')")
    assert len(output) <= MAX_LOG_BYTES
    assert output.startswith("first\n")
    assert output.endswith("last\n")
