"""Derive a check's status from its runs. A run that failed, or has yet to run, never passes."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum

from dashboard.github.checks import PAUSED, has_regressed, required_scenarios
from dashboard.models import Check, Run
from perfci.analysis.verdicts import worsening_range
from perfci.report.grid import WorkloadResult, grid_summary
from perfci.report.summary import Summary
from perfci.wire.results import is_left_out
from perfci.wording.findings import failure_sentence
from perfci.wording.headlines import verdict_headline

_OUTDATED = " (with an earlier suite)"


class CheckMark(Enum):
    """Each value is a rank (the lowest decides), a check run's state and a commit status."""

    REGRESSED = (1, "failure", "failure")
    RUNNING = (2, "in_progress", "pending")
    QUEUED = (3, "queued", "pending")
    FAILED = (4, "failure", "error")
    CANCELLED = (5, "cancelled", "error")
    NOT_RUN = (6, "action_required", "pending")
    # A commit status cannot be neutral. An inconclusive run passes only if its interval has a
    # bound.
    UNBOUNDED = (7, "neutral", "error")
    INCONCLUSIVE = (8, "neutral", "success")
    ACCEPTED = (9, "neutral", "success")
    PASSED = (10, "success", "success")
    # The suite asks for no run of this commit.
    SKIPPED = (11, "skipped", "success")
    # The server cannot take this standard workload.
    LEFT_OUT = (12, "skipped", "success")

    def __init__(self, rank: int, check_run_state: str, status_state: str) -> None:
        self.rank = rank
        self.check_run_state = check_run_state
        self.status_state = status_state


@dataclass(frozen=True)
class ScenarioStatus:
    mark: CheckMark
    # One line of plain text.
    headline: str
    # Empty where the status is that of the whole check.
    scenario: str = ""
    run: Run | None = None
    # The suite has changed what the scenario measures since the run was queued.
    is_outdated: bool = False

    @property
    def outcome(self) -> str | None:
        """The outcome of its verdict, or None until there is one."""
        if self.mark in (CheckMark.REGRESSED, CheckMark.ACCEPTED):
            return "regressed"
        if self.mark is CheckMark.FAILED:
            return "failed"
        if self.run is None or self.mark is CheckMark.LEFT_OUT:
            return None
        return self.run.outcome or None

    @property
    def word(self) -> str:
        """The outcome, or why there is none, or that a regression was accepted."""
        if self.outcome and self.mark is not CheckMark.ACCEPTED:
            return self.outcome
        return self.mark.name.lower()


def statuses_of(check: Check, runs: Mapping[str, Run] | None = None) -> list[ScenarioStatus]:
    """Return a status for each required or requested scenario, the deciding one first.

    A caller that has loaded the check's latest compare runs may pass them as `runs`.
    """
    project = check.pull.project
    if check.skipped == PAUSED:
        return [ScenarioStatus(CheckMark.QUEUED, f"Waiting: {PAUSED}")]
    if check.skipped:
        return [ScenarioStatus(CheckMark.SKIPPED, f"Not measured: {check.skipped}")]
    if runs is None:
        runs = check.latest_runs(Run.Kind.COMPARE)
    in_suite = [name for name in runs if name in project.suite.scenarios]
    asked = [name for name in in_suite if runs[name].state != Run.State.CANCELLED]
    names = [*required_scenarios(project.suite), *asked] or in_suite
    if not names:
        return [ScenarioStatus(CheckMark.SKIPPED, "Not measured: no scenario is for pull requests")]
    if check.needs_approval:
        headline = "Not run: code from a fork needs a maintainer's approval"
        return [ScenarioStatus(CheckMark.NOT_RUN, headline)]
    statuses = [_status_of(check, name, runs.get(name)) for name in dict.fromkeys(names)]
    if all(each.mark is CheckMark.LEFT_OUT for each in statuses):
        return [ScenarioStatus(CheckMark.FAILED, "Failed: the server took none of the workloads")]
    return sorted(statuses, key=lambda each: each.mark.rank)


