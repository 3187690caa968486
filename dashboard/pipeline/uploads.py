"""Store what a worker uploads. A repeated upload changes nothing."""

from collections.abc import Iterable
from pathlib import Path

from django.db import transaction
from django.db.models import F
from django.db.models.functions import Coalesce

from dashboard.models import Run, Trial
from dashboard.models.fields import as_json
from dashboard.scheduling.queue import lock_run
from perfci.errors import BadInput
from perfci.system.atomic_write import sync_folder, write_durably
from perfci.wire import results
from perfci.wire.claims import Resumption

MAX_FILES_PER_TRIAL = 1000


def store_file(trial: Trial, name: str, chunks: Iterable[bytes]) -> None:
    """Write the file durably, since the worker then deletes its copy. `trial` may be unsaved."""
    if len(trial.files().keys() - {name}) >= MAX_FILES_PER_TRIAL:
        raise BadInput(f"a trial may have {MAX_FILES_PER_TRIAL} files at most.")
    write_upload(trial.folder / name, chunks)


@transaction.atomic
def store_trial(run: Run, attempt: int, trial: results.Trial) -> None:
    lock_run(run)
    place = {"round": trial.round, "arm": trial.arm}
    if run.trials.filter(measured_in=attempt, **place).exists():
        return
    run.trials.get_or_create(attempt=attempt, **place, defaults={"result_json": as_json(trial)})
    if attempt == run.attempt:
        run.count_rounds()
        if trial.missing_kernels and trial.arm.startswith("head") and run.testbed:
            # Fallback kernels have figures of their own, which must not join the usual series.
            run.testbed = run.testbed.without_kernels(trial.missing_kernels)
            run.save(update_fields=["testbed"])


@transaction.atomic
def resume_rounds(run: Run, attempt: int, resumed: Resumption) -> None:
    """Move an earlier attempt's trials to this one. A copy could make a round count twice."""
    lock_run(run)
    if attempt != run.attempt or resumed.attempt >= attempt or run.state not in Run.UNFINISHED:
        return
    taken = run.trials.filter(attempt=attempt).values_list("round", flat=True)
    kept = run.trials.filter(attempt=resumed.attempt, round__in=set(resumed.rounds) - set(taken))
    kept.update(measured_in=Coalesce("measured_in", F("attempt")), attempt=attempt)
    run.count_rounds()


def write_upload(path: Path, chunks: Iterable[bytes]) -> None:
    new_folders = [each for each in path.parents if not each.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    for each in new_folders:
        sync_folder(each.parent)
    write_durably(path, chunks)
