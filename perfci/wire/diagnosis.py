"""What a diagnosis holds."""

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


class Cause(Value):
    kind: str
    # Short enough for a mail subject: "output processing is synchronous".
    headline: str
    summary: str
    function: str | None = None
    # From instruction counts: where the function starts, and its calls in base and in head.
    file: str | None = None
    line: int | None = None
    calls: tuple[int, int] | None = None
    setting: str | None = None
    # This is the kernel's full name in head's trace.
    kernel: str | None = None
    evidence: tuple[str, ...] = ()
    advice: str = ""
    # This is False if no rule explains the change, so that the cause only states what was measured.
    known: bool = True


class StackDifference(Value):
    change: Literal["new", "grew", "moved"]
    function: str
    file: str
    thread: str
    # Shares of that thread's time. Base's is what it would take for the work that head did.
    base_pct: float
    head_pct: float
    base_ms_per_token: float | None = None
    head_ms_per_token: float | None = None
    # The nearest callers, outermost first.
    base_callers: tuple[str, ...] = ()
    head_callers: tuple[str, ...] = ()
    # Whether the culprit's diff changed this function.
    touched: bool = False
    # Whether it is larger than what two launches of the same code differ by.
    clear: bool = False


class Gap(Value):
    """A stretch in which the GPU ran nothing."""

    # From the first GPU event.
    start_ms: float
    length_ms: float
    # What the CPU ran for most of it, outermost first; empty when the trace does not say.
    stack: tuple[str, ...] = ()


class ProfiledSide(Value):
    name: str
    samples: int | None = None
    gpu_idle_pct: float | None = None
    longest_gaps: tuple[Gap, ...] = ()


class ValueDifference(Value):
    """A setting or a package's version; None on the side that lacks it."""

    name: str
    base: str | None
    head: str | None


class FlameNode(Value):
    """One box of head's flame graph. Boxes are listed depth first, and threads have depth 0."""

    depth: int
    name: str
    file: str = ""
    # Shares of head's whole graph.
    base_pct: float
    head_pct: float
    # Set only where the difference is larger than sampling noise.
    change: Literal["new", "grew", "shrank"] | None = None


TimePartName = Literal[
    "outside-engine", "api-server", "queueing", "prefill", "first-token", "device", "host", "decode"
]


class TimePart(Value):
    """One part of the mean request or step. The parts of a diagnosis do not overlap."""

    name: TimePartName
    base_ms: float
    head_ms: float


class Diagnosis(Value):
    # False where no verdict found head slower: the causes are then only differences.
    slower: bool = True
    # In the order in which a request meets them; what was not measured is left out.
    time_parts: tuple[TimePart, ...] = ()
    time_per: Literal["request", "step"] = "request"
    # Whether the device's work was a timer's.
    simulated: bool = False
    # Whether the differences are shares of a process's instructions, and not of a thread's time.
    counted: bool = False
    # The likeliest first; empty when no known cause fits and nothing clearly changed.
    causes: tuple[Cause, ...] = ()
    # What could not be looked at, and how to allow it.
    notes: tuple[str, ...] = ()
    base: ProfiledSide = ProfiledSide(name="base")
    head: ProfiledSide = ProfiledSide(name="head")
    differences: tuple[StackDifference, ...] = ()
    # For each rank whose traces could be compared.
    kernels: tuple[RankKernels, ...] = ()
    settings: tuple[ValueDifference, ...] = ()
    # What the engines chose or counted, by their logs and /metrics, where they differ.
    engine: tuple[ValueDifference, ...] = ()
    packages: tuple[ValueDifference, ...] = ()
    flame: tuple[FlameNode, ...] = ()

    def label_of(self, rank: int) -> str:
        """Return the label for the cause at this index of `causes`."""
        if rank:
            return "Also"
        if not self.slower:
            return "Difference"
        return "Cause" if self.causes[0].known else "Measured"
