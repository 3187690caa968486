"""The workers, and why each queued run is still waiting."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import QuerySet

from dashboard.models import Run, Worker
from dashboard.scheduling.admission import Admission
from dashboard.scheduling.fit import workers_for

MOST_WORKERS = 200


@dataclass(frozen=True)
class WorkerStatus:
    worker: Worker
    run: Run | None

    @property
    def state(self) -> str:
        if not self.worker.is_present:
            return "absent"
        if self.worker.drained:
            return "draining" if self.run else "drained"
        return "running" if self.run else "idle"


def worker_statuses() -> list[WorkerStatus]:
    """Those that are here first. Of the absent, the longest gone are left out."""
    workers = Worker.objects.select_related("testbed").order_by("-seen_at")[:MOST_WORKERS]
    running = Run.objects.filter(state=Run.State.RUNNING).prefetch_related("project", "commit")
    held = {run.worker_id: run for run in running}
    ordered = sorted(workers, key=lambda each: (not each.is_present, each.name))
    return [WorkerStatus(worker, held.get(worker.pk)) for worker in ordered]


def queue() -> QuerySet[Run]:
    """In the order that workers claim them."""
    waiting = Run.objects.filter(state=Run.State.QUEUED).order_by("priority", "id")
    return waiting.prefetch_related("project", "commit", "base")


def reasons_for_waiting(runs: Sequence[Run]) -> list[str]:
    present = list(Worker.present())
    busy = set(Run.objects.filter(state=Run.State.RUNNING).values_list("worker", flat=True))
    admission = Admission.now()
    return [_reason(run, present, busy, admission) for run in runs]


def _reason(run: Run, present: list[Worker], busy: set[int], admission: Admission) -> str:
    if run.waiting_for and run.not_before and run.waits_out_trouble:
        return (
            f"It will be tried again at {run.not_before:%H:%M:%S} UTC, after trouble that is no "
            f"fault of its commit: {run.waiting_for.reason.rstrip('.')}."
        )
    if not present and run.project_id not in admission.paused:
        return "No worker is connected."
    workers, why_none = workers_for(run, present, admission)
    if not workers:
        return why_none
    if all(each.pk in busy for each in workers):
        return "Every worker that fits is busy."
    return "A worker that fits is free. If this lasts, look in its log."
