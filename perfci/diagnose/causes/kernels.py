"""Causes on the device: kernels, collectives, and the host's waits for them."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from perfci.diagnose.amounts import totals
from perfci.diagnose.traces.kernel_changes import MIN_GROWTH, Kernel, RankChanges
from perfci.wire.diagnosis import Cause

COMMUNICATION = "communication"
DEVICE_SYNC = "device-sync"

MAX_CAUSES = 3
# A finding below this share of the largest one's time is probably its side effect.
MIN_RELATIVE_TIME = 0.2
MAX_KERNELS_PAIRED = 50
MIN_NAME_LIKENESS = 0.6
MIN_NEW_WAITS_PER_STEP = 0.2


class _Finding(NamedTuple):
    cause: Cause
    added_us: float
    rank: int | None = None


def kernel_causes(ranks: Sequence[RankChanges], sides: tuple[str, str]) -> list[Cause]:
    findings = [
        finding._replace(rank=rank.steps.rank)
        for rank in ranks
        for rule in (_slower_kernels, _other_kernels, _new_wait, _slower_device)
        for finding in rule(rank, sides)
    ]
    findings.sort(key=lambda finding: -finding.added_us)
    least_us = MIN_RELATIVE_TIME * max((finding.added_us for finding in findings), default=0)
    findings = [f for f in findings if f.added_us >= least_us or f.cause.kind == DEVICE_SYNC]
    # Ranks wait in collectives for the slowest rank, so that rank's own fault is listed first.
    slow_ranks = {finding.rank for finding in findings if finding.cause.kind != COMMUNICATION}
    findings.sort(key=lambda f: f.cause.kind == COMMUNICATION and bool(slow_ranks - {f.rank}))

    alike: dict[tuple[str | None, ...], list[_Finding]] = {}
    for finding in findings:
        cause = finding.cause
        alike.setdefault((cause.kind, cause.kernel, cause.function), []).append(finding)
    return [_on_ranks(group, len(ranks)) for group in alike.values()][:MAX_CAUSES]


def _on_ranks(findings: Sequence[_Finding], rank_count: int) -> Cause:
    cause = findings[0].cause
    if rank_count == 1:
        return cause
    numbers = sorted(finding.rank or 0 for finding in findings)
    where = f"rank{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}"
    if len(numbers) == rank_count:
        return cause.model_copy(update={"evidence": (*cause.evidence, "Seen on every rank.")})
    return cause.model_copy(update={"summary": f"{cause.summary} Seen only on {where}."})


def _slower_kernels(rank: RankChanges, sides: tuple[str, str]) -> Iterator[_Finding]:
    for kernel in rank.kernels:
        if kernel.change != "slower":
            continue
        ratio = kernel.head.time_us / kernel.base.time_us if kernel.base.time_us else None
        longer = f"{ratio - 1:.0%} longer" if ratio else "longer"
        cause = Cause(
            kind="slower-kernel",
            headline=f"the kernel {kernel.readable_name} is slower",
            summary=f"{_described(kernel)} takes {longer} for the same work, which adds "
            f"{_added(rank, kernel.added_us)}.",
            kernel=kernel.name,
            evidence=tuple(_evidence(rank, kernel, sides)),
            advice="Look for a change in its source, its tuning, or the library that ships it.",
        )
        yield _Finding(_as_communication(cause, kernel), kernel.added_us)


def _other_kernels(rank: RankChanges, sides: tuple[str, str]) -> Iterator[_Finding]:
    came = [kernel for kernel in rank.kernels if kernel.change in ("new", "more calls")]
    went = [kernel for kernel in rank.kernels if kernel.change in ("gone", "fewer calls")]
    pairs = _replacements(came[:MAX_KERNELS_PAIRED], went[:MAX_KERNELS_PAIRED])
    # A kernel that was only renamed takes the same time as before, within noise.
    renamed = {
        kernel.name
        for new, old in pairs
        if old and abs(new.added_us + old.added_us) < MIN_GROWTH * -old.added_us
        for kernel in (new, old)
    }
    came, went = ([k for k in kernels if k.name not in renamed] for kernels in (came, went))
    saved_us = -sum(kernel.added_us for kernel in went)
    added_us = sum(kernel.added_us for kernel in came) - saved_us
    if added_us <= 0 or added_us < rank.least_us:
        return
    changed = [pair for pair in pairs if pair[0].name not in renamed] or [(came[0], None)]
    new, old = max(changed, key=lambda pair: sum(kernel.added_us for kernel in pair if kernel))
    evidence = _evidence(rank, new, sides)
    if old:
        headline = f"the kernel {new.readable_name} replaced a faster one"
        what = f"{_described(new)} does the work of {old.readable_name}"
        evidence.insert(1, _figures(rank, old, sides))
    elif new.change == "new":
        headline, what = f"the kernel {new.readable_name} is new", f"{_described(new)} is new"
    else:
        headline = f"the kernel {new.readable_name} runs more often"
        what = f"{_described(new)} runs more often"
    others = len(came) + len(went) - (2 if old else 1)
    together = f"With {others} more that came or went, this" if others else "This"
    cause = Cause(
        kind="kernel-change",
        headline=headline,
        summary=f"{what}. {together} adds {_added(rank, added_us)}.",
        kernel=new.name,
        evidence=tuple(evidence),
        advice="Find what launches it: a back end, a tile size, a data type or a fusion changed.",
    )
    yield _Finding(_as_communication(cause, new), added_us)


def _replacements(came: list[Kernel], went: list[Kernel]) -> list[tuple[Kernel, Kernel | None]]:
    """Pair each added kernel with the removed one whose work it most likely took over."""
    candidates = []
    for new in came:
        for old in went:
            calls = new.head.calls - new.base.calls
            same_calls = abs(calls + old.head.calls - old.base.calls) < 0.1 * calls
            same_class = new.kernel_class == old.kernel_class != "other"
            likeness = SequenceMatcher(None, new.readable_name, old.readable_name).ratio()
            if same_calls or same_class or likeness >= MIN_NAME_LIKENESS:
                closeness = -abs(new.added_us + old.added_us)
                candidates.append(((same_calls + same_class + likeness, closeness), new, old))
    replaced: dict[str, Kernel] = {}
    for _, new, old in sorted(candidates, key=lambda candidate: candidate[0], reverse=True):
        if new.name not in replaced and old not in replaced.values():
            replaced[new.name] = old
    return [(new, replaced.get(new.name)) for new in came]


def _new_wait(rank: RankChanges, sides: tuple[str, str]) -> Iterator[_Finding]:
    """Find added waits by counting calls, since slower kernels alone make a wait last longer."""
    base, head = rank.steps.base, rank.steps.head
    before, after = (
        totals(((site.function, site.call), amount.calls) for site, amount in side.waits.items())
        for side in (base, head)
    )
    if sum(after.values()) - sum(before.values()) < MIN_NEW_WAITS_PER_STEP:
        return
    new_us = {}
    for site, amount in head.waits.items():
        key = (site.function, site.call)
        if (new_calls := after[key] - before.get(key, 0)) >= MIN_NEW_WAITS_PER_STEP:
            new_us[site] = amount.time_us * new_calls / after[key]
    idle_us = head.device_idle_us - base.device_idle_us
    if not new_us or max(idle_us, sum(new_us.values())) < 2 * rank.least_us:
        return
    site = max(new_us, key=lambda site: (site not in base.waits, new_us[site]))
    cause = Cause(
        kind=DEVICE_SYNC,
        headline="the host now waits for the device",
        summary=f"The host now waits for the device inside a step, at {site}. It cannot queue "
        "more work meanwhile.",
        function=site.function or None,
        evidence=(
            f"Waits {_unit(rank)}: {sum(before.values()):.3g} in {sides[0]}, "
            f"{sum(after.values()):.3g} in {sides[1]}. The new {site.call} takes "
            f"{_ms(new_us[site])}.",
            f"Device idle {_unit(rank)}: {_ms(base.device_idle_us)} in {sides[0]}, "
            f"{_ms(head.device_idle_us)} in {sides[1]}.",
        ),
        advice="Keep the value on the device, or copy it without blocking and read it a step "
        "later. `.item()`, `.tolist()`, `.cpu()` and masks as indices all wait.",
    )
    # A wait costs the idle time that follows it, which a trace of one step may not show.
    yield _Finding(cause, max(idle_us, sum(new_us.values())))


def _slower_device(rank: RankChanges, sides: tuple[str, str]) -> Iterator[_Finding]:
    if not rank.is_slower_all_round:
        return
    cause = Cause(
        kind="slower-device",
        headline="the device is slower all round",
        summary=f"The device is slower all round: the median kernel takes "
        f"{rank.median_ratio - 1:.0%} longer in {sides[1]}.",
        advice="Check clocks, power limits, temperature and other users of the GPU. Then check "
        "the driver, and the flags that the kernels were built with.",
        known=False,
    )
    base_us = sum(kernel.base.time_us for kernel in rank.kernels)
    yield _Finding(cause, base_us * (rank.median_ratio - 1))


def _as_communication(cause: Cause, kernel: Kernel) -> Cause:
    if kernel.kernel_class != "collective":
        return cause
    advice = (
        "Compare the NCCL version, its variables and the all-reduce back end. A collective also "
        "waits for the slowest rank, so look at the others' traces."
    )
    changed = {"kind": COMMUNICATION, "headline": "collectives take longer", "advice": advice}
    return cause.model_copy(update=changed)


def _described(kernel: Kernel) -> str:
    of_class = "" if kernel.kernel_class == "other" else f" ({kernel.kernel_class})"
    return f"The kernel {kernel.readable_name}{of_class}"


def _evidence(rank: RankChanges, kernel: Kernel, sides: tuple[str, str]) -> list[str]:
    lines = [_figures(rank, kernel, sides)]
    if kernel.launched_by:
        lines.append(f"Launched by {kernel.launched_by}.")
    if kernel.change == "slower" and len(rank.kernels) > 2:
        lines.append(f"The median kernel changed by {rank.median_ratio - 1:+.1%}.")
    return lines


def _figures(rank: RankChanges, kernel: Kernel, sides: tuple[str, str]) -> str:
    base, head = (
        f"{_ms(amount.time_us)} in {amount.calls:.4g} call{'' if amount.calls == 1 else 's'}"
        if amount.calls
        else "none"
        for amount in (kernel.base, kernel.head)
    )
    return f"{kernel.readable_name}, {_unit(rank)}: {base} in {sides[0]}, {head} in {sides[1]}."


def _added(rank: RankChanges, added_us: float) -> str:
    return f"{_ms(added_us)} to {'each step' if rank.steps.per_step else 'the trace'}"


def _unit(rank: RankChanges) -> str:
    return "for each step" if rank.steps.per_step else "in the trace"


def _ms(time_us: float) -> str:
    return f"{time_us / 1000:,.3f} ms"
