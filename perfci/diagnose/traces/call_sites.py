"""The host's calls to the GPU's runtime, each with the operator and Python function above it."""

import math
import re
from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfci.diagnose import roles
from perfci.diagnose.frames import Frame
from perfci.diagnose.traces.reading import Indices, Timeline, Times, Trace

EVENTS_AT_ONCE = 2**16

_WAITS_FOR_DEVICE = re.compile(
    r"(cuda|hip|cu)((Stream|Device|Event|Ctx|Thread)Synchronize|Memcpy(WithStream|DtoH)?)(_\w+)?"
)
_LAUNCHES = re.compile(r"(cuda|hip|cu)\w*Launch")


class CallSite(NamedTuple):
    # The runtime's function, such as cudaLaunchKernel.
    call: str
    # The outermost and innermost operator under the Python function.
    operators: tuple[str, ...]
    function: str
    place: str

    def __str__(self) -> str:
        what = " > ".join(self.operators) or self.call
        return f"{what} in {self.function} ({self.place})" if self.function else what


class RuntimeCalls(NamedTuple):
    starts_us: Times
    # A length starts with the call's operator, if any, because `.item()` waits in two calls.
    lengths_us: Times
    correlations: NDArray[np.float64]
    # Indices into `sites`.
    site_numbers: Indices
    # This marks the calls that block a kernel-launching thread until the device catches up.
    is_wait: NDArray[np.bool_]
    sites: list[CallSite]


class _Callers(NamedTuple):
    """The callers of an event. The last three fields are indices of frames, or 0."""

    end_us: float = np.inf
    operator_start_us: float = 0
    outer_operator: int = 0
    inner_operator: int = 0
    function: int = 0


def is_wait(call: str) -> bool:
    return bool(_WAITS_FOR_DEVICE.fullmatch(call))


def runtime_calls(trace: Trace) -> RuntimeCalls:
    waits = {n for n, frame in enumerate(trace.frames) if is_wait(frame.name)}
    launches = [n for n, frame in enumerate(trace.frames) if _LAUNCHES.match(frame.name)]
    functions = {n for n in trace.lines if _is_engines_own(trace.frames[n])}
    numbers: dict[tuple[int, ...], int] = {}
    rows = array("d")
    for timeline in trace.timelines:
        if not timeline.launches_gpu_work:
            continue
        launches_kernels = bool(np.isin(timeline.frames, launches).any())
        above = [_Callers()]
        for start_us, end_us, frame, correlation in _events(timeline):
            # An event belongs to the one around its middle, since rounding blurs the edges.
            while above[-1].end_us <= (start_us + end_us) / 2:
                above.pop()
            _, operator_start_us, outer, inner, function = above[-1]
            if frame in functions:
                above.append(_Callers(end_us, function=frame))
            elif frame in trace.operators:
                if not (outer and trace.frames[outer].name.startswith("aten::")):
                    operator_start_us, outer = start_us, frame
                above.append(_Callers(end_us, operator_start_us, outer, frame, function))
            elif frame in waits or not math.isnan(correlation):
                site = numbers.setdefault((frame, outer, inner, function), len(numbers))
                length_us = end_us - (operator_start_us if outer else start_us)
                holds_launches = launches_kernels and frame in waits
                rows.extend((start_us, length_us, correlation, site, holds_launches))
    starts, lengths, correlations, site_numbers, are_waits = np.frombuffer(rows).reshape(-1, 5).T
    sites = [_site(trace, *frames) for frames in numbers]
    return RuntimeCalls(
        starts, lengths, correlations, site_numbers.astype(np.int64), are_waits > 0, sites
    )


def launches_of(trace: Trace, calls: RuntimeCalls) -> Indices:
    """For each kernel, return the index of the call that launched it, or -1."""
    known = np.flatnonzero(~np.isnan(calls.correlations))
    kernels = trace.kernels
    if not len(known):
        return np.full(len(kernels.names), -1)
    # Joined traces reuse their numbers. Complex values sort by number first, and then by time.
    keys = calls.correlations[known] + 1j * calls.starts_us[known]
    known, keys = known[np.argsort(keys)], np.sort(keys)
    after = np.searchsorted(keys, kernels.correlations + 1j * kernels.starts_us, side="right")
    found = np.full(len(kernels.names), -1)
    # The two clocks differ a little, so a kernel may seem to start before its launch.
    for candidates in (known[np.minimum(after, len(known) - 1)], known[np.maximum(after - 1, 0)]):
        found = np.where(calls.correlations[candidates] == kernels.correlations, candidates, found)
    return found


def _events(timeline: Timeline) -> Iterator[tuple[float, float, int, float]]:
    columns = (timeline.starts_us, timeline.ends_us, timeline.frames, timeline.correlations)
    for at in range(0, len(timeline.frames), EVENTS_AT_ONCE):
        yield from zip(*(each[at : at + EVENTS_AT_ONCE].tolist() for each in columns), strict=True)


def _is_engines_own(frame: Frame) -> bool:
    return not (roles.is_library(frame) or re.search(r"(^|/)(triton|torch)/", frame.file))


def _site(trace: Trace, call: int, outer: int, inner: int, function: int) -> CallSite:
    names = dict.fromkeys(trace.frames[index].name for index in (outer, inner) if index)
    if not function:
        return CallSite(trace.frames[call].name, tuple(names), "", "")
    name, file = trace.frames[function]
    return CallSite(trace.frames[call].name, tuple(names), name, f"{file}:{trace.lines[function]}")
