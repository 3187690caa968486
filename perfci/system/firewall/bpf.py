"""Classic BPF, the language of both seccomp's filters and a socket's."""

import ctypes
import struct
from collections.abc import Iterable
from typing import NamedTuple

# From linux/filter.h.
LOAD_WORD, LOAD_HALF, LOAD_BYTE = 0x20, 0x28, 0x30
_AND, _IF_EQUAL, _RETURN = 0x54, 0x15, 0x06
_ALL_BITS = 0xFFFFFFFF

# Each instruction is a code, how many to skip if true and if false, and an operand.
Instructions = list[tuple[int, int, int, int]]


class Equals(NamedTuple):
    load: int
    offset: int
    value: int
    mask: int = _ALL_BITS


def when(conditions: Iterable[Equals], verdict: int) -> Instructions:
    """Return a rule that gives this verdict if all conditions hold, or else falls through."""
    steps = [(_RETURN, 0, 0, verdict)]
    for load, offset, value, mask in reversed(list(conditions)):
        masking = [] if mask == _ALL_BITS else [(_AND, 0, 0, mask)]
        steps = [(load, 0, 0, offset), *masking, (_IF_EQUAL, 0, len(steps), value), *steps]
    return steps


class Program:
    """The first rule that holds gives the verdict. `header` is what the kernel takes."""

    def __init__(self, rules: Iterable[Instructions], otherwise: int) -> None:
        steps = [step for rule in (*rules, when([], otherwise)) for step in rule]
        code = b"".join(struct.pack("HBBI", *rest, last & _ALL_BITS) for *rest, last in steps)
        # The buffer must stay alive, since the header points to it.
        self._code = ctypes.create_string_buffer(code)
        self.header = struct.pack("HP", len(steps), ctypes.addressof(self._code))
