"""Have a server's Python processes log their garbage collector's pauses, and read that log."""

import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from perfci.diagnose.evidence import GcPauses
from workers.probes.server_files import open_regular_file

MAX_LOG_BYTES = 32 * 2**20

_HOOK = Path(__file__).parents[1] / "device" / "gc_hook.py"
_LINE = re.compile(
    r"^(\d{1,12}\.\d+) (\d{1,9}) (\d{1,6}\.\d+) (\d{1,6}\.\d+) (\S{1,200})$", re.MULTILINE
)


class GcLog:
    def __init__(self, folder: Path) -> None:
        """Call before the server starts: once it runs, it may put anything in the folder."""
        self._folder = folder
        folder.mkdir()
        shutil.copyfile(_HOOK, folder / "sitecustomize.py")
        (folder / "pauses.log").touch()

    def hooked(self, env: Mapping[str, str]) -> dict[str, str]:
        folders = [str(self._folder), *filter(None, [env.get("PYTHONPATH")])]
        return {**env, "PYTHONPATH": os.pathsep.join(folders)}

    def pauses(self, began_s: float, ended_s: float, programs: Mapping[int, str]) -> list[GcPauses]:
        """Return each logging process's pauses between two readings of time.time()."""
        by_function: defaultdict[int, Counter[str]] = defaultdict(Counter)
        longest_s: dict[int, float] = {}
        for at, pid_text, paused, last, function in _LINE.findall(self._text()):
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

    def _text(self) -> str:
        if not self._folder.is_symlink():
            with suppress(OSError), open_regular_file(self._folder / "pauses.log") as log:
                return log.read(MAX_LOG_BYTES).decode(errors="replace")
        return ""
