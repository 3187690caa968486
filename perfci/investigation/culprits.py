"""From a range that changed to its findings."""

from collections.abc import Sequence
from math import sqrt

from perfci.analysis.history import DOUBT_ERRORS, WORTH_A_LOOK
from perfci.analysis.verdicts import worsening_range
from perfci.investigation.bisection import narrow, trisect
from perfci.investigation.model import Finding, Span, short_name
from perfci.investigation.replay import Broken, CompareRun, Replay, Stuck
from perfci.investigation.signals import Signal, clearest, shown, signals_of
from perfci.stats.changes import UNKNOWN, expected_rounds
from perfci.stats.outliers import FEWEST_TO_TELL_OUTLIERS
from perfci.wire.results import Outcome, Verdict

# How often a search starts over after its suspect was cleared.
WRONG_TURNS = 2
# After a wrong turn, the search goes on only in a side that holds this share of the change.
MIN_SHARE_OF_CHANGE = 0.6

_SPREAD = "No single {} could be shown to account for it; it may have built up over several."


def confirm(replay: Replay, span: Span, sought: Outcome, watch: Sequence[str] = ()) -> CompareRun:
    def is_settled(verdict: Verdict) -> bool:
        is_clear = verdict.outcome != "inconclusive" or bool(shown(verdict, sought))
        return is_clear or refutes_history(replay, verdict)

    base, head = (replay.commits[end] for end in span)
    return replay.settle(base, head, is_settled, watch=watch)


def confirm_suspicion(replay: Replay, span: Span) -> CompareRun:
    """Try a large suspicion with a short run first, since a few rounds can show it or refute it."""
    scenario, rounds = replay.scenario, []
    for metric, pct in replay.question.suspected_pct.items():
        min_effect_pct = scenario.min_effect_pct_of(metric)
        noise_pct = replay.noise_pct(metric) or min_effect_pct / 2
        is_large = pct / 2 > min_effect_pct
        rounds.append(expected_rounds(noise_pct, pct / 2) if is_large else scenario.max_rounds)
    if rounds and (short := max(*rounds, FEWEST_TO_TELL_OUTLIERS)) < scenario.max_rounds / 3:
        base, head = (replay.commits[end] for end in span)
        purpose = f"Comparing {short_name(head)} with {short_name(base)}."
        run = replay.compare(base, head, purpose, max_rounds=short)
        if shown(run.verdict, "regressed") or refutes_history(replay, run.verdict, share=0.5):
            return run
    return confirm(replay, span, "regressed")


def refutes_history(replay: Replay, verdict: Verdict, share: float = 1) -> bool:
    """Tell whether a run rules out this share of the slowdown that was suspected."""
    suspected = replay.question.suspected_pct

    def most_pct(metric: str) -> float:
        own = verdict.metrics.get(metric, UNKNOWN)
        changes = (own, verdict.overhead_change.get(metric, own))
        return max(worsening_range(metric, change)[1] for change in changes)

    return bool(suspected) and all(most_pct(m) < share * pct for m, pct in suspected.items())


def explain_if_regressed(replay: Replay, span: Span) -> Verdict:
    """Compare the ends of a span, search it if they show a regression, and return their verdict."""
    ends = confirm(replay, span, "regressed")
    if shown(ends.verdict, "regressed"):
        explain(replay, span, ends, "regressed")
    return ends.verdict


def explain(replay: Replay, span: Span, ends: CompareRun, sought: Outcome) -> None:
    """Record the findings within a confirmed range; failing any, the range itself."""
    if span[1] - span[0] == 1:
        record(replay, ends)
        return
    found_before, note = len(replay.findings), _SPREAD.format(replay.noun)
    try:
        signal = clearest(replay, shown(ends.verdict, sought), ends.verdict)
        likely = trisect(replay, span, signal, ends.verdict)
        _search(replay, span, likely, ends.verdict, signal, WRONG_TURNS)
    except (Broken, Stuck) as error:
        note = f"The range could not be narrowed. {error}"
    if len(replay.findings) == found_before:
        record(replay, ends, notes=[note])


