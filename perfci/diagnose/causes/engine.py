"""Causes in how the engine is set up, or in what it reports of itself."""

import re
from collections.abc import Iterator
from statistics import median

from perfci.diagnose.amounts import sigmas
from perfci.diagnose.causes.case import Case
from perfci.diagnose.causes.functions import SYNCHRONOUS_OUTPUT
from perfci.diagnose.stacks.work import Work
from perfci.wire.diagnosis import Cause

LOST_CUDA_GRAPHS = "lost-cuda-graphs"
MIN_FALL_IN_HIT_RATE_PCT = 20

_GRAPHS_CAPTURED = re.compile(r"Graph capturing finished")
_HIT_RATE = re.compile(r"Prefix cache hit rate: (?:GPU: )?(\d{1,3}\.\d+)%")
_SIZES_CACHE = re.compile(r"gpu_blocks|memory_utilization|kv_cache")
_PREEMPTIONS = re.compile(r"(?:total_num_cumulative_preemption=|Preemptions: )(\d{1,9})")


def lost_cuda_graphs(case: Case) -> Iterator[Cause]:
    evidence, setting = [], None
    eager, mode = case.setting("enforce_eager"), case.setting("cudagraph_mode")
    if eager and eager.head == "True":
        setting = eager
    elif mode and mode.base and "NONE" in (mode.head or ""):
        setting = mode
    if setting:
        evidence.append(case.changed(setting))
    captured = [bool(_GRAPHS_CAPTURED.search(side.log)) for side in (case.base, case.head)]
    # Ray may drop an actor's lines, so silence counts only beside the engine's other lines.
    if captured == [True, False] and "LLM engine" in case.head.log and not case.different_programs:
        evidence.append(case.contrast("The log reports captured graphs", "yes", "no"))
    if case.profiles:
        base, head = case.profiles.base, case.profiles.head
        if _replays_graphs(base) >= 20 and not _replays_graphs(head):
            evidence.append(case.contrast("The profile shows graphs replayed", "yes", "no"))
    if evidence:
        yield Cause(
            kind=LOST_CUDA_GRAPHS,
            headline="CUDA graphs are off",
            summary="CUDA graphs are no longer used, so every kernel is launched from Python.",
            setting=setting.name if setting else None,
            evidence=tuple(evidence),
            advice="Remove --enforce-eager, or find in the log why graphs were not captured.",
        )


def _replays_graphs(work: Work) -> float:
    return sum(
        count
        for frame, count in work.inclusive.items()
        if frame.name.endswith("GraphLaunch") or frame == ("replay", "torch/cuda/graphs.py")
    )


def lost_asynchronous_steps(case: Case) -> Iterator[Cause]:
    """Current vLLM overlaps output with the next step by stepping through a batch queue."""
    switches = (case.setting(name) for name in ("async_scheduling", "use_async_output_proc"))
    setting = next((switch for switch in switches if switch and switch.head == "False"), None)
    evidence = [case.changed(setting)] if setting else []
    function = None
    if case.profiles:
        # Settings can lie, so a profile has the last word.
        base, head = (
            {frame.name: count for frame, count in side.inclusive.items()}
            for side in (case.profiles.base, case.profiles.head)
        )
        queued, plain = "step_with_batch_queue", "step"
        was_queued = base.get(queued, 0) >= max(10, 4 * base.get(plain, 0))
        if not (was_queued and head.get(plain, 0) >= max(10, 4 * head.get(queued, 0))):
            return
        evidence.insert(0, case.contrast("The engine core runs", queued, plain))
        function = "update_from_output" if "update_from_output" in head else plain
    elif setting:
        evidence.append("There is no profile to confirm it.")
    else:
        return
    yield Cause(
        kind=SYNCHRONOUS_OUTPUT,
        headline="output processing is synchronous",
        summary="Output processing now blocks the next step: the engine finishes with one step's "
        "outputs before it starts another.",
        function=function,
        setting=setting.name if setting else None,
        evidence=tuple(evidence),
        advice="Turn asynchronous scheduling back on. A custom scheduler class, the Ray executor "
        "and some speculative methods turn it off.",
    )


def lost_prefix_caching(case: Case) -> Iterator[Cause]:
    setting = case.setting("enable_prefix_caching")
    if setting and not (setting.head == "False" or (setting.base, setting.head) == ("True", None)):
        setting = None
    evidence = [case.changed(setting)] if setting else []
    base, head = ([float(pct) for pct in _HIT_RATE.findall(s.log)] for s in (case.base, case.head))
    if base and head and median(base[-3:]) - max(head[-3:]) >= MIN_FALL_IN_HIT_RATE_PCT:
        evidence.append(case.contrast("Prefix cache hit rate", f"{base[-1]}%", f"{head[-1]}%"))
    if evidence:
        yield Cause(
            kind="lost-prefix-caching",
            headline="prefix caching is lost",
            summary="Prefixes that prompts share are computed again, not read from the cache.",
            setting=setting.name if setting else None,
            evidence=tuple(evidence),
            advice="Turn prefix caching on, and send requests that share a prefix to one instance.",
        )


def preemption(case: Case) -> Iterator[Cause]:
    base, head = (
        max(map(int, _PREEMPTIONS.findall(s.log)), default=0) for s in (case.base, case.head)
    )
    # vLLM 0.6 logs the first preemption and every fiftieth, so a single one proves little.
    if sigmas(base, head, 2) >= 3:
        sizes = [setting for setting in case.settings if _SIZES_CACHE.search(setting.name)]
        yield Cause(
            kind="preemption",
            headline="requests are preempted",
            summary="The KV cache runs out, so requests are preempted and computed again.",
            setting=sizes[0].name if sizes else None,
            evidence=(case.contrast("Preemptions logged", base, head), *map(case.changed, sizes)),
            advice="Find what took the cache's memory, or raise --gpu-memory-utilization.",
        )
