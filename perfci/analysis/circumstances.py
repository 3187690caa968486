"""What a verdict says beside its figures: void rounds, and how else the arms differed."""

from collections.abc import Collection, Sequence
from statistics import median

from perfci.wire.results import ArmName, Round, Trial

MAX_BUSY_ROUNDS = 5


def void_rounds(trials: Collection[Trial]) -> dict[int, str]:
    return dict(sorted((trial.round, trial.void) for trial in trials if trial.void))


def is_host_too_busy(trials: Collection[Trial]) -> bool:
    """Tell whether to give up. If the host voided most rounds, the rest are suspect too."""
    busy = {trial.round for trial in trials if trial.host_busy}
    if len(busy) < MAX_BUSY_ROUNDS:
        return False
    rounds = sorted({trial.round for trial in trials})
    return busy.issuperset(rounds[-MAX_BUSY_ROUNDS:]) or len(busy) > len(rounds) / 2


def answers_differ(rounds: Sequence[Round], base: ArmName) -> bool:
    """Tell whether base always gave some prompt one answer, and head mostly another."""
    before, after = (
        [by_arm[arm].answers for by_arm in rounds if by_arm[arm].answers] for arm in (base, "head")
    )
    if len(before) < 2:
        return False
    by_prompt = zip(zip(*before, strict=False), zip(*after, strict=False), strict=False)
    return any(
        len(set(expected)) == 1 and given.count(expected[0]) < len(given) / 2
        for expected, given in by_prompt
    )


def unequal_output_tokens(rounds: Sequence[Round]) -> dict[ArmName, int]:
    """Return each arm's median count, if they differ. Rounds with failed requests are left out."""
    clean = [by_arm for by_arm in rounds if not any(trial.failed for trial in by_arm.values())]
    if not clean:
        return {}
    counts = {arm: round(median(by_arm[arm].output_tokens for by_arm in clean)) for arm in clean[0]}
    return counts if len(set(counts.values())) > 1 else {}


def changed_packages(by_arm: Round) -> dict[str, tuple[str, str]]:
    """Return the changed versions, except those of packages that each commit builds itself."""
    if "base" not in by_arm:
        return {}
    base, head = by_arm["base"], by_arm["head"]
    own = {*base.own_packages, *head.own_packages}
    return {
        name: (base.packages[name], head.packages[name])
        for name in sorted((base.packages.keys() & head.packages.keys()) - own)
        if base.packages[name] != head.packages[name]
    }
