"""Time and peak memory of `perfci diagnose` on a 500 MB torch trace.

Usage: diagnosis_trace.py [MEGABYTES]

The trace is synthetic, with events shaped like an engine's: Python calls around operators,
launches and kernels. It is compared with a small one, so the figures are those of one large trace.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LAYERS = 32
KERNEL_US = 250
STEP_US = 10_000
TARGET_S, TARGET_MB = 60, 1000


def event(category: str, name: str, start_us: float, length_us: float, thread: int = 1) -> str:
    # A launch and its kernel start in the same layer's stretch of time.
    link = "correlation" if category in ("cuda_runtime", "kernel") else "Ev Idx"
    number = int(start_us // KERNEL_US)
    return (
        f'{{"ph": "X", "cat": "{category}", "name": "{name}", "pid": 1, "tid": {thread}, '
        f'"ts": {start_us:.3f}, "dur": {length_us}, "args": {{"{link}": {number}}}}},\n'
    )


def step(at_us: float) -> str:
    events = [event("python_function", "vllm/engine/llm_engine.py(1389): step", at_us, STEP_US)]
    mark = "execute_context_0(0)_generation_32(32)"
    events.append(event("user_annotation", mark, at_us, STEP_US - 1))
    for layer in range(LAYERS):
        start_us = at_us + layer * KERNEL_US
        events += [
            event("python_function", f"nn.Module: DecoderLayer_{layer}", start_us, 100),
            event("python_function", "vllm/layers/linear.py(135): apply", start_us + 5, 90),
            event("cpu_op", "aten::linear", start_us + 10, 80),
            event("cuda_runtime", "cudaLaunchKernel", start_us + 20, 8),
            event("kernel", "ampere_sgemm_128x64_nn", start_us + 30, KERNEL_US, thread=7),
        ]
    return "".join(events)


def write_trace(path: Path, megabytes: float) -> None:
    with path.open("w") as file:
        written, at_us = file.write('{"traceEvents": [\n'), 7e12
        while written < megabytes * 1e6:
            written += file.write(step(at_us))
            at_us += STEP_US
        file.write('{"ph": "i", "name": "Record Window End"}]}')


def main(megabytes: float) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.json"), Path(folder, "large.json")
        write_trace(small, 1)
        write_trace(large, megabytes)
        began = time.monotonic()
        argv = [Path(sys.executable).with_name("perfci"), "diagnose", small, large, "--json"]
        idle_pct = json.loads(subprocess.check_output(list(map(str, argv))))["head"]["gpu_idle_pct"]
        took_s = time.monotonic() - began
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_mb = usage.ru_maxrss * 1024 / 1e6
    print(f"{megabytes:g} MB: {took_s:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU")
    print(f"peak memory: {peak_mb:.0f} MB (targets: {TARGET_S} s and {TARGET_MB} MB)")
    print(f"GPU idle: {idle_pct:.2f}% (built in: {100 - 100 * LAYERS * KERNEL_US / STEP_US:g}%)")
    return took_s < TARGET_S and peak_mb < TARGET_MB


if __name__ == "__main__":
    sys.exit(not main(float(sys.argv[1]) if len(sys.argv) > 1 else 500))
