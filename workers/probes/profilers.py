"""All that watches one host's server processes during a profile."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from perfci.diagnose.evidence import GcPauses
from workers.probes.gc_pauses import GcLog
from workers.probes.profiler import StackSampler, programs_under


@dataclass(frozen=True)
class Sampled:
    """Plain values, since they may come from another host. Profiles are gzipped folded stacks."""

    files: list[bytes] = field(default_factory=list)
    native_files: list[bytes] = field(default_factory=list)
    gc_pauses: list[GcPauses] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Profilers:
    """Made before the launch's first process starts. The server can write to `temp` alone."""

    def __init__(self, temp: Path, records: Path) -> None:
        self._gc_log = GcLog(temp / "gc")
        self._records = records
        self.sampled = Sampled()

    def hooked(self, env: Mapping[str, str]) -> dict[str, str]:
        """A server's whole environment, with what the profilers need in it."""
        return self._gc_log.hooked(env)

    @contextmanager
    def sampling(self, root_pids: Sequence[int]) -> Iterator[None]:
        """Afterwards `sampled` holds what the descendants of the roots did meanwhile."""
        programs = programs_under(root_pids)
        with StackSampler(root_pids, self._records) as python:
            began_s = time.time()
            yield
            ended_s = time.time()
        self.sampled = Sampled(
            files=[path.read_bytes() for path in python.files],
            gc_pauses=self._gc_log.pauses(began_s, ended_s, programs),
            notes=python.notes,
        )
