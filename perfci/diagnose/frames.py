"""Name a profile's functions so that two installs of the same code agree."""

import re
import sys
from functools import lru_cache
from typing import NamedTuple

MAX_NAME_CHARS = 200

_INSTALL_PATH = re.compile(r".*/(?:site-packages|dist-packages|lib(?:64)?/python[\d.]+t?)/")
_QUALIFIED_NAME = re.compile(r"(?:[\w<>]+\.)+([\w<>]+)")


class Frame(NamedTuple):
    name: str
    file: str = ""

    @property
    def package(self) -> str:
        return self.file.partition("/")[0].removesuffix(".py")

    @property
    def basename(self) -> str:
        return self.file.rpartition("/")[2]


Stack = tuple[Frame, ...]

# Every frame of the simulated device is read as this one: device time, which is never a cause.
SIMULATED_DEVICE = Frame("execute_model", "perfci_device/")


def frame_of(name: str, path: str) -> Frame:
    name, path = name[:MAX_NAME_CHARS], path[-MAX_NAME_CHARS:].replace("\\", "/")
    # py-spy adds the class from Python 3.11 on, and two sides may run different Pythons.
    if path and (qualified := _QUALIFIED_NAME.fullmatch(name)):
        name = qualified[1]
    return Frame(name, _INSTALL_PATH.sub("", path))


@lru_cache(maxsize=2**16)
def parse_frame(text: str) -> tuple[Frame, int]:
    """Read py-spy's `name (file:line)`. The line is 0 where it was left out."""
    name, opened, place = text.partition(" (")
    if not opened or not place.endswith(")"):
        return frame_of(text, ""), 0
    path, _, line = place[:-1].rpartition(":")
    if path and line.isdecimal() and len(line) < 10:
        return frame_of(name, path), int(line)
    return frame_of(name, place[:-1]), 0


@lru_cache(maxsize=2**16)
def is_runtime(frame: Frame) -> bool:
    """Check for the standard library or nameless code, whose time is charged to the caller."""
    nameless = frame.name in ("<module>", "<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
    built_in = frame.name.startswith(("<built-in ", "<lambda>")) or frame.file.startswith("<frozen")
    return nameless or built_in or frame.package in sys.stdlib_module_names
