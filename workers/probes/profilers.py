"""All that watches one host's server processes during a profile."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from perfci.diagnose.evidence import GcPauses
from perfci.system.processes import descendants_of
from workers.probes.gc_pauses import GcLog
from workers.probes.native_profiler import sampling_native
from workers.probes.profiler import (
    Profiles,
    id_in_container,
    program_of,
    sampling_python,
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
        self.gc_log = GcLog(temp / "gc")
        self._records = records
        self._startup_samplers = ExitStack()
        self._startup: list[Profiles] = []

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
        sampled.gc_pauses.extend(self.gc_log.pauses(began_s, ended_s, programs))
