"""Native stacks as perfci stores them: folded, with the program first and each frame's file."""

import gzip
import re
from collections.abc import Sequence
from pathlib import Path

from perfci.diagnose.amounts import totals
from perfci.diagnose.frames import MAX_NAME_CHARS, Frame, Stack

# A round rate could fall into step with a server's timers.
SAMPLE_RATE_HZ = 199

# All the functions of a stripped binary get this name.
NAMELESS = "unnamed code"

_INSTALLED = "installed/"
_INSTALLED_FILE = re.compile(r"^/(usr/)?lib|/(site|dist)-packages/|/lib-dynload/|^\[")
_C_LIBRARY = re.compile(r"(^|/)(lib(c|m|pthread|stdc\+\+|gcc_s|gomp|omp|cuda)[.-]|ld-|\[)")
_INTERPRETER = re.compile(r"(^|/)(lib)?python[\d.]*")
# The standard libraries of Rust, C++ and Go, which are compiled into the program itself.
_STANDARD_SYMBOL = re.compile(
    r"[<&]*(std|core|alloc|hashbrown|__gnu_cxx)::|<.* as (std|core|alloc)::.*::(Iterator|Fn\w*)\b|"
    r"__|_start$|(runtime|syscall|internal|net|os|io|bufio|bytes|strings|strconv|sort|slices|sync|"
    r"fmt|math|time|reflect|regexp|unicode|crypto|hash|encoding|compress|context)[./]"
)
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$|\.llvm\.\d+$")


def native_frame(symbol: str, path: str) -> str:
    """Format a frame without Rust's hashes and the folder, which differ between builds."""
    file = path.rpartition("/")[2]
    if _INSTALLED_FILE.search(path):
        file = _INSTALLED + file
    name = _RUST_HASH.sub("", symbol)[:MAX_NAME_CHARS]
    if name == "[unknown]":
        name = f"{NAMELESS} in {path.rpartition('/')[2]}"
    return f"{name} ({file.replace(' (', '(')})".replace(";", ":")


def read_native_stacks(paths: Sequence[Path]) -> dict[Stack, float]:
    """Count the samples of each stack. A stack's first frame is the program."""
    texts = (gzip.decompress(path.read_bytes()).decode() for path in paths)
    lines = (line.rpartition(" ") for text in texts for line in text.split("\n") if line)
    return totals((_stack(stack), int(count)) for stack, _, count in lines)


def is_installed(frame: Frame) -> bool:
    """Check whether the code came with the system or with a Python package."""
    return frame.file.startswith(_INSTALLED)


def is_interpreter(frame: Frame) -> bool:
    return bool(_INTERPRETER.search(frame.file))


def is_standard(frame: Frame) -> bool:
    """Check for a standard library, whose time is charged to the caller."""
    return bool(_C_LIBRARY.search(frame.file) or _STANDARD_SYMBOL.match(frame.name))


def _stack(text: str) -> Stack:
    program, *frames = text.split(";")
    named = (frame.removesuffix(")").rpartition(" (") for frame in frames)
    return Frame(program), *(Frame(name, file) for name, _, file in named)
