"""From a range that changed to its findings."""

from collections.abc import Sequence

from perfci.investigation.bisection import Span, narrow
from perfci.investigation.model import Finding
from perfci.investigation.replay import Broken, Comparison, Replay, Stuck
from perfci.investigation.signals import Signal, clearest, shown, signals_of
from perfci.stats.outliers import FEWEST_TO_TELL_OUTLIERS
from perfci.wire.results import Outcome, Verdict

# How often a search starts over after its suspect was cleared.
WRONG_TURNS = 2
# What is left of a change is worth a look from this share of min_effect_pct.
WORTH_A_LOOK = 0.75
# After a wrong turn, the search goes on only in a side that holds this share of the change.
MOST = 0.6

_SPREAD = "No single commit could be shown to account for it; it may have built up over several."


def confirm(replay: Replay, span: Span, sought: Outcome, watch: Sequence[str] = ()) -> Comparison:
    def is_settled(verdict: Verdict) -> bool:
        return verdict.outcome != "inconclusive" or bool(shown(verdict, sought))

    base, head = (replay.commits[end] for end in span)
    return replay.settle(base, head, is_settled, watch=watch)


def explain(replay: Replay, span: Span, ends: Comparison, sought: Outcome) -> None:
    """Record the findings within a confirmed range; failing any, the range itself."""
    if span[1] - span[0] == 1:
        record(replay, ends)
        return
    found_before, note = len(replay.findings), _SPREAD
    try:
        signal = clearest(replay, shown(ends.verdict, sought), ends.verdict)
        _search(replay, span, ends.verdict, signal, WRONG_TURNS)
    except (Broken, Stuck) as error:
        note = f"The range could not be narrowed. {error}"
    if len(replay.findings) == found_before:
        record(replay, ends, notes=[note])


def record(
    replay: Replay,
    comparison: Comparison,
    *,
    first_measurable: bool = False,
    notes: Sequence[str] = (),
) -> None:
    """Profile what a compare run confirmed, and add the finding."""
    plan, verdict = comparison.plan, comparison.verdict
    commits = replay.commits
    is_parent = plan.base in commits and commits.index(plan.head) - commits.index(plan.base) == 1
    finding = Finding(
        kind=replay.question.kind,
        good=plan.base,
        bad=plan.head,
        culprit=plan.head if is_parent else None,
        first_measurable=first_measurable,
        plan=plan,
        verdict=verdict,
        notes=tuple(notes),
    )
    replay.findings.append(finding if finding.kind == "recovery" else _diagnosed(replay, finding))


def _diagnosed(replay: Replay, finding: Finding) -> Finding:
    base = None if _fell_behind_an_upgrade(replay, finding.verdict) else finding.good
    plan, result = replay.profile(base, finding.bad)
    if result.diagnosis is not None:
        return finding.model_copy(update={"profile_plan": plan, "diagnosis": result.diagnosis})
    reason = result.failure.reason.rstrip(".") if result.failure else "it did not finish"
    note = f"The cause is unknown, because the profile run failed: {reason}."
    return finding.model_copy(update={"notes": (*finding.notes, note)})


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


def _search(replay: Replay, span: Span, whole: Verdict, signal: Signal, wrong_turns: int) -> None:
    size = signal.size(whole)
    suspect = narrow(replay, span, signal, size)
    if suspect is None:
        return
    step = _confirm_suspect(replay, suspect, signal)
    sides = [side for side in ((span[0], suspect[0]), (suspect[1], span[1])) if side[0] < side[1]]
    if shown(step.verdict, signal.sought):
        skipped = suspect[1] - suspect[0] - 1
        notes = [f"The {skipped} commits before it cannot run, and any of them may be the one."]
        if skipped == 1:
            notes = ["Its parent cannot run, and may be the one."]
        record(replay, step, first_measurable=skipped > 0, notes=notes if skipped else ())
        if signal.sought == "regressed":
            _search_the_rest(replay, sides, whole, step.verdict)
    elif wrong_turns:
        held = {side: signal.size(_look(replay, side)) for side in sides}
        likely = [side for side in sides if held[side] >= MOST * size]
        if likely:
            side = min(likely, key=lambda side: abs(held[side] - size))
            _search(replay, side, whole, signal, wrong_turns - 1)


def _confirm_suspect(replay: Replay, suspect: Span, signal: Signal) -> Comparison:
    base, head = (replay.commits[end] for end in suspect)
    purpose = f"Confirming {head[:7]} against {base[:7]}."
    watch = replay.question.metrics if signal.sought == "improved" else ()
    step = replay.compare(base, head, purpose, watch=watch)
    if not shown(step.verdict, signal.sought) and signal.outcome(step.verdict) == "inconclusive":
        return replay.compare(base, head, purpose, watch=[signal.metric])
    return step


def _search_the_rest(replay: Replay, sides: Sequence[Span], whole: Verdict, step: Verdict) -> None:
    """Where one culprit leaves part of the change unexplained, look on each side of it."""

    def worth_a_look(signal: Signal) -> float:
        return WORTH_A_LOOK * signal.min_effect(replay, signal.size(whole))

    left_over = {
        signal: rest
        for signal in signals_of(whole, "regressed")
        if (rest := signal.size(whole) - max(signal.size(step), 0)) >= worth_a_look(signal)
    }
    if not left_over:
        return

    def seems_to_hold_it(side: Span) -> bool:
        look = _look(replay, side)
        return any(signal.size(look) >= worth_a_look(signal) for signal in left_over)

    for side in sides:
        # A second look costs less than a full run that one wild trial asked for.
        if seems_to_hold_it(side) and seems_to_hold_it(side):
            ends = confirm(replay, side, "regressed")
            if shown(ends.verdict, "regressed"):
                explain(replay, side, ends, "regressed")


def _look(replay: Replay, side: Span) -> Verdict:
    base, head = (replay.commits[end] for end in side)
    purpose = f"Looking for the rest of the change between {base[:7]} and {head[:7]}."
    rounds = min(FEWEST_TO_TELL_OUTLIERS, replay.scenario.max_rounds)
    return replay.compare(base, head, purpose, max_rounds=rounds).verdict
