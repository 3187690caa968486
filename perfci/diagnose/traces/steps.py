"""Find an engine's steps in a trace, and the batch that each ran."""

import re
from typing import NamedTuple

import numpy as np

from perfci.diagnose.traces.reading import Indices, Times, Trace

# execute_context_1(512)_generation_31(31), or with the lengths of queries and keys:
# execute_32_context_0(sq0sk0sqsq0sqsk0)_generation_32(sq32sk55086sqsq32sqsk55086)
_COUNTS = r"(\d{1,9})\((?:sq)?(\d{1,12})(?:sk(\d{1,12}))?\w*\)"
_VLLM_STEP = re.compile(rf"execute_(?:\d+_)?context_{_COUNTS}_generation_{_COUNTS}")
_OLDER_VLLM_STEP = re.compile(r"execute_new_(\d{1,9})_cached_(\d{1,9})")
_SGLANG_STEP = re.compile(r"step\[(\w+) bs=(\d{1,9})(?: toks=(\d{1,12}))?[^\]]*\]")
# These mark a step without naming its batch. The first that a trace has is used.
_UNNAMED_STEPS = ("execute_model", "run_batch", "ProfilerStep")

UNNAMED = ""


class TracedBatch(NamedTuple):
    # Steps with the same description did the same work, apart from the context that attention read.
    words: str
    tokens: int | None = None
    context_tokens: int = 0


class TracedSteps(NamedTuple):
    """A trace's steps in order of start, timed by the host's clock."""

    starts_us: Times
    ends_us: Times
    batches: list[TracedBatch]

    def at(self, times_us: Times) -> Indices:
        """Return the last step begun by each time, or -1. Sampling thus counts with its step."""
        return np.searchsorted(self.starts_us, times_us, side="right") - 1


def steps_of(trace: Trace) -> TracedSteps:
    names = dict(enumerate(frame.name for frame in trace.frames))
    marks = {n: batch for n, name in names.items() if (batch := batch_of(name))}
    for unnamed in _UNNAMED_STEPS:
        marks = marks or {n: TracedBatch(UNNAMED) for n, name in names.items() if name == unnamed}
    return _outermost(trace, marks)


def batch_of(mark: str) -> TracedBatch | None:
    if found := _VLLM_STEP.fullmatch(mark):
        prompts, prompt_tokens, prompt_keys, decodes, decode_tokens, decode_keys = (
            int(number or 0) for number in found.groups()
        )
        parts = [f"prefill of {prompts} ({prompt_tokens} tokens)"] if prompts else []
        if decodes or not prompts:
            drafts = f" ({decode_tokens} tokens)" if decode_tokens != decodes else ""
            parts.append(f"decode of {decodes}{drafts}")
        return TracedBatch(
            " with ".join(parts), prompt_tokens + decode_tokens, prompt_keys + decode_keys
        )
    if found := _OLDER_VLLM_STEP.fullmatch(mark):
        return TracedBatch(f"{found[1]} new and {found[2]} running requests")
    if found := _SGLANG_STEP.fullmatch(mark):
        mode, requests = found[1].lower().replace("extend", "prefill"), int(found[2])
        if found[3] and mode != "decode":
            return TracedBatch(f"{mode} of {requests} ({found[3]} tokens)", int(found[3]))
        return TracedBatch(f"{mode} of {requests}", requests if mode == "decode" else None)
    return None


def _outermost(trace: Trace, marks: dict[int, TracedBatch]) -> TracedSteps:
    found: list[tuple[float, float, int]] = []
    for timeline in trace.timelines:
        is_mark = np.isin(timeline.frames, list(marks))
        columns = (timeline.starts_us, timeline.ends_us, timeline.frames)
        found += zip(*(column[is_mark].tolist() for column in columns), strict=True)
    starts_us, ends_us, batches = [], [-np.inf], []
    for start_us, end_us, frame in sorted(found, key=lambda mark: (mark[0], -mark[1])):
        if (start_us + end_us) / 2 >= ends_us[-1]:
            starts_us.append(start_us)
            ends_us.append(end_us)
            batches.append(marks[frame])
    return TracedSteps(np.array(starts_us), np.array(ends_us[1:]), batches)
