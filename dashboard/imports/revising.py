"""Withdraw an import, or let it replace the earlier ones. Both are safe to repeat."""

from collections import defaultdict
from contextlib import suppress

from django.db.models import ProtectedError
from filelock import BaseFileLock, FileLock, Timeout

from dashboard.imports.points import ROWS_PER_WRITE, Destination, rebuild_points
from dashboard.imports.unconfirmed import review_imported, withdraw_unfounded_alerts
from dashboard.models import Import, ImportedResult, Project, Testbed
from dashboard.scheduling.batches import for_each_isolated, in_batches, yielding_to_writers
from perfci.system.home import home_dir


def imports_locked(project: Project, timeout_s: float = -1) -> BaseFileLock:
    """An import takes many short transactions. This lock keeps other imports out between them."""
    return FileLock(home_dir("imports") / f"{project.pk}.lock", timeout_s)


def withdraw_import(origin: Import) -> list[int]:
    """Rebuild its points from the other imports, and return the ids of the alerts deleted."""
    with imports_locked(origin.project):
        return withdraw_while_locked(origin)


def withdraw_while_locked(origin: Import) -> list[int]:
    project, commits = origin.project, _commits_of(origin)
    # From now on no point counts this import, and the scheduler takes over if this is killed.
    Import.objects.filter(pk=origin.pk).update(state=Import.State.WITHDRAWING)
    rebuild_points(project, commits)
    withdrawn = withdraw_unfounded_alerts(project, list(commits))
    review_imported(project, commits, is_correction=True)
    ids = list(origin.results.values_list("pk", flat=True))
    for batch in yielding_to_writers(in_batches(ids, ROWS_PER_WRITE)):
        ImportedResult.objects.filter(pk__in=batch).delete()
    Import.objects.filter(pk=origin.pk).delete()
    forget_unused_testbeds()
    return withdrawn


def withdraw_unfinished_imports() -> None:
    """An import is stored whole or not at all, even if its process is killed half-way."""

    def withdraw_unless_locked(project: Project) -> None:
        with suppress(Timeout), imports_locked(project, timeout_s=0):
            withdraw_unfinished(project)

    unfinished = Import.objects.exclude(state=Import.State.STORED).values("project")
    for_each_isolated(Project.objects.filter(pk__in=unfinished), withdraw_unless_locked)


def withdraw_unfinished(project: Project) -> None:
    """Withdraw interrupted imports. Hold `imports_locked`, so that none is still running."""
    for origin in project.imports.exclude(state=Import.State.STORED):
        withdraw_while_locked(origin)


def replace_earlier_imports(origin: Import) -> None:
    with imports_locked(origin.project):
        Import.objects.filter(pk=origin.pk).update(replaces=True)
        commits = _commits_of(origin)
        rebuild_points(origin.project, commits)
        review_imported(origin.project, commits, is_correction=True)


def forget_unused_testbeds() -> None:
    """Only testbeds that imports named are deleted. A worker's stays, for its next run."""
    for testbed in Testbed.objects.filter(hardware_json__isnull=True, series=None):
        with suppress(ProtectedError):
            testbed.delete()


def _commits_of(origin: Import) -> dict[Destination, set[int]]:
    commits: defaultdict[Destination, set[int]] = defaultdict(set)
    rows = origin.results.values_list("scenario", "fingerprint", "testbed__name", "commit")
    for scenario, fingerprint, testbed, commit in rows.iterator():
        commits[Destination(scenario, fingerprint, testbed)].add(commit)
    return commits
