"""Sample a server's native code with Linux's perf: Rust, Go, C++, and what Python calls."""

import contextlib
import gzip
import re
import shutil
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import psutil

from perfci.diagnose.stacks.native import SAMPLE_RATE_HZ, native_frame
from perfci.system.processes import ProcessTree, descendants_of
from workers.probes.profiler import interrupt, program_of, runs_python

ATTACH_TIMEOUT_S = 10
WRITE_TIMEOUT_S = 120
POLL_S = 0.02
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


class NativeSampler:
    """This samples the descendants of the roots while the block runs. Failures become `notes`."""

    def __init__(self, root_pids: Sequence[int], folder: Path) -> None:
        # Gzipped folded stacks; None where perf could not run.
        self.profile: bytes | None = None
        self.notes: list[str] = []
        self._processes = descendants_of(root_pids)
        self._folder = folder
        self._recorders: dict[Path, ProcessTree] = {}

    def __enter__(self) -> Self:
        self._programs = {process.pid: program_of(process) for process in self._processes}
        pids_by_flags: defaultdict[Sequence[str], list[int]] = defaultdict(list)
        for process in self._processes:
            pids_by_flags[_call_graph_flags(process)].append(process.pid)
        with contextlib.ExitStack() as running:
            if shutil.which("perf") is None:
                self.notes.append(_MISSING)
            else:
                for flags, pids in pids_by_flags.items():
                    self._record(running, pids, flags)
            self._running = running.pop_all()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._running:
            for recorder in self._recorders.values():
                interrupt(recorder)
                recorder.wait(WRITE_TIMEOUT_S)
        stacks: Counter[str] = Counter()
        for data in self._recorders:
            if error_type is None:
                stacks += self._read(data)
            data.unlink(missing_ok=True)
        # A server that only sleeps leaves an empty profile, which is evidence too.
        if stacks or not self.notes:
            lines = "".join(f"{stack} {count}\n" for stack, count in stacks.items())
            self.profile = gzip.compress(lines.encode())

    def _record(self, running: contextlib.ExitStack, pids: list[int], flags: Sequence[str]) -> None:
        data = self._folder / f"perf-{len(self._recorders)}.data"
        argv = [
            *("perf", "record", "--event", "cpu-clock:u", "--freq", str(SAMPLE_RATE_HZ), *flags),
            # Otherwise perf copies every library that it meets into the home folder.
            *("--no-buildid-cache", "--no-buildid", "--no-bpf-event"),
            *("--max-size", MAX_RECORDING, "--pid", ",".join(map(str, pids))),
            *("--output", str(data)),
        ]
        recorder = ProcessTree(argv, log_path=data.with_suffix(".log"), stop_grace_s=1)
        self._recorders[data] = running.enter_context(recorder)
        deadline = time.monotonic() + ATTACH_TIMEOUT_S
        while recorder.poll() is None and time.monotonic() < deadline:
            if data.exists() and data.stat().st_size:
                break
            time.sleep(POLL_S)

    def _read(self, data: Path) -> Counter[str]:
        if not (data.exists() and data.stat().st_size):
            log = data.with_suffix(".log").read_text(errors="replace")
            self.notes.append(_why_no_samples(log))
            return Counter()
        argv = ["perf", "script", "--input", str(data), "--fields", "pid,ip,sym,dso", "--no-inline"]
        try:
            done = subprocess.run(
                argv, capture_output=True, errors="replace", timeout=WRITE_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            self.notes.append(f"perf did not read its native samples within {WRITE_TIMEOUT_S} s.")
            return Counter()
        return folded(done.stdout, self._programs)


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
