"""All that watches one host's server processes during a profile."""

import re
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from perfci.diagnose.evidence import GcPauses
from perfci.system.processes import descendants_of
from workers.probes.native_profiler import sampling_native
from workers.probes.profiler import Profiles, id_in_container, program_of, sampling_python
from workers.probes.server_files import open_regular_file
from workers.workspace.env_vars import python_path

MAX_GC_LOG_BYTES = 32 * 2**20

_GC_HOOK = Path(__file__).parents[1] / "device" / "gc_hook.py"
_GC_LOG_LINE = re.compile(
    r"^(\d{1,12}\.\d+) (\d{1,9}) (\d{1,6}\.\d+) (\d{1,6}\.\d+) (\S{1,200})$", re.MULTILINE
)


@dataclass(frozen=True)
class Sampled:
    python: Profiles
    native: Profiles
    # These are the Python stacks of each process while it started.
    startup: list[Profiles]
    gc_pauses: list[GcPauses]


class Profilers:
    """Make this before the launch's first process starts. The server can write only to `temp`."""

    def __init__(self, temp: Path, records: Path) -> None:
        self._gc_folder, self._records = temp / "gc", records
        # This is done now, since a server that runs may put anything in the folder.
        self._gc_folder.mkdir()
        shutil.copyfile(_GC_HOOK, self._gc_folder / "sitecustomize.py")
        (self._gc_folder / "pauses.log").touch()
        self._startup_samplers = ExitStack()
        self._startup: list[Profiles] = []

    def hooked(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return variables with which Python processes log their garbage collector's pauses."""
        return {**env, "PYTHONPATH": python_path(self._gc_folder, env)}

    def sample_startup(self, root_pid: int) -> None:
        """Sample a process that has just started, until `close` or `sampling` is called."""
        sampler = sampling_python([root_pid], self._records)
        self._startup.append(self._startup_samplers.enter_context(sampler))

    def close(self) -> None:
        self._startup_samplers.close()

    @contextmanager
    def sampling(self, root_pids: Sequence[int]) -> Iterator[Sampled]:
        """Sample the descendants of the roots. The result is filled in when the block ends."""
        self.close()
        programs = {id_in_container(p.pid): program_of(p) for p in descendants_of(root_pids)}
        with (
            sampling_native(root_pids, self._records) as native,
            sampling_python(root_pids, self._records) as python,
        ):
            sampled, began_s = Sampled(python, native, self._startup, []), time.time()
            yield sampled
            ended_s = time.time()
        sampled.gc_pauses.extend(self._gc_pauses(began_s, ended_s, programs))

    def _gc_pauses(
        self, began_s: float, ended_s: float, programs: Mapping[int, str]
    ) -> list[GcPauses]:
        """Return each logging process's pauses between two readings of time.time()."""
        by_function: defaultdict[int, Counter[str]] = defaultdict(Counter)
        longest_s: dict[int, float] = {}
        for at, pid_text, paused, last, function in _GC_LOG_LINE.findall(self._gc_log()):
            pid = int(pid_text)
            longest_s.setdefault(pid, 0.0)
            if began_s <= float(at) <= ended_s:
                by_function[pid][function] += round(float(paused) * 1e6)
                longest_s[pid] = max(longest_s[pid], float(last))
        return [
            GcPauses(
                program=program,
                watched_s=ended_s - began_s,
                longest_s=longest_s[pid],
                paused_s={name: us / 1e6 for name, us in by_function[pid].items()},
            )
            for pid, program in programs.items()
            if pid in longest_s
        ]

    def _gc_log(self) -> str:
        if not self._gc_folder.is_symlink():
            with suppress(OSError), open_regular_file(self._gc_folder / "pauses.log") as log:
                return log.read(MAX_GC_LOG_BYTES).decode(errors="replace")
        return ""
