"""Track runs: at most one for each commit and scenario, unless it failed or was cancelled."""

from collections.abc import Sequence

from django.db import transaction
from django.db.models import QuerySet

from dashboard.models import Commit, Priority, Project, Run, Testbed
from dashboard.scheduling.commits import commit_of, fetch_commits, is_trusted
from dashboard.scheduling.queue import plan_for, queue_run
from perfci.errors import BadInput
from perfci.suite.fingerprint import fingerprint
from perfci.suite.model import Scenario
from perfci.suite.problems import unknown
from perfci.system.git import WORKTREE

MAX_RUNS_AT_ONCE = 10_000


def track(
    project: Project, revisions: str, scenario_names: Sequence[str] = (), *, retry: bool = False
) -> tuple[list[Run], int]:
    """Return the runs that were queued, and how many more were there already."""
    scenarios = _scenarios_named(project, scenario_names)
    fetch_commits(project)
    shas = _shas_of(project, revisions)
    if len(shas) * len(scenarios) > MAX_RUNS_AT_ONCE:
        raise BadInput(
            f'"{revisions}" makes more than {MAX_RUNS_AT_ONCE:,} runs. Track a shorter range.'
        )
    priority = Priority.TRACK if len(shas) == 1 else Priority.BACKFILL
    queued = []
    for commit in [commit_of(project, sha) for sha in shas]:
        with transaction.atomic():
            project.lock()
            for scenario in scenarios:
                # Asked for by name now, so no longer one that may be skipped.
                waiting = track_runs(project, scenario).filter(commit=commit, state="queued")
                waiting.update(trigger=Run.Trigger.MANUAL)
                waiting.filter(priority__gt=priority).update(priority=priority)
                run = queue_track(commit, scenario, Run.Trigger.MANUAL, priority, retry=retry)
                queued += [run] if run else []
    return queued, len(shas) * len(scenarios) - len(queued)


def track_runs(project: Project, scenario: Scenario) -> QuerySet[Run]:
    """Those of the scenario as the suite now has it."""
    measured = fingerprint(scenario, project.suite.targets)
    return project.runs.filter(kind=Run.Kind.TRACK, scenario=scenario.name, fingerprint=measured)


@transaction.atomic
def queue_track(
    commit: Commit,
    scenario: Scenario,
    trigger: str,
    priority: int,
    *,
    retry: bool = False,
    testbed: Testbed | None = None,
) -> Run | None:
    """None if the commit has its run already. With `retry`, one that failed does not count."""
    project = commit.project
    project.lock()
    earlier = track_runs(project, scenario).filter(commit=commit).exclude(state="cancelled")
    if retry:
        earlier = earlier.exclude(outcome="failed")
    if testbed:
        earlier = earlier.filter(testbed=testbed) | earlier.filter(required_testbed=testbed)
    if earlier.exists():
        return None
    trusted = trigger != Run.Trigger.MANUAL or is_trusted(commit)
    plan = plan_for(project, scenario, "track", commit.sha, trusted=trusted)
    return queue_run(project, plan, trigger=trigger, priority=priority, testbed=testbed)


def _scenarios_named(project: Project, names: Sequence[str]) -> list[Scenario]:
    scenarios = project.suite.scenarios
    for name in names:
        if name not in scenarios:
            raise BadInput(f"{project.name}: {unknown('scenario', name, scenarios)}")
    charted = [name for name, each in scenarios.items() if set(each.on) != {"pull_request"}]
    return [scenarios[name] for name in dict.fromkeys(names or charted or scenarios)]


def _shas_of(project: Project, revisions: str) -> list[str]:
    if WORKTREE in revisions.split("..") or "..." in revisions:
        raise BadInput(f'cannot track "{revisions}". Name a commit, or a range such as v1.0..main.')
    mirror = project.mirror
    after, is_range, tip = revisions.partition("..")
    if not is_range:
        return [mirror.resolve(revisions)]
    commits = mirror.first_parents(
        mirror.resolve(tip or project.options.branch),
        after=mirror.resolve(after) if after else None,
        limit=MAX_RUNS_AT_ONCE + 1,
    )
    if not commits:
        raise BadInput(f'"{revisions}" holds no commit. Put the older end first.')
    return [commit.sha for commit in commits]
