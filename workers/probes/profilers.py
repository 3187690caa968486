"""All that watches one host's server processes during a profile."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from perfci.diagnose.evidence import GcPauses
from perfci.system.processes import descendants_of
from workers.probes.gc_pauses import GcLog
from workers.probes.native_profiler import NativeSampler
from workers.probes.profiler import StackSampler, id_in_container, program_of


@dataclass(frozen=True)
class Sampled:
    """These are plain values, so that another host can send them. Profiles are gzipped stacks."""

    files: list[bytes] = field(default_factory=list)
    native_files: list[bytes] = field(default_factory=list)
    startup_files: list[bytes] = field(default_factory=list)
    gc_pauses: list[GcPauses] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Profilers:
    """Enter this before the launch's first process starts. The server can write only to `temp`."""

    def __init__(self, temp: Path, records: Path, *, samples_startup: bool = False) -> None:
        self._gc_log = GcLog(temp / "gc")
        self._records, self._samples_startup = records, samples_startup
        self._startup = ExitStack()
        self._startup_samplers: list[StackSampler] = []
        self.sampled = Sampled()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._startup.close()

    def hooked(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return a server's environment with the variables that the profilers need."""
        return self._gc_log.hooked(env)

    def started(self, root_pid: int) -> None:
        if self._samples_startup:
            folder = self._records / f"startup-{len(self._startup_samplers)}"
            sampler = self._startup.enter_context(StackSampler([root_pid], folder))
            self._startup_samplers.append(sampler)

    @contextmanager
    def sampling(self, root_pids: Sequence[int]) -> Iterator[None]:
        """Afterwards `sampled` holds what the descendants of the roots did meanwhile."""
        self._startup.close()
        programs = {id_in_container(p.pid): program_of(p) for p in descendants_of(root_pids)}
        with (
            NativeSampler(root_pids, self._records) as native,
            StackSampler(root_pids, self._records) as python,
        ):
            began_s = time.time()
            yield
            ended_s = time.time()
        self.sampled = Sampled(
            files=[path.read_bytes() for path in python.files],
            native_files=[native.profile] if native.profile else [],
            startup_files=[p.read_bytes() for each in self._startup_samplers for p in each.files],
            gc_pauses=self._gc_log.pauses(began_s, ended_s, programs),
            notes=[*python.notes, *native.notes],
        )
