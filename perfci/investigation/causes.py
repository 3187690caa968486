"""Profile a confirmed finding, to learn its cause."""

from perfci.investigation.model import Finding
from perfci.investigation.replay import Replay
from perfci.investigation.signals import shown
from perfci.wire.results import Verdict


def diagnosed(replay: Replay, finding: Finding) -> Finding:
    base = None if _fell_behind_an_upgrade(replay, finding.verdict) else finding.good
    plan, result = replay.profile(base, finding.bad)
    if result.diagnosis is not None:
        return finding.model_copy(update={"profile_plan": plan, "diagnosis": result.diagnosis})
    reason = result.failure.reason.rstrip(".") if result.failure else "it did not finish"
    return finding.with_note(f"The cause is unknown, because the profile run failed: {reason}.")


def _fell_behind_an_upgrade(replay: Replay, verdict: Verdict) -> bool:
    """Base and head then differ in all that the engine changed. The reference at head has those
    changes too, so only the subject's own fault stands out against it."""
    signals = shown(verdict, "regressed")
    reference_moved = any(
        change.outcome in ("regressed", "improved")
        or abs(change.change_pct or 0) >= replay.scenario.min_effect_pct_of(metric)
        for metric, change in verdict.reference_change.items()
    )
    of_overhead = [signal.of_overhead for signal in signals]
    return any(of_overhead) and (reference_moved or all(of_overhead))
