"""Sample a server's native code with Linux's perf: Rust, Go, C++, and what Python calls."""

import contextlib
import re
import shutil
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import psutil

from perfci.diagnose.stacks.native import SAMPLE_RATE_HZ, native_frame
from perfci.system.processes import ProcessTree, descendants_of
from workers.probes.profiler import (
    Profiles,
    gzipped,
    interrupt,
    program_of,
    runs_python,
    wait_until_attached,
)

WRITE_TIMEOUT_S = 120
MAX_RECORDING = "512M"

# Optimized Rust and C++ keep no frame pointers, so their stacks are copied and unwound afterwards.
_UNWOUND = ("--call-graph", "dwarf,8192")
# Go always keeps them, and perf cannot unwind it otherwise.
_FRAME_POINTERS = ("--call-graph", "fp")
_GO_BUILD_NOTE = b"\x04\x00\x00\x00Go\x00\x00"
_ELF_HEADERS_BYTES = 8192
_SAMPLE = re.compile(r"^ *(\d+)\s((?:.+\n?)|(?:\n(?:\t.+\n?)*))", re.MULTILINE)
_FRAME = re.compile(r"^\s*[0-9a-f]+ (.+) \((.*)\)$", re.MULTILINE)
_MISSING = (
    "Native code was not sampled, since perf is not installed. It is in the package linux-perf "
    "(Debian), linux-tools-generic (Ubuntu) or perf (Fedora)."
)
_REFUSED = (
    "Native code was not sampled: this host does not let perf read other processes. Allow it with "
    "`sysctl kernel.perf_event_paranoid=2`, or start the container with `--cap-add PERFMON`."
)


@contextlib.contextmanager
def sampling_native(root_pids: Sequence[int], folder: Path) -> Iterator[Profiles]:
    """Sample the descendants of the roots. The one profile is filled in when the block ends."""
    if shutil.which("perf") is None:
        yield Profiles(notes=[_MISSING])
        return
    profiles, processes = Profiles(), descendants_of(root_pids)
    programs = {process.pid: program_of(process) for process in processes}
    pids_by_flags: defaultdict[Sequence[str], list[int]] = defaultdict(list)
    for process in processes:
        pids_by_flags[_call_graph_flags(process)].append(process.pid)
    recorders: dict[Path, ProcessTree] = {}
    with contextlib.ExitStack() as running:
        for flags, pids in pids_by_flags.items():
            data = folder / f"perf-{len(recorders)}.data"
            recorders[data] = running.enter_context(_start_recorder(pids, flags, data))
            wait_until_attached(recorders[data], partial(_is_written, data))
        yield profiles
        for recorder in recorders.values():
            interrupt(recorder)
            recorder.wait(WRITE_TIMEOUT_S)
    stacks: Counter[str] = Counter()
    for data in recorders:
        stacks += folded(_script_of(data, profiles.notes), programs)
        data.unlink(missing_ok=True)
    # A server that only sleeps leaves an empty profile, which is evidence too.
    if stacks or not profiles.notes:
        profiles.files.append(gzipped(stacks))


def _start_recorder(pids: list[int], flags: Sequence[str], data: Path) -> ProcessTree:
    argv = [
        *("perf", "record", "--event", "cpu-clock:u", "--freq", str(SAMPLE_RATE_HZ), *flags),
        # Otherwise perf copies every library that it meets into the home folder.
        *("--no-buildid-cache", "--no-buildid", "--no-bpf-event"),
        *("--max-size", MAX_RECORDING, "--pid", ",".join(map(str, pids)), "--output", str(data)),
    ]
    return ProcessTree(argv, log_path=data.with_suffix(".log"), stop_grace_s=1)


def _is_written(data: Path) -> bool:
    return data.exists() and data.stat().st_size > 0


def _script_of(data: Path, notes: list[str]) -> str:
    """Return a recording as text. If there is none, add the reason to `notes`."""
    if not _is_written(data):
        notes.append(_why_no_samples(data.with_suffix(".log").read_text(errors="replace")))
        return ""
    argv = ["perf", "script", "--input", str(data), "--fields", "pid,ip,sym,dso", "--no-inline"]
    try:
        done = subprocess.run(argv, capture_output=True, errors="replace", timeout=WRITE_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        notes.append(f"perf did not read its native samples within {WRITE_TIMEOUT_S} s.")
        return ""
    return done.stdout


def folded(script: str, programs: Mapping[int, str]) -> Counter[str]:
    """Fold the output of `perf script`, in which the innermost frame comes first."""
    stacks: Counter[str] = Counter()
    for pid, lines in _SAMPLE.findall(script):
        frames = [native_frame(symbol, file) for symbol, file in _FRAME.findall(lines)]
        if frames and int(pid) in programs:
            stacks[";".join([programs[int(pid)].replace(";", ":"), *reversed(frames)])] += 1
    return stacks


def _call_graph_flags(process: psutil.Process) -> Sequence[str]:
    if runs_python(process):
        # The innermost frame is enough, since py-spy has the callers.
        return ()
    with contextlib.suppress(OSError), Path(f"/proc/{process.pid}/exe").open("rb") as program:
        if _GO_BUILD_NOTE in program.read(_ELF_HEADERS_BYTES):
            return _FRAME_POINTERS
    return _UNWOUND


def _why_no_samples(log: str) -> str:
    if re.search("paranoid|permission|not permitted", log, re.IGNORECASE):
        return _REFUSED
    said = " ".join(log.split())[:200] or "nothing"
    return f"Native code was not sampled. perf said: {said}"