def headline_of(statuses: list[ScenarioStatus]) -> str:
    first = statuses[0]
    is_simulated = any(each.run and each.run.simulated for each in statuses)
    where = f", in {first.scenario}" if len(statuses) > 1 else ""
    headline = first.headline + where
    if launch := launch_of(first.run):
        own = [each for each in statuses if launch_of(each.run) == launch]
        grid = grid_of(each.run for each in own if each.run)
        is_judged = first.mark in (CheckMark.REGRESSED, CheckMark.INCONCLUSIVE, CheckMark.PASSED)
        if grid and is_judged:
            headline = grid.headline + outdated_note(own)
    return f"{'[simulated] ' if is_simulated else ''}{headline}"


def outdated_note(statuses: list[ScenarioStatus]) -> str:
    """Return the suffix for a headline about these statuses, if any ran with an earlier suite."""
    return _OUTDATED if any(each.is_outdated for each in statuses) else ""


def _status_of(check: Check, scenario: str, run: Run | None) -> ScenarioStatus:
    mark, headline = _mark_and_headline(check, run)
    is_outdated = bool(run and run.fingerprint != check.pull.project.fingerprint_of(scenario))
    note = _OUTDATED if is_outdated else ""
    return ScenarioStatus(mark, headline + note, scenario, run, is_outdated)


def _mark_and_headline(check: Check, run: Run | None) -> tuple[CheckMark, str]:
    if run is None:
        return CheckMark.NOT_RUN, "Not run"
    if run.state == Run.State.QUEUED:
        return CheckMark.QUEUED, _why_it_waits(check, run)
    if run.state == Run.State.RUNNING:
        return CheckMark.RUNNING, "Measuring"
    if run.state == Run.State.CANCELLED:
        return CheckMark.CANCELLED, f"Cancelled: {run.cancel_reason or 'its worker stopped it'}"
    if is_left_out(run.failure):
        return CheckMark.LEFT_OUT, "Left out: the server cannot take this workload"
    verdict = run.verdict
    if run.state == Run.State.FAILED or verdict is None:
        why = failure_sentence(run.plan, run.failure) if run.failure else "no verdict"
        return CheckMark.FAILED, f"Failed: {why.rstrip('.')}"
    headline = verdict_headline(run.plan, verdict)
    if has_regressed(run) and run.scenario in check.accepted_scenarios:
        return CheckMark.ACCEPTED, f"Accepted by {check.accepted_by}. {headline}"
    if has_regressed(run):
        return CheckMark.REGRESSED, headline
    if verdict.outcome == "failed" or not verdict.rounds or not verdict.metrics:
        return CheckMark.FAILED, headline
    if verdict.outcome != "inconclusive":
        return CheckMark.PASSED, headline
    is_bounded = all(
        worsening_range(metric, change)[1] < math.inf
        for metric, change in [*verdict.metrics.items(), *verdict.overhead_change.items()]
        if change.outcome == "inconclusive"
    )
    return CheckMark.INCONCLUSIVE if is_bounded else CheckMark.UNBOUNDED, headline


def _why_it_waits(check: Check, run: Run) -> str:
    if check.pull.project.paused_at:
        return f"Waiting: {PAUSED}"
    if run.waiting_for:
        return f"Waiting out an outage: {run.waiting_for.reason.rstrip('.')}"
    return "Waiting for a worker" if run.trusted else "Waiting for a worker with a sandbox"


def launch_of(run: Run | None) -> str | None:
    return run.plan.scenario.launch if run else None


def grid_of(runs: Iterable[Run]) -> Summary | None:
    """Return None until all of one launch's runs have ended, which they do together."""
    in_order = sorted(runs, key=lambda run: run.pk)
    if any(run.state in Run.UNFINISHED for run in in_order):
        return None
    return grid_summary([WorkloadResult(run.plan, run.result) for run in in_order])