def record(
    replay: Replay, run: CompareRun, *, first_measurable: bool = False, notes: Sequence[str] = ()
) -> None:
    """Look for the cause of what a compare run confirmed, and add the finding."""
    commits = replay.commits
    is_parent = run.base in commits and commits.index(run.head) - commits.index(run.base) == 1
    finding = Finding(
        kind=replay.question.kind,
        good=run.base,
        bad=run.head,
        culprit=run.head if is_parent else None,
        first_measurable=first_measurable,
        plan=run.plan,
        verdict=run.verdict,
        notes=tuple(notes),
    )
    if finding.kind != "recovery" and not replay.is_auxiliary:
        finding = _diagnosed(replay, _with_pins_searched(replay, finding))
    replay.findings.append(finding)


def record_step(replay: Replay, span: Span, run: CompareRun, notes: Sequence[str] = ()) -> None:
    """Record a confirmed span in which no commit between the ends can run."""
    skipped = span[1] - span[0] - 1
    what = replay.noun
    if skipped == 1:
        notes = [f"The {what} before it cannot run, and may be the one.", *notes]
    elif skipped:
        notes = [f"The {skipped} {what}s before it cannot run, and any may be the one.", *notes]
    record(replay, run, first_measurable=skipped > 0, notes=notes)


def search_the_rest(replay: Replay, sides: Sequence[Span], whole: Verdict, step: Verdict) -> None:
    """Where one culprit leaves part of the change unexplained, look on each side of it."""

    def worth_a_look(signal: Signal) -> float:
        return WORTH_A_LOOK * signal.min_effect(replay, signal.size(whole))

    def is_left_over(signal: Signal) -> bool:
        size = signal.size(whole)
        error = signal.round_noise(replay, size) * sqrt(1 / whole.rounds + 1 / step.rounds)
        rest = size - max(signal.size(step), 0)
        return rest >= max(worth_a_look(signal), DOUBT_ERRORS * error)

    def seems_to_hold_it(side: Span) -> bool:
        look = _look(replay, side)
        return any(signal.size(look) >= worth_a_look(signal) for signal in left_over)

    left_over = list(filter(is_left_over, signals_of(whole, "regressed")))
    for side in sides if left_over else ():
        # A second look costs less than a full run that one outlier asked for.
        if seems_to_hold_it(side) and seems_to_hold_it(side):
            explain_if_regressed(replay, side)


def sides_of(inner: Span, span: Span) -> list[Span]:
    return [side for side in ((span[0], inner[0]), (inner[1], span[1])) if side[0] < side[1]]


def _search(
    replay: Replay, span: Span, likely: Span, whole: Verdict, signal: Signal, wrong_turns: int
) -> None:
    size = signal.size(whole)
    suspect = narrow(replay, likely, signal, size)
    if suspect is None:
        if likely != span:
            _search(replay, span, span, whole, signal, wrong_turns)
        return
    step, sides = _confirm_suspect(replay, suspect, signal), sides_of(suspect, span)
    if shown(step.verdict, signal.sought):
        record_step(replay, suspect, step)
        if signal.sought == "regressed":
            search_the_rest(replay, sides, whole, step.verdict)
    elif wrong_turns:
        held = {side: signal.size(_look(replay, side)) for side in sides}
        holding = [side for side in sides if held[side] >= MIN_SHARE_OF_CHANGE * size]
        if holding:
            side = min(holding, key=lambda side: abs(held[side] - size))
            _search(replay, side, side, whole, signal, wrong_turns - 1)


def _confirm_suspect(replay: Replay, suspect: Span, signal: Signal) -> CompareRun:
    base, head = (replay.commits[end] for end in suspect)
    purpose = f"Confirming {short_name(head)} against {short_name(base)}."
    watch = replay.question.metrics if signal.sought == "improved" else ()
    step = replay.compare(base, head, purpose, watch=watch, reuses_counts=True)
    if not shown(step.verdict, signal.sought) and signal.outcome(step.verdict) == "inconclusive":
        return replay.compare(base, head, purpose, watch=[signal.metric])
    return step


