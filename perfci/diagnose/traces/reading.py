"""Read a torch.profiler trace into arrays: when the GPU ran, and what each CPU thread did."""

import re
from array import array
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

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

# The second row of each is how torch 1 spelled them.
_GPU_CATEGORIES = {
    *("kernel", "gpu_memcpy", "gpu_memset"),
    *("Kernel", "Memcpy", "Memset"),
}
_LAUNCH_CATEGORIES = {"cuda_runtime", "cuda_driver", "Runtime"}
_CPU_CATEGORIES = _LAUNCH_CATEGORIES | {"python_function", "cpu_op", "user_annotation", "Operator"}
_PYTHON_FUNCTION = re.compile(r"(.+)\(\d+\): (.+)")
_SERIAL_NUMBER = re.compile(r" at 0x[0-9a-f]+|#\d+$")

Times = NDArray[np.float64]


class Timeline(NamedTuple):
    """One CPU thread's events, in order of start, with each before the ones that it holds."""

    id: str
    starts_us: Times
    ends_us: Times
    # Indices into the trace's frames.
    frames: NDArray[np.int64]
    launches_gpu_work: bool


@dataclass(frozen=True)
class Trace:
    # The stretches in which any GPU ran anything, in order and apart.
    busy_starts_us: Times
    busy_ends_us: Times
    timelines: tuple[Timeline, ...]
    frames: tuple[Frame, ...]
    has_python_stacks: bool


def read_trace(path: Path) -> Trace:
    if kind_of(path) != "trace":
        raise BadInput(f"{path}: not a torch trace. {EXPECTED}")
    gpu = array("d")
    threads: defaultdict[tuple[object, object], array[float]] = defaultdict(lambda: array("d"))
    launchers, categories = set(), set()
    names: dict[str, int] = {}
    frames: dict[Frame, int] = {Frame("(other)"): 0}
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
                gpu.extend((start_us, end_us))
                continue
            name, thread = event["name"][: 2 * MAX_NAME_CHARS], (event.get("pid"), event.get("tid"))
            if (index := names.get(name)) is None:
                if len(names) >= MAX_NAMES:
                    names.clear()
                frame = _frame(_whole(name))
                room = len(frames) < MAX_NAMES
                index = frames.setdefault(frame, len(frames)) if room else frames.get(frame, 0)
                names[name] = index
            threads[thread].extend((start_us, end_us, index))
            if category in _LAUNCH_CATEGORIES:
                launchers.add(thread)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise BadInput(
                f'{path}: event {number} lacks a usable "name", "ts" or "dur". Export it again.'
            ) from None
    if not categories:
        raise BadInput(f"{path}: holds no torch.profiler events, on the CPU or the GPU. {EXPECTED}")
    timelines = tuple(
        _timeline(_whole(str(thread[1])[:MAX_NAME_CHARS]), threads.pop(thread), thread in launchers)
        for thread in list(threads)
    )
    return Trace(*_merged(gpu), timelines, tuple(frames), "python_function" in categories)


def _whole(text: str) -> str:
    """JSON can spell half a character, which can be neither printed nor sent."""
    return text.encode(errors="replace").decode()


def _frame(name: str) -> Frame:
    if function := _PYTHON_FUNCTION.fullmatch(name):
        return frame_of(function[2], function[1])
    return frame_of(_SERIAL_NUMBER.sub("", name), "")


def _timeline(thread_id: str, flat: "array[float]", launches: bool) -> Timeline:
    starts, ends, frames = np.frombuffer(flat).reshape(-1, 3).T
    order = np.lexsort((-ends, starts))
    return Timeline(thread_id, starts[order], ends[order], frames[order].astype(np.int64), launches)


def _merged(flat: "array[float]") -> tuple[Times, Times]:
    if not flat:
        return np.empty(0), np.empty(0)
    starts, ends = np.frombuffer(flat).reshape(-1, 2).T
    order = np.argsort(starts)
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    after_gap = starts[1:] > ends[:-1]
    return starts[np.r_[True, after_gap]], ends[np.r_[after_gap, True]]
