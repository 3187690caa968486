"""Track runs: at most one for each commit and scenario, unless it failed or was cancelled."""

from collections.abc import Sequence
from itertools import groupby

from django.db import transaction
from django.db.models import Q, QuerySet

from dashboard.celery import wake_workers
from dashboard.models import Commit, Priority, Project, Run, Testbed
from dashboard.scheduling.batches import yielding_to_writers
from dashboard.scheduling.commits import commit_of, fetch_commits, is_trusted
from dashboard.scheduling.queue import new_run, plan_for
from perfci.errors import BadInput
from perfci.suite.model import Scenario
from perfci.system.git import WORKTREE

MAX_RUNS_AT_ONCE = 10_000
_RUNS_PER_TRANSACTION = 100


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
    commits = [commit_of(project, sha) for sha in shas]
    wanted = [(commit, scenario) for commit in commits for scenario in scenarios]
    queued = queue_tracks(project, wanted, Run.Trigger.MANUAL, priority, retry=retry)
    return queued, len(wanted) - len(queued)


def track_runs(project: Project, scenario: Scenario) -> QuerySet[Run]:
    """Return the track runs of the scenario as the suite now defines it."""
    measured = project.fingerprint_of(scenario.name)
    return project.runs.filter(kind=Run.Kind.TRACK, scenario=scenario.name, fingerprint=measured)


def queue_track(
    commit: Commit,
    scenario: Scenario,
    trigger: str,
    priority: int,
    *,
    retry: bool = False,
    testbed: Testbed | None = None,
) -> Run | None:
    """Queue a run unless the commit has one. With `retry`, a failed one does not count."""
    wanted = [(commit, scenario)]
    queued = queue_tracks(commit.project, wanted, trigger, priority, retry=retry, testbed=testbed)
    return queued[0] if queued else None


def queue_tracks(
    project: Project,
    wanted: Sequence[tuple[Commit, Scenario]],
    trigger: str,
    priority: int,
    *,
    retry: bool = False,
    testbed: Testbed | None = None,
) -> list[Run]:
    """Queue a run for each pair that has none, in short transactions, and return the new runs."""
    is_manual = trigger == Run.Trigger.MANUAL
    trusted = {commit: not is_manual or is_trusted(commit) for commit in dict(wanted)}
    columns = {"trigger": trigger, "priority": priority, "required_testbed": testbed}
    earlier = project.runs.filter(kind=Run.Kind.TRACK).exclude(state=Run.State.CANCELLED)
    if retry:
        earlier = earlier.exclude(outcome="failed")
    if testbed:
        earlier = earlier.filter(Q(testbed=testbed) | Q(required_testbed=testbed))

    def run_of(commit: Commit, scenario: Scenario) -> Run:
        plan = plan_for(project, scenario, "track", commit.sha, trusted=trusted[commit])
        return new_run(plan, commit, **columns)

    queued: list[Run] = []
    for batch in yielding_to_writers(_batches(wanted)):
        runs = [run_of(*each) for each in batch]
        with transaction.atomic():
            project.lock()
            unseen, known = _split_by_known(runs, earlier)
            if is_manual:
                # A person has now asked for these runs, so they may no longer be skipped.
                waiting = Run.objects.filter(pk__in=known, state=Run.State.QUEUED)
                waiting.exclude(trigger=Run.Trigger.MORE_ROUNDS).update(trigger=trigger)
                waiting.filter(priority__gt=priority).update(priority=priority)
            if unseen:
                queued += Run.objects.bulk_create(unseen)
                wake_workers()
    return queued


def _batches(wanted: Sequence[tuple[Commit, Scenario]]) -> list[list[tuple[Commit, Scenario]]]:
    """No batch ends within a launch, or a worker could claim a part of its workloads."""
    batches: list[list[tuple[Commit, Scenario]]] = []
    for _, together in groupby(wanted, lambda each: (each[0], each[1].launch or each[1].name)):
        if not batches or len(batches[-1]) >= _RUNS_PER_TRANSACTION:
            batches.append([])
        batches[-1] += together
    return batches


def _split_by_known(runs: list[Run], earlier: QuerySet[Run]) -> tuple[list[Run], list[int]]:
    """Return the runs that no earlier one matches, and the ids of the earlier ones that match."""
    by_work = {(run.commit_id, run.scenario, run.fingerprint): run for run in runs}
    candidates = earlier.filter(
        commit__in={run.commit_id for run in runs}, scenario__in={run.scenario for run in runs}
    )
    work_by_id = {
        pk: (commit, scenario, measured)
        for pk, commit, scenario, measured in candidates.values_list(
            "pk", "commit", "scenario", "fingerprint"
        )
    }
    known = set(work_by_id.values())
    unseen = [run for work, run in by_work.items() if work not in known]
    return unseen, [pk for pk, work in work_by_id.items() if work in by_work]


def _scenarios_named(project: Project, names: Sequence[str]) -> list[Scenario]:
    try:
        named = project.suite.scenarios_named(names)
    except BadInput as error:
        raise BadInput(f"{project.name}: {error}") from None
    charted = [each for each in named if set(each.on) != {"pull_request"}]
    return named if names else charted or named


def _shas_of(project: Project, revisions: str) -> list[str]:
    if WORKTREE in revisions.split("..") or "..." in revisions:
        raise BadInput(f'cannot track "{revisions}". Name a commit, or a range such as v1.0..main.')
    mirror = project.mirror
    after, is_range, tip = revisions.partition("..")
    if not is_range:
        return [mirror.resolve(revisions)]
    end = mirror.resolve(tip or project.options.branch)
    start = mirror.resolve(after) if after else None
    shas = _charted_between(project, start, end)
    if shas is None:
        shas = [each.sha for each in mirror.first_parents(end, start, MAX_RUNS_AT_ONCE + 1)]
    if not shas:
        raise BadInput(f'"{revisions}" holds no commit. Put the older end first.')
    return shas


def _charted_between(project: Project, start: str | None, end: str) -> list[str] | None:
    """Return the range in the charts' order, or None unless both ends are on the branch.

    After a `git pull` merge, that order differs from git's first parents.
    """
    line = project.commits.filter(position__isnull=False).order_by("position")
    positions = dict(line.filter(sha__in=[start, end]).values_list("sha", "position"))
    if end not in positions or (start and start not in positions):
        return None
    between = line.filter(position__gt=positions.get(start or "", -1), position__lte=positions[end])
    return list(between.values_list("sha", flat=True)[: MAX_RUNS_AT_ONCE + 1])
