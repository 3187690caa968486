"""What a check's runs add up to. Nothing that failed or never ran passes."""

import math
from dataclasses import dataclass
from enum import Enum

from dashboard.github.checks import has_regressed, required_scenarios
from dashboard.models import Check, Run
from perfci.analysis.verdicts import worsening_range
from perfci.wording import failure_sentence, verdict_headline, verdict_sentences


class Mark(Enum):
    """In order of precedence, each with a check run's state and a commit status's."""

    REGRESSED = (1, "failure", "failure")
    RUNNING = (2, "in_progress", "pending")
    QUEUED = (3, "queued", "pending")
    FAILED = (4, "failure", "error")
    CANCELLED = (5, "cancelled", "error")
    NOT_RUN = (6, "action_required", "pending")
    # A status has no neutral. It passes, as a neutral check does, if some size was ruled out.
    UNBOUNDED = (7, "neutral", "error")
    INCONCLUSIVE = (8, "neutral", "success")
    ACCEPTED = (9, "neutral", "success")
    PASSED = (10, "success", "success")

    def __init__(self, rank: int, check_run_state: str, status_state: str) -> None:
        self.rank = rank
        self.check_run_state = check_run_state
        self.status_state = status_state


@dataclass(frozen=True)
class Standing:
    mark: Mark
    # One line of plain text.
    headline: str
    scenario: str = ""
    run: Run | None = None


def standings_of(check: Check) -> list[Standing]:
    """One for each scenario that is required or was asked for, the weightiest first."""
    if check.needs_approval:
        return [Standing(Mark.NOT_RUN, "Not run: code from a fork needs a maintainer's approval")]
    runs, required = check.latest_runs(Run.Kind.COMPARE), required_scenarios(check.pull.project)
    asked = [name for name, run in runs.items() if run.state != Run.State.CANCELLED]
    found = [
        Standing(*_judged(check, runs.get(name)), name, runs.get(name))
        for name in dict.fromkeys([*required, *asked] or runs)
    ]
    return sorted(found, key=lambda each: each.mark.rank) or [Standing(Mark.NOT_RUN, "Not run")]


def headline_of(standings: list[Standing]) -> str:
    first = standings[0]
    is_simulated = any(each.run and each.run.plan.scenario.simulated for each in standings)
    where = f", in {first.scenario}" if len(standings) > 1 else ""
    return f"{'[simulated] ' if is_simulated else ''}{first.headline}{where}"


def _judged(check: Check, run: Run | None) -> tuple[Mark, str]:
    if run is None:
        return Mark.NOT_RUN, "Not run"
    if run.state == Run.State.QUEUED:
        return Mark.QUEUED, f"Waiting for a worker{'' if run.trusted else ' with a sandbox'}"
    if run.state == Run.State.RUNNING:
        return Mark.RUNNING, "Measuring"
    if run.state == Run.State.CANCELLED:
        return Mark.CANCELLED, f"Cancelled: {run.cancel_reason or 'its worker stopped it'}"
    verdict = run.verdict
    if run.state == Run.State.FAILED or verdict is None:
        why = failure_sentence(run.plan, run.failure) if run.failure else "no verdict"
        return Mark.FAILED, f"Failed: {why.rstrip('.')}"
    headline = verdict_headline(run.plan, verdict)
    if has_regressed(run) and run.scenario in check.accepted_scenarios:
        return Mark.ACCEPTED, f"Accepted by {check.accepted_by}. {headline}"
    if has_regressed(run):
        return Mark.REGRESSED, headline
    if verdict.outcome == "failed" or not verdict.rounds or not verdict.metrics:
        return Mark.FAILED, headline
    if verdict.outcome != "inconclusive":
        return Mark.PASSED, headline
    is_bounded = all(
        worsening_range(metric, change)[1] < math.inf
        for metric, change in [*verdict.metrics.items(), *verdict.overhead_change.items()]
        if change.outcome == "inconclusive"
    )
    ruled_out = (said for said in verdict_sentences(run.plan, verdict) if "ruled out" in said)
    mark = Mark.INCONCLUSIVE if is_bounded else Mark.UNBOUNDED
    return mark, next(ruled_out, headline).rstrip(".")