def _look(replay: Replay, side: Span) -> Verdict:
    base, head = (replay.commits[end] for end in side)
    between = f"between {short_name(base)} and {short_name(head)}"
    purpose = f"Looking for the rest of the change {between}."
    rounds = min(FEWEST_TO_TELL_OUTLIERS, replay.scenario.max_rounds)
    return replay.compare(base, head, purpose, max_rounds=rounds).verdict


def _with_pins_searched(replay: Replay, finding: Finding) -> Finding:
    swaps = _swapped_pins(replay, finding)
    if swaps is None:
        return finding
    try:
        all_swapped = explain_if_regressed(swaps, swaps.span)
    except (Broken, Stuck) as error:
        return finding.with_note(f"It also changed packages, which could not be swapped. {error}")
    return _with_guilty_pin(finding, swaps, all_swapped)


def _diagnosed(replay: Replay, finding: Finding) -> Finding:
    """Profile a confirmed finding, to learn its cause."""
    base = None if _fell_behind_an_upgrade(replay, finding.verdict) else finding.good
    plan, result = replay.profile(base, finding.bad)
    if result.diagnosis is not None:
        return finding.model_copy(update={"profile_plan": plan, "diagnosis": result.diagnosis})
    reason = result.failure.reason.rstrip(".") if result.failure else "it did not finish"
    return finding.with_note(f"The cause is unknown, because the profile run failed: {reason}.")


def _fell_behind_an_upgrade(replay: Replay, verdict: Verdict) -> bool:
    """Tell whether to profile against the reference, which shares the engine's own changes."""
    signals = shown(verdict, "regressed")
    reference_moved = any(
        change.outcome in ("regressed", "improved")
        or abs(change.change_pct or 0) >= replay.scenario.min_effect_pct_of(metric)
        for metric, change in verdict.reference_change.items()
    )
    of_overhead = [signal.of_overhead for signal in signals]
    return any(of_overhead) and (reference_moved or all(of_overhead))


def _swapped_pins(replay: Replay, finding: Finding) -> Replay | None:
    """Return a search whose "commits" each move one more pin, or None if no pin can matter."""
    changed = finding.verdict.changed_packages
    # Pins do not move the reference, so they cannot explain a change in the overhead alone.
    slower = [each.metric for each in shown(finding.verdict, "regressed") if not each.of_overhead]
    if not (changed and slower and finding.culprit) or finding.bad in replay.pins:
        return None
    versions = {name: before for name, (before, _) in changed.items()}
    first = next(iter(changed))
    pins = {f"{first}=={versions[first]}": versions}
    for name, (_, after) in changed.items():
        versions = versions | {name: after}
        pins[f"{name}=={after}"] = versions
    scenario = replay.scenario.model_copy(update={"watch": tuple(slower)})
    template = finding.plan.model_copy(update={"scenario": scenario})
    return replay.auxiliary(template, list(pins), pins)


def _with_guilty_pin(finding: Finding, swaps: Replay, all_swapped: Verdict) -> Finding:
    """Add what the search among pins found. `all_swapped` compared its ends."""
    if all_swapped.outcome in ("unchanged", "improved"):
        return finding.with_note("The packages that it changed are not at fault.")
    if not swaps.findings:
        return finding.with_note("It also changed packages, and swapping them gave no verdict.")
    found, *others = swaps.findings
    if found.culprit is None:
        start, end = (swaps.commits.index(each) for each in (str(found.good), found.bad))
        among = ", ".join(swaps.commits[start + 1 : end + 1])
        return finding.with_note(f"The fault lies among these packages: {among}.")
    before, _ = finding.verdict.changed_packages[found.culprit.partition("==")[0]]
    finding = finding.model_copy(update={"package": found.culprit, "package_before": before})
    if also := [each.culprit for each in others if each.culprit]:
        return finding.with_note(f"Also at fault: {', '.join(also)}.")
    return finding
