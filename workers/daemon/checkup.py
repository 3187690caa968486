"""The program that `perfci doctor` runs, since the dashboard may not import the workers' code.

It reads {"given": SUITE or null, "projects": {NAME: SUITE}} and prints the checks, both as JSON.
"""

import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from shutil import which

from perfci.suite.model import Suite
from perfci.system.checks import CheckOutcome, HostCheck, State, run_checks
from perfci.system.processes import ProcessTree
from perfci.system.settings import setting
from workers.daemon.suite_checks import check_for_current_vllm, check_suite
from workers.probes.counting.build import check_counting
from workers.probes.gpu_contention import occupations
from workers.probes.gpus import find_gpus
from workers.probes.native_profiler import sampling_native
from workers.probes.profiler import sampling_python
from workers.workspace.ports import guards_ports
from workers.workspace.sandbox import how_to_enable_sandbox, sandbox_available, sandboxes_all_code

START_TIMEOUT_S = 30
SAMPLE_S = 0.3


def _gpus() -> CheckOutcome:
    gpus = find_gpus()
    if not gpus:
        return "off", (
            "NVML finds none, so runs here use the CPU. If there are some, get `nvidia-smi` "
            "working for this user; a container needs `--gpus all`."
        )
    kinds = Counter(gpu.kind for gpu in gpus.values())
    found = ", ".join(f"{count} x {name}" for name, count in kinds.items())
    if len(kinds) > 1:
        return "warning", f"{found}. A worker takes one kind: choose it with --gpus."
    if busy := [str(index) for index in gpus if occupations([str(index)])]:
        return "warning", (
            f"{found}; in use now: {', '.join(busy)}. Unless that is perfci, stop it or leave "
            "those out of --gpus."
        )
    return "ok", f"{found}, driver {next(iter(gpus.values())).driver}."


def _ptrace() -> CheckOutcome:
    with _sampled_python() as (pids, folder), sampling_python(pids, folder) as profiles:
        time.sleep(SAMPLE_S)
    if profiles.files:
        return "ok", "py-spy can sample a server's stacks."
    return "warning", f"alerts will not name a function. {' '.join(profiles.notes)}"


def _perf() -> CheckOutcome:
    with _sampled_python() as (pids, folder), sampling_native(pids, folder) as profiles:
        time.sleep(SAMPLE_S)
    if not profiles.notes:
        return "ok", "perf can sample a server's native code."
    state: State = "warning" if which("perf") else "off"
    return state, f"alerts will name Python functions only. {' '.join(profiles.notes)}"


@contextmanager
def _sampled_python() -> Iterator[tuple[list[int], Path]]:
    """Start a process to profile as a run would, since settings alone do not show what works."""
    with tempfile.TemporaryDirectory() as scratch:
        log_path = Path(scratch, "log")
        argv = [sys.executable, "-Ic", "print(flush=True)\nwhile True: pass"]
        with ProcessTree(argv, log_path=log_path) as tree:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not log_path.stat().st_size and time.monotonic() < deadline:
                time.sleep(0.02)
            yield [tree.pid], Path(scratch)


def _sandbox() -> CheckOutcome:
    is_chosen = bool(setting("PERFCI_SANDBOX"))
    if sandboxes_all_code() or (sandbox_available() and not is_chosen):
        return "ok", "bubblewrap works, and a worker runs all code in it."
    if sandbox_available():
        return "warning", "only forks' code is confined. A branch's can read all that a worker can."
    lacks = "will take no code from forks" if is_chosen else "cannot run a worker"
    return "warning", f"this host {lacks}. {how_to_enable_sandbox()}"


def _ports() -> CheckOutcome:
    if guards_ports():
        return "ok", "no other host can reach the ports of a server under test."
    return "warning", "other hosts can reach the ports of a server under test. See PERFCI_PORTS."


def _checks(given: Suite | None, projects: dict[str, Suite]) -> Iterator[HostCheck]:
    profilers = {"ptrace": _ptrace, "perf": _perf}
    profilers["counting"] = lambda: check_counting(is_needed=False)
    yield from run_checks({"gpus": _gpus, **profilers, "sandbox": _sandbox, "ports": _ports})
    if given:
        yield from check_suite(given)
    elif find_gpus() and not projects:
        yield from (_as_warning(check, check.name) for check in check_for_current_vllm())
    for project, suite in projects.items():
        if suite != given:
            yield from (
                _as_warning(each, f"{each.name} of {project}") for each in check_suite(suite)
            )


def _as_warning(check: HostCheck, name: str) -> HostCheck:
    """A project's needs only warn, since this host may never be given its runs."""
    return HostCheck(name, "warning" if check.state == "failed" else check.state, check.detail)


if __name__ == "__main__":
    asked = json.load(sys.stdin)
    checks = _checks(
        Suite.model_validate(asked["given"]) if asked["given"] else None,
        {name: Suite.model_validate(suite) for name, suite in asked["projects"].items()},
    )
    print(json.dumps([asdict(check) for check in checks]))
