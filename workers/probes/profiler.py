"""Sample the Python stacks of a running server's whole process tree, from outside."""

import contextlib
import gzip
import json
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from perfci.diagnose.stacks.profile import annotated_thread, program_name
from perfci.system.processes import ProcessTree, descendants_of

ATTACH_TIMEOUT_S = 10
WRITE_TIMEOUT_S = 30
POLL_S = 0.02
# Output processing may fill only 1% of a thread, so small servers are sampled faster.
MIN_RATE_HZ, MAX_RATE_HZ = 100, 250
PROCESS_SAMPLES_PER_S = 1000

# --idle makes sleeps, locks and blocking calls visible. --nonblocking never pauses the server,
# which under Ray would mean stopping hundreds of threads a hundred times a second.
_PY_SPY_FLAGS = ("--format", "raw", "--subprocesses", "--threads", "--idle", "--nonblocking")
# py-spy copies command lines as they are, so a record may hold line breaks.
_RECORD_END = re.compile(r'(?<=\d)\n(?=process \d+:"|$)')
_RECORD = re.compile(r'.*process (\d+):"(.*)";thread \((\w+)\)(?:: ([^;]*))?(;.*) (\d+)', re.DOTALL)
_PTRACE_REFUSED = (
    "No stacks were sampled: this host does not let py-spy read other processes (ptrace). "
    "Allow it with `sysctl kernel.yama.ptrace_scope=0`, or start the container with "
    "`--cap-add SYS_PTRACE`."
)

# CPU seconds, by process id and thread id.
ThreadTimes = dict[tuple[str, str], float]


@dataclass(frozen=True)
class Profiles:
    """What a profiler recorded, as plain values that another host can send."""

    # Each file is gzipped.
    files: list[bytes] = field(default_factory=list)
    # A profiler that fails says why here, and raises nothing.
    notes: list[str] = field(default_factory=list)


@contextlib.contextmanager
def sampling_python(root_pids: Sequence[int], folder: Path) -> Iterator[Profiles]:
    """Sample the descendants of each root. The profiles are filled in when the block ends."""
    profiles = Profiles()
    spies: list[tuple[ProcessTree, Path]] = []
    with contextlib.ExitStack() as running:
        try:
            scratch = Path(running.enter_context(TemporaryDirectory(dir=folder)))
            rate = ("--rate", str(_rate_hz(root_pids)))
            for index, pid in enumerate(root_pids):
                raw = scratch / f"{index}.raw"
                output = ("--pid", str(pid), "--output", raw)
                argv = [_py_spy(), "record", *_PY_SPY_FLAGS, *rate, *output]
                spy = ProcessTree(argv, log_path=raw.with_suffix(".log"), stop_grace_s=1)
                spies.append((running.enter_context(spy), raw))
            for spy, raw in spies:
                wait_until_attached(spy, partial(_has_begun, raw))
        except OSError as error:
            profiles.notes.append(f"py-spy could not be started: {error}.")
        cpu_before_s, began = _thread_cpu_s(root_pids), time.monotonic()
        yield profiles
        for spy, _ in spies:
            interrupt(spy)
        sampled_s = time.monotonic() - began
        cpu_s = {
            thread: after_s - cpu_before_s[thread]
            for thread, after_s in _thread_cpu_s(root_pids).items()
            if thread in cpu_before_s
        }
        for pid, (spy, raw) in zip(root_pids, spies, strict=False):
            spy.wait(WRITE_TIMEOUT_S)
            if stacks := _stacks_in(raw, pid, cpu_s, sampled_s):
                profiles.files.append(gzipped(stacks))
            elif (note := _why_no_stacks(raw, pid)) and note not in profiles.notes:
                profiles.notes.append(note)


def wait_until_attached(profiler: ProcessTree, is_attached: Callable[[], bool]) -> None:
    deadline = time.monotonic() + ATTACH_TIMEOUT_S
    while profiler.poll() is None and time.monotonic() < deadline and not is_attached():
        time.sleep(POLL_S)


def gzipped(stacks: Counter[str]) -> bytes:
    return gzip.compress("".join(f"{stack} {count}\n" for stack, count in stacks.items()).encode())


def interrupt(profiler: ProcessTree) -> None:
    """Send SIGINT, the only signal on which py-spy and perf write their files."""
    # Once a tree has been reaped, its id may be another process's.
    if profiler.poll() is None:
        for process in descendants_of([profiler.pid]):
            with contextlib.suppress(psutil.Error):
                process.send_signal(signal.SIGINT)


