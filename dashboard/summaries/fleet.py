"""The workers, and why each queued run is still waiting."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import QuerySet
from django.utils import timezone

from dashboard.models import Priority, Run, Worker
from dashboard.models.fleet import SILENCE
from dashboard.scheduling.claims import over_daily_budget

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
    present = list(Worker.objects.filter(seen_at__gt=timezone.now() - SILENCE))
    busy = set(Run.objects.filter(state=Run.State.RUNNING).values_list("worker", flat=True))
    spent = over_daily_budget()
    return [_reason(run, present, busy, spent) for run in runs]


def _reason(run: Run, workers: list[Worker], busy: set[int], spent: list[int]) -> str:
    """The conditions of dashboard.scheduling.claims, one at a time."""
    if not workers:
        return "No worker is connected."
    workers = [each for each in workers if run.required_testbed_id in (None, each.testbed_id)]
    if not workers:
        return "It must run on the same testbed as before, and no worker there is connected."
    most = max(len(each.gpus) for each in workers)
    workers = [w for w in workers if run.gpus <= len(w.gpus) or (run.gpus_optional and not w.gpus)]
    if not workers:
        return f"It needs {run.gpus} GPU{'s' * (run.gpus != 1)}, and no worker has over {most}."
    workers = [each for each in workers if run.trusted or each.sandbox]
    if not workers:
        return "Its code is untrusted, and no worker that fits has a sandbox."
    labels = set(filter(None, run.labels.split(",")))
    workers = [each for each in workers if labels <= set(each.labels)]
    if not workers:
        return f"No worker that fits has the labels that it needs: {', '.join(sorted(labels))}."
    workers = [each for each in workers if not each.drained]
    if not workers:
        return "Every worker that fits is drained."
    if run.gpus and run.project_id in spent and run.priority != Priority.OVERDUE_TIP:
        workers = [each for each in workers if not each.gpus]
    if not workers:
        return "Its project has used its daily GPU-hours."
    if all(each.pk in busy for each in workers):
        return "Every worker that fits is busy."
    return "A worker that fits is free. If this lasts, look in its log."


seats = worker_statuses
