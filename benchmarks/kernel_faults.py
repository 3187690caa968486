"""Plant faults in real torch traces, and count how often the guilty kernel ranks first.

Usage: python -m benchmarks.kernel_faults FOLDER

FOLDER holds vllm-decode.json.gz and sglang-decode.json.gz, single steps from AMD-AGI/TraceLens, and
sampled.json.gz and alexnet.json.gz, from facebookresearch/HolisticTraceAnalysis. The traces are
real and the faults are edits of them. Every kernel on both sides gets 2% of jitter.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import evidence_in_files
from tests.support.kernel_faults import EditedTrace

TRACES = ("vllm-decode", "sglang-decode", "sampled", "alexnet")
SELF_COMPARISONS = 60
COPY = "void at::native::elementwise_kernel<128, 4, at::native::direct_copy_kernel_cuda()>(int)"
TO_COPY = "triton_poi_fused__to_copy_1"
SORT = "void cub::DeviceSegmentedRadixSortKernel<float, long>(float const*, long*)"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


class Fault(NamedTuple):
    trace: str
    words: str
    kind: str
    # Edits head, or both sides, and returns the guilty kernel or function.
    plant: Callable[[EditedTrace, EditedTrace], str | None]


def slower(part, factor):
    def plant(_, head):
        name = head.named(part)
        head.slowed(name, factor)
        return name

    return plant


def replaced(part, by, factor):
    def plant(_, head):
        name = head.named(part)
        head.replaced(name, name.replace(part, by), factor)
        return name.replace(part, by)

    return plant


def added(after, name, length_us):
    def plant(_, head):
        head.added(head.named(after), name, length_us)
        return name

    return plant


def waiting(call, length_us):
    def plant(_, head):
        head.waiting("count_finished", call, length_us)
        return "count_finished"

    return plant


def slower_all_round(_, head):
    head.slowed(None, 1.2)


def slower_all_reduce(base, head):
    for side, length_us in ((base, 20), (head, 35)):
        side.added(side.named("_finalize_matmul"), ALL_REDUCE, length_us)
    return ALL_REDUCE


# The rules were developed against these.
FAULTS = (
    Fault("vllm-decode", "experts 30% slower", "slower-kernel", slower("_matmul_ogs", 1.3)),
    Fault("vllm-decode", "attention 50% slower", "slower-kernel", slower("attention_3d", 1.5)),
    Fault("vllm-decode", "another tile size", "kernel-change", replaced("MT32x32", "MT64x32", 1.6)),
    Fault("vllm-decode", "a copy in each layer", "kernel-change", added("rotary", COPY, 10)),
    Fault("vllm-decode", "an .item()", "device-sync", waiting("hipMemcpyWithStream", 800)),
    Fault("vllm-decode", "an all-reduce 75% slower", "communication", slower_all_reduce),
    Fault("vllm-decode", "every kernel 20% slower", "slower-device", slower_all_round),
    Fault("sglang-decode", "a product 30% slower", "slower-kernel", slower("MT256x32", 1.3)),
    Fault("sglang-decode", "a norm twice as slow", "slower-kernel", slower("rmsnorm", 2)),
    Fault("sglang-decode", "other attention", "kernel-change", replaced("mfma16", "mfma4", 1.3)),
    Fault("sampled", "send and receive 30% slower", "communication", slower("nccl", 1.3)),
    Fault("alexnet", "a product 50% slower", "slower-kernel", slower("sgemm", 1.5)),
)
# Written after the rules were frozen.
HELD_OUT_FAULTS = (
    Fault("vllm-decode", "the last product 40% slower", "slower-kernel", slower("MT448", 1.4)),
    Fault("vllm-decode", "rotary embedding 80% slower", "slower-kernel", slower("rotary", 1.8)),
    Fault("vllm-decode", "other experts", "kernel-change", replaced("_swiglu", "_silu_v2", 1.15)),
    Fault("vllm-decode", "one copy twice", "kernel-change", added("routing", TO_COPY, 12)),
    Fault("sglang-decode", "attention 20% slower", "slower-kernel", slower("QKV", 1.2)),
    Fault("sglang-decode", "a sort for sampling", "kernel-change", added("ArgMax", SORT, 400)),
    Fault("sglang-decode", "a stream wait", "device-sync", waiting("hipStreamSynchronize", 1500)),
    Fault("sglang-decode", "a new all-reduce", "communication", added("act_and", ALL_REDUCE, 15)),
    Fault("sampled", "an embedding 60% slower", "slower-kernel", slower("codegen_forward", 1.6)),
    Fault("alexnet", "another convolution", "kernel-change", replaced("128x64_relu", "32x32", 2)),
)


def causes_between(base, head, seed):
    with tempfile.TemporaryDirectory() as folder:
        paths = [
            side.jittered(2 * seed + number).write(Path(folder, f"{number}.json"))
            for number, side in enumerate((base, head))
        ]
        return diagnose(*evidence_in_files(*paths), strict=True).causes


def main(folder):
    traces = {name: EditedTrace.read(folder / f"{name}.json.gz") for name in TRACES}
    results = []
    for group, faults in (("developed against", FAULTS), ("held out", HELD_OUT_FAULTS)):
        found = []
        for seed, fault in enumerate(faults):
            base, head = traces[fault.trace].copy(), traces[fault.trace].copy()
            guilty = fault.plant(base, head)
            first = [(c.kind, c.kernel or c.function) for c in causes_between(base, head, seed)][:1]
            found.append(first == [(fault.kind, guilty)])
            outcome = "yes" if found[-1] else f"no: {first[0][0] if first else 'nothing'}"
            print(f"| {fault.trace} | {fault.words} | `{fault.kind}` | {outcome} |")
        print(f"{group}: the guilty one first in {sum(found)} of {len(found)} (target: 90%)")
        results += found
    alarms = 0
    for seed in range(SELF_COMPARISONS):
        trace = traces[TRACES[seed % len(TRACES)]]
        if causes := causes_between(trace.copy(), trace.copy(), 1000 + seed):
            alarms += 1
            print(f"false alarm: {causes[0].summary}")
    print(f"causes named between a trace and itself: {alarms} of {SELF_COMPARISONS} (target: 0)")
    return sum(results) >= 0.9 * len(results) and not alarms


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    sys.exit(not main(Path(sys.argv[1])))