def program_of(process: psutil.Process) -> str:
    try:
        return program_name(" ".join(process.cmdline()))
    except psutil.Error:
        return ""


def runs_python(process: psutil.Process) -> bool:
    """A process that cannot be inspected counts as Python, so that py-spy's refusal is reported."""
    try:
        return Path(process.exe()).name.startswith("python")
    except psutil.Error:
        return True


def id_in_container(task_id: int) -> int:
    """Return the id that a process or thread has in its own PID namespace."""
    try:
        ids = re.search(rb"^NSpid:(.*)", Path(f"/proc/{task_id}/status").read_bytes(), re.MULTILINE)
    except OSError:
        return task_id
    return int(ids[1].split()[-1]) if ids else task_id


def _py_spy() -> Path | str:
    beside_python = Path(sys.executable).with_name("py-spy")
    return beside_python if beside_python.exists() else "py-spy"


def _dump(pid: int | str) -> tuple[str, str]:
    """Run `py-spy dump` on one process, and return its JSON and its standard error."""
    argv = [_py_spy(), "dump", "--json", "--pid", str(pid)]
    try:
        done = subprocess.run(argv, capture_output=True, errors="replace", timeout=ATTACH_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired):
        return "", ""
    return done.stdout, done.stderr


def _system_thread_ids(pid: str) -> dict[str, str]:
    """Map Python's thread ids to the system's.

    Before Python 3.11 py-spy must pause the process for that, so it is done once, after sampling.
    """
    try:
        threads = json.loads(_dump(pid)[0])
        return {f"0x{each['thread_id']:X}": str(each["os_thread_id"]) for each in threads}
    except (ValueError, LookupError):
        return {}


def _rate_hz(root_pids: Sequence[int]) -> int:
    affordable = PROCESS_SAMPLES_PER_S // max(1, len(descendants_of(root_pids)))
    return max(MIN_RATE_HZ, min(MAX_RATE_HZ, affordable))


def _thread_cpu_s(root_pids: Sequence[int]) -> ThreadTimes:
    cpu_s: ThreadTimes = {}
    for process in descendants_of(root_pids):
        with contextlib.suppress(psutil.Error):
            for thread in process.threads():
                for thread_id in (thread.id, id_in_container(thread.id)):
                    cpu_s[str(process.pid), str(thread_id)] = thread.user_time + thread.system_time
    return cpu_s


def _has_begun(raw: Path) -> bool:
    return b"Sampling process" in raw.with_suffix(".log").read_bytes()


def _stacks_in(raw: Path, root_pid: int, cpu_s: ThreadTimes, sampled_s: float) -> Counter[str]:
    """Read py-spy's output, leaving out the root, which is perfci's supervisor."""
    text = raw.read_text(errors="replace") if raw.exists() else ""
    stacks: Counter[str] = Counter()
    system_ids = cache(_system_thread_ids)
    for match in filter(None, map(_RECORD.fullmatch, _RECORD_END.split(text))):
        pid, command, thread_id, name, frames, count = match.groups()
        if int(pid) != root_pid:
            known = system_ids(pid).get(thread_id) if thread_id.startswith("0x") else thread_id
            used_s = cpu_s.get((pid, known or ""))
            thread = annotated_thread(thread_id, name or "", used_s, sampled_s)
            # Leave out the rest of the command line, which may hold an API key.
            stack = f'process {pid}:"{program_name(command)}";{thread}{frames}'
            stacks[stack.replace("\n", " ")] += int(count)
    return stacks


def _why_no_stacks(raw: Path, root_pid: int) -> str | None:
    """Return None for a server that runs no Python, since no stacks were to be expected."""
    server = descendants_of([root_pid])
    if server and not any(map(runs_python, server)):
        return None
    # With --subprocesses py-spy reports a refusal as finding no Python; a dump tells why.
    log = f"{raw.with_suffix('.log').read_text(errors='replace')}\n{_dump(root_pid)[1]}"
    if re.search("permission denied|operation not permitted", log, re.IGNORECASE):
        return _PTRACE_REFUSED
    if failure := re.search(r"^(?:Error:|cannot run).*", log, re.MULTILINE):
        return f"No stacks were sampled. py-spy said: {failure[0]}"
    return "No stacks were sampled: py-spy found no Python process that it can read in the server."
