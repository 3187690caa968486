"""Read a torch.profiler trace into arrays: what the GPU ran, and what each CPU thread did."""

import math
import re
from array import array
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfci.diagnose.frames import MAX_NAME_CHARS, Frame, frame_of
from perfci.diagnose.profile_files import EXPECTED, kind_of
from perfci.diagnose.traces.events import trace_events
from perfci.errors import BadInput

MAX_EVENTS = 20_000_000
MAX_NAMES = 100_000
MAX_THREADS = 10_000
MAX_TIME_US = 1e19
# Kernel names are kept whole, so their total length is limited.
MAX_KERNEL_NAME_CHARS = 32 * 2**20

# The second row of each is how torch 1 spelled them.
_GPU_CATEGORIES = {
    *("kernel", "gpu_memcpy", "gpu_memset"),
    *("Kernel", "Memcpy", "Memset"),
}
_LAUNCH_CATEGORIES = {"cuda_runtime", "cuda_driver", "Runtime"}
_OPERATOR_CATEGORIES = {"cpu_op", "Operator"}
_CPU_CATEGORIES = _LAUNCH_CATEGORIES | _OPERATOR_CATEGORIES | {"python_function", "user_annotation"}
_PYTHON_FUNCTION = re.compile(r"(.+)\((\d+)\): (.+)")
_SERIAL_NUMBER = re.compile(r" at 0x[0-9a-f]+|#\d+$")

Times = NDArray[np.float64]
Indices = NDArray[np.int64]


class Timeline(NamedTuple):
    """One CPU thread's events, in order of start, with each before the ones that it holds."""

    id: str
    starts_us: Times
    ends_us: Times
    # Indices into the trace's frames.
    frames: Indices
    # The number that a call to the GPU's runtime shares with its kernels; else NaN.
    correlations: NDArray[np.float64]
    launches_gpu_work: bool


class KernelCalls(NamedTuple):
    """Every kernel, copy and memset that ran, in order of start."""

    starts_us: Times
    ends_us: Times
    # Indices into the trace's kernel names.
    names: Indices
    correlations: NDArray[np.float64]


@dataclass(frozen=True)
class Trace:
    # The stretches in which any GPU ran anything. They are in order and do not overlap.
    busy_starts_us: Times
    busy_ends_us: Times
    kernels: KernelCalls
    kernel_names: tuple[str, ...]
    timelines: tuple[Timeline, ...]
    frames: tuple[Frame, ...]
    # These hold each Python function's first line, and torch's operators, by index into `frames`.
    lines: dict[int, str]
    operators: frozenset[int]
    has_python_stacks: bool


