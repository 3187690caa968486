"""What the load benchmarks share: a server of known timing on one core, a client on another."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

SERVER_CORE, *_, CLIENT_CORE = sorted(os.sched_getaffinity(0))
METRONOME = Path(__file__).with_name("load_metronome.py")
NO_REPORTS = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
SERVER_HELP = "a streaming server of known timing that reports what it sent at /truth"


@dataclass(frozen=True)
class Shape:
    concurrency: int
    requests: int
    prompt_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Cost:
    output: str
    truth: dict[str, Any]
    first_request_s: float
    # All that the client's core did, so that no helper process is missed. It is from the first
    # request on, since a peer's start-up varies by more than its tokens cost.
    core_busy_s: float
    process_cpu_s: float
    peak_mb: float


def perfci_argv(url: str, shape: Shape, protocol: str = "openai-completions") -> list[str]:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in vars(shape).items()]
    command = str(Path(sys.executable).with_name("perfci"))
    return [command, "load", url, f"--protocol={protocol}", *flags, "--json"]


@contextmanager
def serving(server: Path, ttft_ms: float, tpot_ms: float) -> Iterator[str]:
    os.sched_setaffinity(0, {SERVER_CORE})
    argv = [sys.executable, str(server), "--port=0", f"--ttft-ms={ttft_ms}", f"--tpot-ms={tpot_ms}"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().strip() or sys.exit(f"{server} did not start")
        finally:
            process.kill()


def run_client(argv: Sequence[str], url: str, folder: Path | None = None) -> Cost:
    _truth(url, "?reset=1")
    with tempfile.TemporaryFile("w+") as output:
        began_s = time.monotonic()
        process = subprocess.Popen(
            ["taskset", "--cpu-list", str(CLIENT_CORE), *argv],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=folder,
            env=os.environ | NO_REPORTS,
        )
        ended = os.WEXITED | os.WNOHANG | os.WNOWAIT
        while not _truth(url)["requests"] and not os.waitid(os.P_PID, process.pid, ended):
            time.sleep(0.01)
        first_request_s, busy_before_s = time.monotonic() - began_s, _busy_s()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode, busy_s = os.waitstatus_to_exitcode(status), _busy_s() - busy_before_s
        output.seek(0)
        printed = output.read()
    if process.returncode:
        sys.exit(f"{' '.join(argv)} failed:\n{printed[-3000:]}")
    cpu_s, peak_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    return Cost(printed, _truth(url), first_request_s, busy_s, cpu_s, peak_mb)


def print_target(what: str, figure: float, limit: float, unit: str = "") -> bool:
    # A cost below zero is noise from a busy machine.
    met = 0 <= figure <= limit
    print(f"{what}: {figure:.3g}{unit} (at most {limit:g}{unit}: {'met' if met else 'MISSED'})")
    return met


def _truth(url: str, query: str = "") -> Any:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}/truth{query}") as response:
        return json.load(response)


def _busy_s() -> float:
    times = psutil.cpu_times(percpu=True)[CLIENT_CORE]
    return times.user + times.nice + times.system + times.irq + times.softirq
