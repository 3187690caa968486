"""Take in what a worker reports. Taking it twice changes nothing."""

from collections.abc import Iterable

from django.db import transaction

from dashboard.celery import wake_workers
from dashboard.models import Run, Trial
from dashboard.models.fields import as_json
from dashboard.pipeline.run_ended import follow_up
from dashboard.scheduling.queue import lock_run
from perfci.errors import BadInput
from perfci.system.atomic_write import sync_folder, write_durably
from perfci.wire import results

MAX_FILES_PER_TRIAL = 1000


def store_file(trial: Trial, name: str, chunks: Iterable[bytes]) -> None:
    """The trial need not be stored yet. Its worker deletes its own copy once this returns."""
    if len(trial.files().keys() - {name}) >= MAX_FILES_PER_TRIAL:
        raise BadInput(f"a trial may have {MAX_FILES_PER_TRIAL} files at most.")
    folder = trial.folder
    new_folders = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for each in new_folders:
        sync_folder(each.parent)
    write_durably(folder / name, chunks)


@transaction.atomic
def store_trial(run: Run, attempt: int, trial: results.Trial) -> None:
    lock_run(run)
    run.trials.get_or_create(
        attempt=attempt, round=trial.round, arm=trial.arm, defaults={"result_json": as_json(trial)}
    )
    run.rounds = len(run.whole_rounds())
    run.save(update_fields=["rounds"])


@transaction.atomic
def store_result(run: Run, attempt: int, result: results.RunResult) -> None:
    """A result that comes after its lease still counts, unless the run was claimed again."""
    lock_run(run)
    if attempt != run.attempt or run.state not in Run.UNFINISHED:
        return
    if result.state != "cancelled":
        run.finish(result)
        follow_up(run)
    elif run.state == Run.State.RUNNING:
        # Nobody here cancelled it, so its worker is shutting down.
        run.hand_back()
        wake_workers()
