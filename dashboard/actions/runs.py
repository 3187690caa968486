"""Compare two commits, and cancel, retry or diagnose a run."""

from collections.abc import Sequence

from django.db import transaction

from dashboard.github.checks import report_run
from dashboard.models import Priority, Project, Run
from dashboard.scheduling.batches import yielding_to_writers
from dashboard.scheduling.commits import commit_of, fetch_commits, is_trusted
from dashboard.scheduling.noise import known_noise
from dashboard.scheduling.profiles import lacks_profile, profile_of, queue_profile
from dashboard.scheduling.queue import cancel_run, plan_for, queue_run
from dashboard.scheduling.tracking import queue_track, track_runs
from perfci.errors import BadInput
from perfci.suite.model import Scenario, by_launch
from perfci.system.git import WORKTREE


def queue_comparison(project: Project, base: str, head: str, names: Sequence[str]) -> list[Run]:
    """Queue a run for each scenario named, or for all. An unfinished run is reused."""
    scenarios = project.suite.scenarios_named(names)
    if WORKTREE in (base, head):
        raise BadInput(f"{WORKTREE} is for `perfci compare`. Name a commit, branch or tag.")
    fetch_commits(project)
    sides = [commit_of(project, project.mirror.resolve(rev)) for rev in (base, head)]
    unmerged = Run.objects.filter(commit__in=[each for each in sides if each.position is None])
    earlier = [run.plan for run in unmerged]
    more = {
        "base": sides[0].sha,
        "trusted": all(map(is_trusted, sides)),
        "fetch_refs": tuple(sorted({ref for plan in earlier for ref in plan.fetch_refs})),
    }
    pending = sides[1].runs.filter(base=sides[0], kind="compare", state__in=Run.UNFINISHED)

    def compare(scenario: Scenario) -> Run:
        noise = known_noise(project, scenario)
        plan = plan_for(project, scenario, "compare", sides[1].sha, **more, **noise)
        same = {"scenario": scenario.name, "fingerprint": project.fingerprint_of(scenario.name)}
        return pending.filter(**same, investigation=None).first() or queue_run(
            project, plan, trigger=Run.Trigger.MANUAL, priority=Priority.PULL_REQUEST
        )

    runs: list[Run] = []
    for together in yielding_to_writers(by_launch(scenarios)):
        # A launch is queued in one transaction, or a worker could claim a part of its workloads.
        with project.locked():
            runs += map(compare, together)
    return runs


def cancel(run: Run, by: str) -> None:
    if not cancel_run(run, f"by {by}"):
        raise BadInput(f"run {run.pk} has already ended, so it cannot be cancelled.")


def can_retry(run: Run) -> bool:
    if run.outcome == "failed" or run.state == Run.State.CANCELLED:
        return True
    if run.kind != Run.Kind.COMPARE or run.state in Run.UNFINISHED:
        return False
    has_changed = run.project.fingerprint_of(run.scenario) not in (None, run.fingerprint)
    return run.outcome == "inconclusive" or has_changed


def retry(run: Run) -> Run:
    """Repeat a run with today's suite, since the fix may have been to the suite.

    Return the new run; or an earlier retry, if that is under way or has succeeded.
    """
    if not can_retry(run):
        raise BadInput(f"run {run.pk} neither failed nor was cancelled, so there is no retry.")
    project, manual = run.project, Run.Trigger.MANUAL
    scenario = project.suite.scenarios.get(run.scenario)
    if scenario is None:
        raise BadInput(f'the suite no longer has the scenario "{run.scenario}".')
    is_current = project.fingerprint_of(run.scenario) == run.fingerprint
    adds_rounds = run.trigger == Run.Trigger.MORE_ROUNDS and is_current
    if run.kind == Run.Kind.TRACK and run.trusted and not adds_rounds:
        again = queue_track(run.commit, scenario, manual, Priority.TRACK, retry=True)
        earlier = track_runs(project, scenario).filter(commit=run.commit)
        return again or earlier.exclude(state="cancelled").exclude(outcome="failed").latest("pk")
    if adds_rounds:
        scenario = scenario.model_copy(update={"rounds": run.plan.scenario.rounds})
    if run.plan.base is None and run.kind != Run.Kind.TRACK and not scenario.reference:
        raise BadInput(f'"{run.scenario}" no longer has a reference to compare its subject with.')
    todays = {
        "repo": project.options.repo,
        "scenario": scenario,
        "targets": project.suite.targets_of(scenario),
        **({} if is_current else known_noise(project, scenario)),
    }
    last = run
    while can_retry(last):
        last = queue_run(
            project,
            run.plan.model_copy(update=todays),
            trigger=run.trigger if adds_rounds else manual,
            priority=run.priority,
            key=f"retry:{last.pk}",
            testbed=run.required_testbed if is_current else None,
            pull_request=run.pull_request,
        )
    report_run(last)
    return last


def can_diagnose(run: Run) -> bool:
    """An investigation's runs are excluded, since it profiles what it confirms by itself."""
    return run.investigation_id is None and lacks_profile(run)


@transaction.atomic
def diagnose(run: Run) -> Run:
    """Return the profile run that explains a compare run, queueing one if there is none."""
    run.project.lock()
    if can_diagnose(run):
        return queue_profile(run)
    profile = profile_of(run) if run.kind == Run.Kind.COMPARE else None
    if profile is None:
        raise BadInput(
            f"run {run.pk} cannot be diagnosed. Choose a comparison that has its verdict, and is "
            "no part of an investigation."
        )
    return profile
