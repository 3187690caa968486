"""What two sides' torch traces say of their kernels. Times are for one step."""

from typing import Literal

from perfci.wire.base import Value

KernelClass = Literal[
    "attention", "matrix product", "experts", "normalization", "copy", "collective", "other"
]
KernelChange = Literal["slower", "new", "gone", "more calls", "fewer calls"]


class StepTime(Value):
    """The mean of one side's compared steps, weighted to head's mix of batches."""

    steps: int
    device_work_ms: float
    device_idle_ms: float
    # Prompt and output tokens together; None where the trace does not name its batches.
    tokens: float | None = None


class KernelRow(Value):
    # This is the name as it appears in the trace.
    name: str
    readable_name: str
    kernel_class: KernelClass
    base_ms: float
    head_ms: float
    base_calls: float
    head_calls: float
    # None where time and calls are within noise, or the time fell.
    change: KernelChange | None = None
    # The operator and Python function; empty when the trace does not say.
    launched_by: str = ""


class RankKernels(Value):
    rank: int | None = None
    device: str = ""
    # False where the traces mark no steps: times are then for the length of head's trace.
    per_step: bool = True
    # The batches that both sides ran, in words, the most frequent first.
    batches: tuple[str, ...] = ()
    base: StepTime
    head: StepTime
    # How much longer the median kernel takes in head.
    median_change_pct: float = 0
    # The kernels that changed come first, and then those that take longest.
    kernels: tuple[KernelRow, ...] = ()
    kernels_not_listed: int = 0
