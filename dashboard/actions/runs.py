"""Compare two commits, and cancel or retry a run."""

from collections.abc import Sequence

from django.db import transaction

from dashboard.models import Priority, Project, Run
from dashboard.scheduling.commits import commit_of, fetch_commits, is_trusted
from dashboard.scheduling.queue import cancel_run, plan_for, queue_run
from dashboard.scheduling.tracking import queue_track
from perfci.errors import BadInput
from perfci.suite.problems import unknown
from perfci.system.git import WORKTREE


def queue_comparison(project: Project, base: str, head: str, names: Sequence[str]) -> list[Run]:
    """One run for each scenario named, or for all. One that already waits or runs is reused."""
    scenarios = project.suite.scenarios
    for name in set(names) - scenarios.keys():
        raise BadInput(f"{project.name}: {unknown('scenario', name, scenarios)}")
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
    with transaction.atomic():
        project.lock()
        pending = sides[1].runs.filter(base=sides[0], kind="compare", state__in=Run.UNFINISHED)
        return [
            pending.filter(scenario=name).first()
            or queue_run(
                project,
                plan_for(project, scenarios[name], "compare", sides[1].sha, **more),
                trigger=Run.Trigger.MANUAL,
                priority=Priority.PULL_REQUEST,
            )
            for name in dict.fromkeys(names or scenarios)
        ]


def cancel(run: Run, by: str) -> None:
    if not cancel_run(run, f"by {by}"):
        raise BadInput(f"run {run.pk} has already ended, so it cannot be cancelled.")


def can_retry(run: Run) -> bool:
    undecided = run.kind == Run.Kind.COMPARE and run.outcome == "inconclusive"
    return undecided or run.outcome == "failed" or run.state == Run.State.CANCELLED


def retry(run: Run) -> Run:
    """A track run follows the suite as it is now, which may be what was mended."""
    if not can_retry(run):
        raise BadInput(f"run {run.pk} neither failed nor was cancelled, so there is no retry.")
    project, manual = run.project, Run.Trigger.MANUAL
    if run.kind != Run.Kind.TRACK or not run.trusted:
        return queue_run(
            project,
            run.plan,
            trigger=manual,
            priority=run.priority,
            key=f"retry:{run.pk}",
            testbed=run.required_testbed,
            pull_request=run.pull_request,
        )
    scenario = project.suite.scenarios.get(run.scenario)
    if scenario is None:
        raise BadInput(f'the suite no longer has the scenario "{run.scenario}".')
    again = queue_track(run.commit, scenario, manual, Priority.TRACK, retry=True)
    return again or run.commit.runs.filter(kind=run.kind, scenario=run.scenario).latest("pk")
