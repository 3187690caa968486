"""Read the file in which counter.c keeps one process's counts."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from perfci.diagnose.counts import Calls, ProcessCounts
from perfci.diagnose.frames import frame_of
from workers.probes.server_files import open_regular_file

# These repeat the layout in counter.c.
_MAX_STEPS, _MAX_ROWS, _MAX_TEXT = 2**16, 2**19, 2**24
_HEADER = np.dtype(
    [
        *((name, "<i8") for name in ("rows_used", "text_used", "steps", "step_us")),
        ("latest_steps", "<i8", (_MAX_STEPS, 2)),
    ]
)
_FIGURES = ("instructions", "in_gaps", "calls")
_ROW = np.dtype([("figures", "<i8", len(_FIGURES)), ("caller", "<u4"), ("name_and_kind", "<u4")])
_NAME_BITS = 30
_PYTHON, _NATIVE, _LEFT_OUT = range(3)
_TEXT_AT = _HEADER.itemsize + _MAX_ROWS * _ROW.itemsize
_LONGEST_NAME = 2000


@dataclass(frozen=True)
class CounterFile:
    """All that one process has counted since it started."""

    header: np.void
    rows: NDArray[np.void]
    text: bytes

    @property
    def instructions(self) -> int:
        is_python = self.rows["name_and_kind"] >> _NAME_BITS == _PYTHON
        return int(self.rows["figures"][is_python, 0].clip(0, 2**40).sum())

    def function_of(self, row: int) -> tuple[str, str, int]:
        """Return the name, path and first line of a row's function."""
        start = int(self.rows["name_and_kind"][row]) % 2**_NAME_BITS
        text = self.text[start : start + _LONGEST_NAME].partition(b"\0")[0]
        line, path, name, *_ = [*text.split(b"\t"), b"", b""]
        is_native = self.rows["name_and_kind"][row] >> _NAME_BITS == _NATIVE
        encoding = "utf-8" if is_native else "unicode_escape"
        # Through UTF-8 once more, since an escape can stand for half a character.
        words = [each.decode(encoding, "replace").encode(errors="replace") for each in (name, path)]
        return words[0].decode(), words[1].decode(), int(line[:9]) if line.isdigit() else 0


def read_table(path: Path) -> CounterFile | None:
    """Return None for a file that is not a table, since the server can write anything here."""
    with suppress(OSError, ValueError), open_regular_file(path) as file:
        descriptor = file.fileno()
        if os.fstat(descriptor).st_size < _TEXT_AT + _MAX_TEXT:
            return None
        header = np.frombuffer(os.pread(descriptor, _HEADER.itemsize, 0), _HEADER)[0]
        rows_used, text_used = int(header["rows_used"]), int(header["text_used"])
        if 0 < rows_used <= _MAX_ROWS and 0 < text_used <= _MAX_TEXT:
            rows = os.pread(descriptor, rows_used * _ROW.itemsize, _HEADER.itemsize)
            text = os.pread(descriptor, text_used, _TEXT_AT)
            return CounterFile(header, np.frombuffer(rows, _ROW), text)
    return None


def counts_between(
    before: CounterFile | None, after: CounterFile, folders: Sequence[str]
) -> ProcessCounts:
    """Return what a process did in a window. Paths lose `folders`, which differ between sides."""
    figures = after.rows["figures"].copy()
    steps, step_us = int(after.header["steps"]), int(after.header["step_us"])
    first_step = 0
    if before and len(before.rows) <= len(figures):
        figures[: len(before.rows)] -= before.rows["figures"]
        first_step = int(before.header["steps"])
        step_us -= int(before.header["step_us"])
    figures = figures.clip(0, 2**50)
    kinds = after.rows["name_and_kind"] >> _NAME_BITS
    figures[kinds == _LEFT_OUT] = 0
    # The first step of a window follows a pause with no requests, which is no gap.
    later_steps = range(max(first_step + 1, steps - _MAX_STEPS), steps)
    sizes = after.header["latest_steps"][[step % _MAX_STEPS for step in later_steps]]
    step, gap = np.median(sizes.clip(0, 2**50), axis=0).tolist() if len(sizes) else (None, None)
    ran = figures.any(axis=1)
    return ProcessCounts(
        program=Path(after.function_of(0)[1]).name,
        steps=max(0, steps - first_step),
        device_s=max(0, step_us) / 1e6,
        step_instructions=step,
        gap_instructions=gap,
        python=_calls(after, figures, np.flatnonzero(ran & (kinds == _PYTHON)), folders),
        native=_calls(after, figures, np.flatnonzero(ran & (kinds == _NATIVE)), folders),
    )


def _calls(
    table: CounterFile, figures: NDArray[np.int64], rows: NDArray[np.intp], folders: Sequence[str]
) -> tuple[Calls, ...]:
    """Keep these rows and their callers. Row 0 stands for no caller, and for no Python at all."""
    callers = table.rows["caller"]
    kept: set[int] = set()
    for row in rows.tolist():
        while row not in kept:
            kept.add(row)
            if not 0 < callers[row] < row:
                break
            row = int(callers[row])
    places = {row: place for place, row in enumerate(sorted(kept))}
    found = []
    for row in places:
        name, path, line = table.function_of(row) if row else ("", "", 0)
        for folder in folders:
            path = path.removeprefix(f"{folder}/")
        caller = places.get(int(callers[row])) if 0 < callers[row] < row else None
        frame = frame_of(name, path)
        found.append(Calls(frame.name, frame.file, line, caller, *figures[row].tolist()))
    return tuple(found)
