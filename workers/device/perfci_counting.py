"""What a Python process tells the instruction counter, and a device that keeps no time.

The counter is workers/probes/counting/counter.c. This file runs on Python 3.9, inside the server,
and the counter leaves its instructions out.
"""

from __future__ import annotations

import gc
import os
import sys

_OLDEST_GENERATION = 2
# No other field of a code object is likely to hold this number.
_TELLTALE_LINE = 987_654


class Lockstep:
    """Ends a step once the whole host is idle, so that batches do not depend on its speed."""

    def __init__(self) -> None:
        import socket

        self._pacer = socket.socket(socket.AF_UNIX)
        self._pacer.connect(f"{os.environ['PERFCI_COUNTS']}/pacer")

    def launch(self, step_s: float) -> None:
        _tell(f"launch {round(step_s * 1e6)}")

    def wait(self) -> None:
        self._pacer.sendall(b".")
        self._pacer.recv(1)
        _tell("end")


def attach() -> None:
    _show_layout()
    # An automatic full collection is too rare for a window to hold its fair share of them.
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 2**31 - 1)
    gc.callbacks.append(_mark_collection)


def _tell(message: str) -> None:
    """The counter sees every system call, so a path that does not exist can carry a message."""
    try:
        os.readlink(f"/perfci-counter {message}")  # noqa: PTH115 (pathlib would add frames)
    except OSError:
        return


def _show_layout() -> None:
    """Give the addresses of known objects, from which the counter learns where fields lie."""
    code = _tell.__code__ = _tell.__code__.replace(co_firstlineno=_TELLTALE_LINE, co_name="tell")
    name = getattr(code, "co_qualname", code.co_name)
    ascii_header = sys.getsizeof("") - 1
    wide_header = sys.getsizeof(chr(0xE9) * 2) - 3
    addresses = map(id, (code, _show_layout.__code__, code.co_filename, name))
    numbers = (*addresses, _TELLTALE_LINE, ascii_header, wide_header, id(type(code)))
    _tell(f"layout {' '.join(map(str, numbers))}")


def _mark_collection(phase: str, details: dict[str, int]) -> None:
    """A young collection is not the doing of whichever function happened to set it off."""
    if details["generation"] != _OLDEST_GENERATION:
        _tell(f"collect {int(phase == 'start')}")
