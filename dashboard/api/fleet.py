"""Workers, the queue and GPU-hours."""

from datetime import datetime

from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema

from dashboard.actions.removal import forget_worker
from dashboard.api.auth import may_write
from dashboard.api.paging import paged_through
from dashboard.api.shapes import RunOut
from dashboard.models import Run, Worker
from dashboard.summaries.fleet import (
    ProjectUsage,
    open_jobs,
    queue,
    reasons_for_waiting,
    usage_by_project,
    worker_statuses,
)

router = Router(tags=["fleet"])


class WorkerOut(Schema):
    id: int = Field(validation_alias="worker.pk")
    name: str = Field(validation_alias="worker.name")
    state: str = Field(description="running, idle, draining, drained or absent.")
    cluster: str = Field(validation_alias="worker.cluster", description="Only of a dispatcher.")
    testbed: str | None = Field(None, validation_alias="worker.testbed.name")
    obstacle: str | None = Field(None, validation_alias="worker.obstacle.reason")
    gpus: list[int] = Field(validation_alias="worker.gpus")
    sandbox: bool = Field(validation_alias="worker.sandbox")
    labels: list[str] = Field(validation_alias="worker.labels")
    seen_at: datetime = Field(validation_alias="worker.seen_at")
    run: int | None = Field(None, validation_alias="run.pk")


class ClusterJobOut(Schema):
    name: str
    cluster_id: str
    dispatcher: int | None = Field(validation_alias="dispatcher_id")
    run: int | None = Field(validation_alias="run_id")
    state: str = Field(description="pending, stuck or running; empty until it is submitted.")
    detail: str


class FleetOut(Schema):
    workers: list[WorkerOut]
    jobs: list[ClusterJobOut]
    usage: list[ProjectUsage]


class WaitingOut(Schema):
    project: str
    run: RunOut
    reason: str


@router.get("/fleet", response=FleetOut)
def get_fleet(request: HttpRequest) -> dict[str, object]:
    return {"workers": worker_statuses(), "jobs": open_jobs(), "usage": usage_by_project()}


@router.post("/workers/{int:id}/drain", response={204: None}, auth=may_write)
def drain_worker(request: HttpRequest, id: int) -> None:
    """The worker finishes the run that it holds, and is given no more."""
    get_object_or_404(Worker, pk=id).drain()


@router.post("/workers/{int:id}/resume", response={204: None}, auth=may_write)
def resume_worker(request: HttpRequest, id: int) -> None:
    get_object_or_404(Worker, pk=id).resume()


@router.delete("/workers/{int:id}", response={204: None}, auth=may_write)
def delete_worker(request: HttpRequest, id: int) -> None:
    """Forget a worker and keep its results. Stop a drained one first, or it would join anew."""
    forget_worker(get_object_or_404(Worker, pk=id))


def _with_reasons(runs: list[Run]) -> list[dict[str, object]]:
    return [
        {"project": run.project.name, "run": run, "reason": reason}
        for run, reason in zip(runs, reasons_for_waiting(runs), strict=True)
    ]


@router.get("/queue", response=list[WaitingOut])
@paged_through(_with_reasons)
def list_queue(request: HttpRequest) -> QuerySet[Run]:
    """Runs come in the order in which workers take them, each with why it waits."""
    return queue().prefetch_related("testbed")
