"""Remove a project, or forget a worker. Neither can be undone, and both are safe to repeat."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from filelock import FileLock

from dashboard.imports.revising import forget_unused_testbeds
from dashboard.models import (
    Check,
    Delivery,
    ImportedResult,
    Outbox,
    Point,
    Project,
    Run,
    Worker,
)
from dashboard.scheduling.batches import yielding_to_writers
from perfci.errors import BadInput


def remove_project(project: Project) -> None:
    """Pause the project first, so that an interrupted removal starts no work."""
    project.pause()
    delete = partial(_delete_in_batches, project)
    # What refers to a row goes before it, so that no deletion cascades far.
    delete(Outbox.objects.filter(project=project))
    delete(Check.objects.filter(pull__project=project))
    delete(project.alerts.all(), 100)
    delete(Point.objects.filter(series__project=project), 5000)
    delete(ImportedResult.objects.filter(origin__project=project), 5000)
    for runs in _batches_of(project.runs.all(), 200):
        # Files first: a row without its files can be found and removed again, but not the reverse.
        transaction.on_commit(partial(_remove_files, list(runs.values_list("pk", flat=True))))
        with project.locked():
            runs.only("pk").delete()
    for rows in (project.investigations, project.series, project.pull_requests, project.commits):
        delete(rows.all(), 200)
    delete(project.locks.all(), 50)
    others = list(Project.objects.exclude(pk=project.pk))
    if project.github and all(each.github != project.github for each in others):
        delete(Delivery.objects.filter(repository=project.github))
    if all(each.options.repo != project.options.repo for each in others):
        transaction.on_commit(partial(_remove_mirror, project.mirror.path))
    with project.locked():
        project.delete()
    forget_unused_testbeds()


def forget_worker(worker: Worker) -> None:
    """Delete the worker and keep its results. A worker that is still running will join again."""
    held = worker.runs.filter(state=Run.State.RUNNING).first()
    if held and worker.is_present:
        raise BadInput(
            f"{worker.name} is working on run {held.pk}. Drain it, stop it once it is idle, and "
            "then forget it."
        )
    if worker.drained and worker.is_present and not worker.token.revoked_at:
        raise BadInput(
            f"{worker.name} is still running, so it would join again and take runs. Stop it or "
            "revoke its token, and then forget it. It stays drained meanwhile."
        )
    # One host has a row for each token that it has used.
    same_host = Worker.objects.filter(identity=worker.identity)
    for each in same_host:
        if each == worker or not each.is_present:
            for runs in _batches_of(each.runs.all(), 500):
                runs.update(worker=None)
            each.delete()


def _remove_files(run_ids: list[int]) -> None:
    for pk in run_ids:
        shutil.rmtree(Run(pk=pk).folder, ignore_errors=True)


def _remove_mirror(path: Path) -> None:
    with FileLock(path.with_suffix(".lock")):
        shutil.rmtree(path, ignore_errors=True)


def _batches_of(rows: QuerySet[Any], size: int) -> Iterator[QuerySet[Any]]:
    """Yield batches until `rows` is empty, so the caller must delete or change each one.

    Short transactions let others write in between.
    """

    def next_ids() -> list[int]:
        return list(rows.order_by().values_list("pk", flat=True)[:size])

    for ids in yielding_to_writers(iter(next_ids, [])):
        yield rows.model.objects.filter(pk__in=ids)


def _delete_in_batches(project: Project, rows: QuerySet[Any], size: int = 500) -> None:
    for batch in _batches_of(rows, size):
        with project.locked():
            batch.only("pk").delete()
