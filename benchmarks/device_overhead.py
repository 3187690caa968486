"""The CPU time that the simulated device itself takes in a step, under real vLLM.

It needs the engines of `tests/engines/setup.sh stock current models`, and runs each with nothing
but loopback. Target: under 2% of a 20 ms step at concurrency 40.
"""

import os
import subprocess
import tempfile
from pathlib import Path

from perfci.suite.model import Scenario
from tests.support.engines import ENGINES, MODEL
from workers.servers.simulated import copy_device_to, with_simulated_device

STEP_MS = 20
SCENARIO = Scenario(name="overhead", subject="vllm", step_ms=STEP_MS)
TIMEOUT_S = 300
IN_ENGINE = Path(__file__).with_name("device_overhead_in_engine.py")
ONLY_LOOPBACK = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
SETTINGS = {"VLLM_NO_USAGE_STATS": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}


def main() -> None:
    for engine in ("stock", "current"):
        with tempfile.TemporaryDirectory() as folder:
            copy_device_to(Path(folder))
            output = subprocess.check_output(
                [*ONLY_LOOPBACK, ENGINES / engine / "bin" / "python", IN_ENGINE, MODEL],
                env=with_simulated_device(os.environ | SETTINGS, SCENARIO, Path(folder)),
                stderr=subprocess.DEVNULL,
                text=True,
                timeout=TIMEOUT_S,
            )
        (result,) = [line for line in output.splitlines() if line.startswith("RESULT")]
        _, version, steps, own_ms = result.split()
        share_pct = 100 * float(own_ms) / STEP_MS
        print(f"vLLM {version}: {own_ms} ms in each of {steps} steps, {share_pct:.2f}% of a step")


if __name__ == "__main__":
    main()
