"""Which kernels of one rank changed by more than noise."""

import math
from dataclasses import dataclass
from statistics import median, quantiles

from perfci.diagnose.traces.kernel_names import class_of, readable_names
from perfci.diagnose.traces.like_steps import LikeSteps
from perfci.diagnose.traces.usage import Amount, Usage
from perfci.wire.diagnosis import KernelChange, KernelClass, KernelRow, RankKernels, StepTime

# A kernel must grow by this share. A collective varies more, as it waits for other ranks.
MIN_GROWTH = 0.10
MIN_COLLECTIVE_GROWTH = 0.15
# A change must reach this share of all kernels' time in base.
MIN_SHARE = 0.005
MIN_STANDARD_ERRORS = 3
# With this many calls, the growth must remain when the longest call is left out.
CALLS_TO_DROP_ONE = 8
# The device counts as slower only if three kernels in four are slower by this factor.
MIN_DEVICE_SLOWDOWN = 1.05
MAX_KERNELS_JUDGED = 2000
KERNELS_LISTED = 25


@dataclass(frozen=True)
class Kernel:
    name: str
    readable_name: str
    kernel_class: KernelClass
    base: Amount
    head: Amount
    # Base's time, had it run on head's device with head's context.
    expected_us: float
    change: KernelChange | None
    launched_by: str

    @property
    def added_us(self) -> float:
        return self.head.time_us - self.expected_us


@dataclass(frozen=True)
class RankChanges:
    steps: LikeSteps
    # The kernels that take longest on either side come first.
    kernels: list[Kernel]
    median_ratio: float
    is_slower_all_round: bool
    # A change smaller than this is never a finding.
    least_us: float


def changes_of(steps: LikeSteps) -> RankChanges:
    before, after = steps.base.kernels, steps.head.kernels
    least_us = MIN_SHARE * sum(amount.time_us for amount in before.values())
    names = sorted({*before, *after}, key=lambda n: (-max(before[n].time_us, after[n].time_us), n))
    names = names[:MAX_KERNELS_JUDGED]
    classes, readable = {name: class_of(name) for name in names}, readable_names(names)
    ratios = [
        (after[name].time_us / after[name].calls) / (before[name].time_us / before[name].calls)
        for name in names
        if after[name].calls
        and before[name].time_us > least_us / 5
        and classes[name] != "collective"
        and not name.startswith("Mem")
    ]
    # Kernels of one class may well slow down together through one fault.
    is_varied = len({classes[name] for name in names} - {"collective", "copy"}) > 1
    is_slower_all_round = (
        len(ratios) > (1 if is_varied else 2)
        and quantiles(ratios, n=4, method="inclusive")[0] >= MIN_DEVICE_SLOWDOWN
        and (len(ratios) > 3 or min(ratios) >= MIN_DEVICE_SLOWDOWN)
    )
    median_ratio = median(ratios or [1])
    kernels = []
    for name in names:
        allowance = median_ratio if is_slower_all_round else 1
        if classes[name] == "attention":
            allowance *= steps.context_ratio
        base, head = before[name], after[name]
        change = _change(base, head, allowance, classes[name], least_us)
        kernels.append(
            Kernel(
                name=name,
                readable_name=readable[name],
                kernel_class=classes[name],
                base=base,
                head=head,
                expected_us=base.time_us * allowance,
                change=change,
                launched_by=_launched_by(steps, name, change),
            )
        )
    return RankChanges(steps, kernels, median_ratio, is_slower_all_round, least_us)


def table_of(changes: RankChanges) -> RankKernels:
    steps = changes.steps
    listed = sorted(changes.kernels, key=lambda kernel: kernel.change is None)[:KERNELS_LISTED]
    return RankKernels(
        rank=steps.rank,
        device=steps.device,
        per_step=steps.per_step,
        batches=steps.batches[:KERNELS_LISTED],
        base=_step_time(steps.base),
        head=_step_time(steps.head),
        median_change_pct=round(100 * (changes.median_ratio - 1), 1),
        kernels=tuple(
            KernelRow(
                name=kernel.name,
                readable_name=kernel.readable_name,
                kernel_class=kernel.kernel_class,
                base_ms=round(kernel.base.time_us / 1000, 4),
                head_ms=round(kernel.head.time_us / 1000, 4),
                base_calls=round(kernel.base.calls, 2),
                head_calls=round(kernel.head.calls, 2),
                change=kernel.change,
                launched_by=kernel.launched_by,
            )
            for kernel in listed
        ),
        kernels_not_listed=len({*steps.base.kernels, *steps.head.kernels}) - len(listed),
    )


def _change(
    base: Amount, head: Amount, allowance: float, kernel_class: KernelClass, least_us: float
) -> KernelChange | None:
    added_us = head.time_us - allowance * base.time_us
    standard_error_us = math.sqrt(base.variance_us2 + head.variance_us2)
    if abs(added_us) <= MIN_STANDARD_ERRORS * standard_error_us:
        return None
    # New and removed kernels have no minimum size, since many small ones may add up.
    if not base.calls:
        return "new"
    if not head.calls:
        return "gone"
    growth = MIN_COLLECTIVE_GROWTH if kernel_class == "collective" else MIN_GROWTH
    if abs(added_us) < max(least_us, growth * allowance * base.time_us):
        return None
    explained_by_calls_us = allowance * base.time_us * (head.calls / base.calls - 1)
    if explained_by_calls_us / added_us > 0.5:
        return "more calls" if added_us > 0 else "fewer calls"
    if head.calls >= CALLS_TO_DROP_ONE:
        longest_added_us = head.longest_call_us - allowance * base.longest_call_us
        if longest_added_us > 0.8 * added_us:
            return None
    return "slower" if added_us > 0 else None


def _launched_by(steps: LikeSteps, name: str, change: KernelChange | None) -> str:
    sites = steps.head_sites.get(name) or steps.base_sites.get(name)
    if not sites:
        return ""
    if change == "more calls":
        old = {(site.operators, site.function) for site in steps.base_sites.get(name, ())}
        for site, _ in sites.most_common():
            if (site.operators, site.function) not in old:
                return str(site)
    return str(sites.most_common(1)[0][0])


def _step_time(step: Usage) -> StepTime:
    return StepTime(
        steps=step.steps,
        device_work_ms=round(step.device_work_us / 1000, 4),
        device_idle_ms=round(step.device_idle_us / 1000, 4),
        tokens=step.tokens and round(step.tokens, 1),
    )
