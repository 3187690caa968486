"""Compare two sides' ranks, over the batches that both ran."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from perfci.diagnose.traces.call_sites import CallSite
from perfci.diagnose.traces.steps import UNNAMED
from perfci.diagnose.traces.usage import RankUsage, Usage
from perfci.text import first_few

# A context that is longer by this factor is worth a note.
NOTABLE_CONTEXT_RATIO = 1.1


@dataclass(frozen=True)
class LikeSteps:
    """One rank's mean step on both sides, weighted to head's mix of batches."""

    rank: int | None
    device: str
    per_step: bool
    batches: tuple[str, ...]
    base: Usage
    head: Usage
    base_sites: dict[str, Counter[CallSite]]
    head_sites: dict[str, Counter[CallSite]]

    @property
    def context_ratio(self) -> float:
        """Return how many times as much context head's attention had to read, at least 1."""
        if not self.base.context_tokens:
            return 1
        return max(1, self.head.context_tokens / self.base.context_tokens)


def like_steps(
    base: Sequence[RankUsage], head: Sequence[RankUsage], sides: tuple[str, str]
) -> tuple[list[LikeSteps], list[str]]:
    """Return each rank that can be compared, and notes on what could not be."""
    if not (base and head):
        return [], []
    pairs, notes = _paired_ranks(base, head, sides)
    compared = []
    for pair in pairs:
        if obstacle := _obstacle(*pair, sides):
            notes.append(f"Kernels were not compared: {obstacle}")
            continue
        steps = _compared(*pair)
        compared.append(steps)
        notes += _caveats(*pair, steps, sides)
    return compared, list(dict.fromkeys(notes))


def _paired_ranks(
    base: Sequence[RankUsage], head: Sequence[RankUsage], sides: tuple[str, str]
) -> tuple[list[tuple[RankUsage, RankUsage]], list[str]]:
    unpaired, pairs, only_in_head = list(base), [], []
    for usage in head:
        number = usage.rank.number
        fitting = (n for n, each in enumerate(unpaired) if _may_be_same(each.rank.number, number))
        if (index := next(fitting, None)) is None:
            only_in_head.append(usage)
        else:
            pairs.append((unpaired.pop(index), usage))
    notes = [
        f"Kernels were not compared for what only {side} has a trace of: rank "
        f"{', '.join(str(each.rank.number or 0) for each in alone)}. Give the same ranks of both."
        for side, alone in zip(sides, (unpaired, only_in_head), strict=True)
        if alone
    ]
    return pairs, notes


def _may_be_same(first: object, second: object) -> bool:
    return first == second or first in (None, "") or second in (None, "")


def _obstacle(base: RankUsage, head: RankUsage, sides: tuple[str, str]) -> str | None:
    if not _may_be_same(base.rank.device, head.rank.device):
        return (
            f"the devices differ, {base.rank.device} in {sides[0]} and {head.rank.device} in "
            f"{sides[1]}. Trace both on the same kind."
        )
    if not _may_be_same(base.rank.world_size, head.rank.world_size):
        return (
            f"the work is split over {base.rank.world_size} ranks in {sides[0]} and "
            f"{head.rank.world_size} in {sides[1]}."
        )
    if _names_batches(base) and _names_batches(head) and not base.batches.keys() & head.batches:
        return (
            f"the traces share no batch. {sides[0]} ran {_listed(base.batches)}; {sides[1]} ran "
            f"{_listed(head.batches)}. Trace both under the same load."
        )
    return None


def _caveats(
    base: RankUsage, head: RankUsage, steps: LikeSteps, sides: tuple[str, str]
) -> list[str]:
    if not steps.batches:
        return ["The traces do not both name their batches, so their work is taken to be alike."]
    notes = []
    for side, usage in zip(sides, (base, head), strict=True):
        alone = {words: use for words, use in usage.batches.items() if words not in steps.batches}
        if alone:
            notes.append(f"Batches that only {side} ran were not compared: {_listed(alone)}.")
    if steps.context_ratio >= NOTABLE_CONTEXT_RATIO:
        notes.append(
            f"The batches of {sides[1]} hold {steps.context_ratio - 1:.0%} more context, so "
            "attention counts as slower only beyond that."
        )
    return notes


def _listed(batches: dict[str, Usage]) -> str:
    return first_few(sorted(batches, key=lambda words: -batches[words].steps))


def _names_batches(usage: RankUsage) -> bool:
    return UNNAMED not in usage.batches


def _compared(base: RankUsage, head: RankUsage) -> LikeSteps:
    shared: list[str] = []
    per_step = base.marks_steps and head.marks_steps
    if _names_batches(base) and _names_batches(head):
        shared = [words for words in head.batches if words in base.batches]
        shared.sort(key=lambda words: -head.batches[words].steps)
        head_steps = sum(head.batches[words].steps for words in shared)
        shares = {words: head.batches[words].steps / head_steps for words in shared}
        base_step, head_step = (
            _mean_step([(side.batches[w], shares[w] / side.batches[w].steps) for w in shared])
            for side in (base, head)
        )
    elif per_step:
        base_step, head_step = (_scaled(side, 1 / _step_count(side)) for side in (base, head))
    else:
        base_step, head_step = _scaled(base, _length_ratio(base, head)), _scaled(head, 1)
    return LikeSteps(
        rank=head.rank.number,
        device=head.rank.device,
        per_step=per_step,
        batches=tuple(shared),
        base=base_step,
        head=head_step,
        base_sites=base.launch_sites,
        head_sites=head.launch_sites,
    )


def _step_count(usage: RankUsage) -> int:
    return sum(batch.steps for batch in usage.batches.values())


def _scaled(usage: RankUsage, weight: float) -> Usage:
    return _mean_step([(batch, weight) for batch in usage.batches.values()])


def _length_ratio(base: RankUsage, head: RankUsage) -> float:
    """Estimate how many times as much work head's trace holds, from the median kernel's calls."""
    before, after = _scaled(base, 1).kernels, _scaled(head, 1).kernels
    ratios = [after[name].calls / before[name].calls for name in before.keys() & after]
    return median(ratios) if ratios else 1


def _mean_step(weighted: Sequence[tuple[Usage, float]]) -> Usage:
    """Average the batches, each of which is given with the weight of one of its steps."""
    mean = Usage()
    for batch, weight in weighted:
        mean.steps += batch.steps
        if batch.tokens is None or mean.tokens is None:
            mean.tokens = None
        else:
            mean.tokens += weight * batch.tokens
        mean.context_tokens += weight * batch.context_tokens
        mean.device_work_us += weight * batch.device_work_us
        mean.device_idle_us += weight * batch.device_idle_us
        for name, amount in batch.kernels.items():
            mean.kernels[name].add(amount, weight)
        for site, amount in batch.waits.items():
            mean.waits[site].add(amount, weight)
    return mean
