"""How each kind of question is answered."""

from collections.abc import Iterable, Sequence

from perfci.errors import BadInput
from perfci.investigation.bisection import nearest_that_runs
from perfci.investigation.culprits import (
    confirm,
    confirm_suspicion,
    explain,
    record,
    refutes_history,
)
from perfci.investigation.model import Finding, FinishedRun, Question, Step, short_name
from perfci.investigation.replay import Broken, CompareRun, Pending, Replay, Stuck
from perfci.investigation.shortcuts import take_shortcuts
from perfci.investigation.signals import shown
from perfci.wire.results import Verdict

_UNDECIDED = "Fresh trials could not tell. Raise max_rounds or min_effect_pct."


class _Dismissed(Exception):
    """Fresh trials did not bear the suspicion out. The message is a sentence."""


def next_step(
    question: Question, commits: Sequence[str], finished_runs: Iterable[FinishedRun]
) -> Step:
    """Say what to run next, and what is known. The same arguments always give the same step.

    `commits` include both ends, each a parent of the next. `finished_runs` are in any order.
    """
    _check(question, commits)
    replay = Replay.of(question, commits, finished_runs)
    answers = {"regression": _regression, "budget": _budget, "recovery": _recovery}
    try:
        answers[question.kind](replay)
    except Pending as pending:
        findings = tuple(replay.findings)
        return Step(state="open", plans=(pending.plan,), findings=findings, note=pending.purpose)
    except _Dismissed as reason:
        return Step(state="dismissed", note=str(reason))
    except (Broken, Stuck) as reason:
        return Step(state="unresolved", note=str(reason))
    return Step(state="finished", findings=tuple(replay.findings))


def _check(question: Question, commits: Sequence[str]) -> None:
    scenario = question.template.scenario
    of_budget = question.kind == "budget" or question.of_budget
    if of_budget and (scenario.reference is None or scenario.max_overhead_pct is None):
        raise BadInput(
            f'scenarios.{scenario.name} has no budget. Set "reference" and "max_overhead_pct".'
        )
    if len(commits) < (1 if of_budget or question.baseline else 2):
        raise BadInput(
            "the range holds no commit. Name a good commit that comes before the bad one."
        )


def _regression(replay: Replay) -> None:
    take_shortcuts(replay)
    if replay.findings:
        return
    low, high = replay.span
    ends, unrunnable = None, None
    while ends is None and low < high:
        try:
            ends = confirm_suspicion(replay, (low, high))
        except Broken as broken:
            unrunnable = broken
            if broken.commit == replay.commits[low]:
                low = nearest_that_runs(replay, low, high)
            else:
                high = nearest_that_runs(replay, high, low)
    if ends and shown(ends.verdict, "regressed"):
        explain(replay, (low, high), ends, "regressed")
        return
    if low > 0 and replay.scenario.reference:
        # With no earlier commit that runs, only the reference is left to compare with.
        versus = replay.settle(None, replay.commits[low])
        if versus.verdict.outcome == "regressed":
            note = f"The commits before it were not measured. {unrunnable}"
            record(replay, versus, first_measurable=True, notes=[note])
            return
    if ends is None or unrunnable:
        raise Stuck(str(unrunnable))
    good, bad = short_name(replay.commits[0]), short_name(replay.commits[-1])
    if ends.verdict.outcome == "inconclusive" and refutes_history(replay, ends.verdict):
        raise _Dismissed(
            f"Fresh trials rule out the slowdown that history showed between {good} and {bad}. "
            "They do not rule out a smaller one."
        )
    _raise_unless_decided(ends.verdict)
    raise _Dismissed(f"{bad} is no worse than {good}.")


def _budget(replay: Replay) -> None:
    versus = _against_budget(replay)
    if versus.verdict.budget == "kept":
        raise _Dismissed("The overhead budget is kept.")
    record(replay, versus)


def _recovery(replay: Replay) -> None:
    question, commits, span = replay.question, replay.commits, replay.span
    normal = _back_to_normal(replay)
    try:
        ends = confirm(replay, span, "improved", question.metrics) if len(commits) > 1 else None
    except Broken:
        if normal is None:
            raise
        ends = None
    if ends and shown(ends.verdict, "improved"):
        explain(replay, span, ends, "improved")
    elif ends and any(c.outcome == "regressed" for c in ends.verdict.reference_change.values()):
        raise _Dismissed("The reference got slower, which is no recovery.")
    elif normal:
        note = "No single commit could be shown to have brought it back."
        good = commits[0] if len(commits) > 1 else None
        replay.findings.append(
            Finding(
                kind="recovery",
                good=good,
                bad=commits[-1],
                plan=normal.plan,
                verdict=normal.verdict,
                notes=(note,),
            )
        )
    elif ends:
        _raise_unless_decided(ends.verdict)
        raise _Dismissed(f"{short_name(commits[-1])} is no better than {short_name(commits[0])}.")


def _back_to_normal(replay: Replay) -> CompareRun | None:
    """Return the run that shows the last commit back to normal, or None if normal is unknown."""
    question, tip = replay.question, replay.commits[-1]
    if question.of_budget:
        versus = _against_budget(replay)
        if versus.verdict.budget == "breached":
            raise _Dismissed("The overhead budget is still breached.")
        return versus
    if question.baseline is None:
        return None
    try:
        since = replay.settle(question.baseline, tip, watch=question.metrics)
    except Broken as broken:
        # An old commit may stop building as its dependencies move on; a gain is then proof enough.
        if broken.commit == tip or len(replay.commits) == 1:
            raise
        return None
    _raise_unless_decided(since.verdict)
    if since.verdict.outcome == "regressed":
        raise _Dismissed(f"{short_name(tip)} is still worse than {short_name(question.baseline)}.")
    return since


def _against_budget(replay: Replay) -> CompareRun:
    """Run once: an overhead that sits on its budget is no clearer in a second run."""
    tip = replay.commits[-1]
    purpose = f"Comparing {short_name(tip) or 'the subject'} with its reference."
    versus = replay.compare(None, tip, purpose, watch=replay.question.metrics)
    if versus.verdict.budget is None:
        raise Stuck("No watched metric was measured on both sides.")
    if versus.verdict.budget == "undecided":
        raise Stuck(_UNDECIDED)
    return versus


def _raise_unless_decided(verdict: Verdict) -> None:
    if verdict.outcome == "failed":
        raise Stuck("No watched metric was measured.")
    if verdict.outcome == "inconclusive":
        raise Stuck(_UNDECIDED)
