"""Run one launch's processes under the counter, and take windows of their counts."""

import itertools
import os
import shlex
import shutil
import struct
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

from perfci.diagnose.counts import ProcessCounts
from perfci.system.valgrind import CannotCount
from workers import device
from workers.failures import StageFailed
from workers.probes.counting.build import TOOL_NAME, built_counter
from workers.probes.counting.pacer import Pacer
from workers.probes.counting.tables import CounterFile, counts_between, read_table
from workers.workspace.env_vars import python_path

# A window opens and closes on a server that has settled, unless that takes longer than this.
SETTLING_TIMEOUT_S = 10
# This is long enough to see a loop that polls, and short enough to fall between rarer timers.
IDLE_SAMPLE_S = 0.15
MAX_PROCESSES = 4096

# Launches at the same time get different CPUs, and so do other workers' most of the time.
_turns = itertools.count(os.getpid())
_PAGE_BYTES = 2**16
# Ray's housekeeping follows the clock, and would start too slowly for Ray's own time limits.
_SKIPPED_PROGRAMS = "*/gcs_server,*/nvidia-smi"
_SKIPPED_SCRIPTS = "*/ray/dashboard/*.py,*/ray/autoscaler/*.py,*/ray/_private/log_monitor.py,"
_SKIPPED_SCRIPTS += "*/ray/_private/runtime_env/agent/main.py"
_OPTIONS = (
    *("--tool=perfci", "--quiet", "--command-line-only=yes", "--vgdb=no", "--max-threads=2000"),
    *("--read-inline-info=no", "--run-libc-freeres=no", "--run-cxx-freeres=no"),
    *("--sanity-level=0", "--trace-children=yes"),
    f"--trace-children-skip={_SKIPPED_PROGRAMS}",
    f"--trace-children-skip-by-arg={_SKIPPED_SCRIPTS}",
)


class CountedWindow(NamedTuple):
    # What the processes of each command did, in the order in which the commands started.
    by_command: list[list[ProcessCounts]]
    # The largest share of a process's count that it would have run with no requests at all.
    polling_pct: float


class Counter:
    def __init__(self, temp: Path, root_pids: Callable[[], Collection[int]]) -> None:
        """`temp` is the launch's own folder, which has one path in a sandbox or a container too."""
        self._folder = temp / "counter"
        try:
            shutil.copytree(built_counter(), self._folder)
        except CannotCount as error:
            raise StageFailed("placement", str(error), cause="worker") from error
        for name in ("sitecustomize.py", "perfci_counting.py"):
            shutil.copy(Path(device.__file__).with_name(name), self._folder)
        # Valgrind runs this again for each program that the server starts.
        launcher, folder = self._folder / "launch", shlex.quote(str(self._folder))
        launcher.write_text(
            "#!/bin/sh\n"
            # Under Valgrind a server cannot raise this limit itself.
            '[ "$(ulimit -n)" -ge 16384 ] || ulimit -Sn 16384 2>/dev/null\n'
            f'VALGRIND_LAUNCHER="$0" VALGRIND_LIB={folder} '
            f'exec {folder}/{TOOL_NAME} "$@"\n'
        )
        launcher.chmod(0o755)
        cpus = sorted(os.sched_getaffinity(0))
        self._cpu = cpus[next(_turns) % len(cpus)]
        self._held = ExitStack()
        self._pacer = Pacer(self._folder / "pacer", root_pids)
        # For each command so far: the folder of its counts, and the file that steers them.
        self._commands: list[tuple[Path, int]] = []
        self._before: dict[Path, CounterFile] = {}
        self._opened_s = 0.0

    def __enter__(self) -> Self:
        self._held.enter_context(self._pacer)
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def wrapped(
        self, argv: Sequence[str], env: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        """Return the command line and variables that run this command under the counter."""
        counts = self._folder / str(len(self._commands))
        counts.mkdir()
        counts.chmod(0o777)
        switch = os.open(counts / "switch", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o644)
        self._held.callback(os.close, switch)
        os.ftruncate(switch, _PAGE_BYTES)
        self._commands.append((counts, switch))
        return [str(self._folder / "launch"), *_OPTIONS, f"--counts={counts}", *argv], {
            # Otherwise each launch has other collisions in its dictionaries.
            "PYTHONHASHSEED": "0",
            # Ray gives up on a worker that takes a minute to start, and starts another.
            "RAY_worker_register_timeout_seconds": "1800",
            **env,
            "PYTHONPATH": python_path(self._folder, env),
            "PERFCI_COUNTS": str(self._folder),
        }

    def open_window(self) -> None:
        self._pacer.wait_until_settled(SETTLING_TIMEOUT_S)
        for _, switch in self._commands:
            os.pwrite(switch, struct.pack("II", True, self._cpu), 0)
        self._before, self._opened_s = self._all_tables(), time.monotonic()

    def close_window(self, own_folders: Sequence[str]) -> CountedWindow:
        self._pacer.wait_until_settled(SETTLING_TIMEOUT_S)
        after, window_s = self._all_tables(), time.monotonic() - self._opened_s
        idle_rates = self._idle_instructions_per_s(after)
        counts = {
            path: process
            for path, table in after.items()
            if (process := counts_between(self._before.get(path), table, own_folders)).instructions
        }
        served = {path: each for path, each in counts.items() if not each.is_housekeeping}
        least = sum(each.instructions for each in served.values()) / 100
        shares = [
            idle_rates[path] * window_s / each.instructions
            for path, each in served.items()
            if each.instructions >= least
        ]
        by_command = [
            [process for path, process in counts.items() if path.parent == folder]
            for folder, _ in self._commands
        ]
        return CountedWindow(by_command, 100 * min(max(shares, default=0), 1))

    def _idle_instructions_per_s(self, tables: Mapping[Path, CounterFile]) -> dict[Path, float]:
        """Return the lesser of two samples, so that a timer that fires once is not counted."""
        rates = dict.fromkeys(tables, float("inf"))
        for _ in range(2):
            began_s = time.monotonic()
            time.sleep(IDLE_SAMPLE_S)
            earlier, tables = tables, {**tables, **self._all_tables()}
            for path in rates:
                ran = tables[path].instructions - earlier[path].instructions
                rates[path] = min(rates[path], max(ran, 0) / (time.monotonic() - began_s))
        return rates

    def _all_tables(self) -> dict[Path, CounterFile]:
        paths = (sorted(folder.glob("*.counts"))[:MAX_PROCESSES] for folder, _ in self._commands)
        return {path: table for path in itertools.chain(*paths) if (table := read_table(path))}