class _Names:
    """Numbers the names of one trace."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.kernels: dict[str, int] = {}
        self._kernel_chars = 0
        self.frames: dict[Frame, int] = {Frame("(other)"): 0}
        self.lines: dict[int, str] = {}
        self.operators: set[int] = set()
        self._seen: dict[str, int] = {}

    def kernel(self, name: str) -> int:
        if name not in self.kernels:
            self._kernel_chars += len(name)
            if len(self.kernels) >= MAX_NAMES or self._kernel_chars > MAX_KERNEL_NAME_CHARS:
                raise BadInput(
                    f"{self._path}: past the limit of {MAX_NAMES:,} different kernels, with 32 MiB "
                    "of names. Trace a shorter time."
                )
            self.kernels[name] = len(self.kernels)
        return self.kernels[name]

    def frame(self, name: str, category: str) -> int:
        if (index := self._seen.get(name)) is not None:
            return index
        if len(self._seen) >= MAX_NAMES:
            self._seen.clear()
        text = whole_characters(name)
        function = _PYTHON_FUNCTION.fullmatch(text)
        if function:
            frame = frame_of(function[3], function[1])
        else:
            frame = frame_of(_SERIAL_NUMBER.sub("", text), "")
        if len(self.frames) < MAX_NAMES:
            self.frames.setdefault(frame, len(self.frames))
        index = self._seen[name] = self.frames.get(frame, 0)
        if function:
            self.lines.setdefault(index, function[2])
        elif category in _OPERATOR_CATEGORIES:
            self.operators.add(index)
        return index


def read_trace(path: Path) -> Trace:
    if kind_of(path) != "trace":
        raise BadInput(f"{path}: not a torch trace. {EXPECTED}")
    gpu = array("d")
    threads: defaultdict[tuple[object, object], array[float]] = defaultdict(lambda: array("d"))
    launchers, categories, names = set(), set(), _Names(path)
    for number, event in enumerate(trace_events(path), 1):
        if number > MAX_EVENTS or len(threads) > MAX_THREADS:
            raise BadInput(
                f"{path}: past the limit of {MAX_EVENTS:,} events on {MAX_THREADS:,} threads. "
                "Trace a shorter time."
            )
        try:
            category = event.get("cat")
            if event["ph"] != "X" or not (
                category in _CPU_CATEGORIES or category in _GPU_CATEGORIES
            ):
                continue
            start_us, length_us = float(event["ts"]), float(event["dur"])
            if not (abs(start_us) < MAX_TIME_US and abs(length_us) < MAX_TIME_US):
                raise ValueError
            end_us = start_us + max(0.0, length_us)
            categories.add(category)
            if category in _GPU_CATEGORIES:
                kernel = names.kernel(str(event.get("name", "")))
                gpu.extend((start_us, end_us, kernel, _correlation(event)))
                continue
            thread, correlation = (event.get("pid"), event.get("tid")), math.nan
            if category in _LAUNCH_CATEGORIES:
                launchers.add(thread)
                correlation = _correlation(event)
            frame = names.frame(event["name"][: 2 * MAX_NAME_CHARS], category)
            threads[thread].extend((start_us, end_us, frame, correlation))
        except (KeyError, TypeError, ValueError, OverflowError):
            raise BadInput(
                f'{path}: event {number} lacks a usable "name", "ts" or "dur". Export it again.'
            ) from None
    if not categories:
        raise BadInput(f"{path}: holds no torch.profiler events, on the CPU or the GPU. {EXPECTED}")
    timelines = tuple(
        Timeline(
            whole_characters(str(thread[1])[:MAX_NAME_CHARS]),
            *_in_order(threads.pop(thread)),
            launches_gpu_work=thread in launchers,
        )
        for thread in list(threads)
    )
    kernels = KernelCalls(*_in_order(gpu))
    return Trace(
        *_merged(kernels),
        kernels=kernels,
        kernel_names=tuple(map(whole_characters, names.kernels)),
        timelines=timelines,
        frames=tuple(names.frames),
        lines=names.lines,
        operators=frozenset(names.operators),
        has_python_stacks="python_function" in categories,
    )


def whole_characters(text: str) -> str:
    """Replace lone surrogates, which JSON allows but which cannot be printed or sent."""
    return text.encode(errors="replace").decode()


def _correlation(event: dict[str, Any]) -> float:
    arguments = event.get("args")
    number = arguments.get("correlation") if type(arguments) is dict else None
    return number if type(number) is int else math.nan


def _in_order(flat: "array[float]") -> tuple[Times, Times, Indices, NDArray[np.float64]]:
    starts, ends, names, correlations = np.frombuffer(flat).reshape(-1, 4).T
    order = np.lexsort((-ends, starts))
    return starts[order], ends[order], names[order].astype(np.int64), correlations[order]


def _merged(kernels: KernelCalls) -> tuple[Times, Times]:
    if not len(kernels.names):
        return np.empty(0), np.empty(0)
    starts, ends = kernels.starts_us, np.maximum.accumulate(kernels.ends_us)
    after_gap = starts[1:] > ends[:-1]
    return starts[np.r_[True, after_gap]], ends[np.r_[after_gap, True]]
