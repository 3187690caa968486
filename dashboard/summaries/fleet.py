"""The workers and their clusters' jobs, and why each queued run is still waiting."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Q, QuerySet, Sum
from django.utils import timezone

from dashboard.models import ClusterJob, Project, Run, Worker
from dashboard.scheduling.fit import Admission, workers_for

MAX_WORKERS_SHOWN = 200


@dataclass(frozen=True)
class WorkerStatus:
    worker: Worker
    run: Run | None
    # A dispatcher's jobs that are pending or running.
    jobs: Sequence[ClusterJob] = ()

    @property
    def state(self) -> str:
        is_busy = self.run or self.jobs
        if not self.worker.is_present:
            return "absent"
        if self.worker.drained:
            return "draining" if is_busy else "drained"
        return "running" if is_busy else "idle"


def worker_statuses() -> list[WorkerStatus]:
    """List the present workers first. One that takes a single run shows only while it has it."""
    running = Run.objects.filter(state=Run.State.RUNNING).prefetch_related("project", "commit")
    held = {run.worker_id: run for run in running.order_by("-pk")}
    shown = Worker.objects.filter(Q(once=False) | Q(pk__in=held)).select_related("testbed")
    newest = shown.order_by("-seen_at")[:MAX_WORKERS_SHOWN]
    jobs = list(open_jobs())
    return [
        WorkerStatus(each, held.get(each.pk), [j for j in jobs if j.dispatcher_id == each.pk])
        for each in sorted(newest, key=lambda each: (not each.is_present, each.name))
    ]


def open_jobs() -> QuerySet[ClusterJob]:
    return ClusterJob.open().select_related("dispatcher").order_by("pk")


def queue() -> QuerySet[Run]:
    """Return the queued runs in the order in which workers claim them."""
    waiting = Run.objects.filter(state=Run.State.QUEUED).order_by("priority", "id")
    return waiting.prefetch_related("project", "commit", "base")


def reasons_for_waiting(runs: Sequence[Run]) -> list[str]:
    present = list(Worker.present())
    busy = set(Run.objects.filter(state=Run.State.RUNNING).values_list("worker", flat=True))
    admission = Admission.now()
    jobs: list[ClusterJob] = []
    if any(worker.cluster for worker in present):
        pausing = ClusterJob.holding().filter(retry_at__gt=timezone.now())
        jobs = [*open_jobs().filter(attempt=None), *pausing.order_by("-retry_at")]
    return [_job_reason(run, jobs) or _reason(run, present, busy, admission) for run in runs]


def _job_reason(run: Run, jobs: list[ClusterJob]) -> str | None:
    for job in jobs:
        if job.retry_at:
            if job.run_id == run.pk or (job.holds == ClusterJob.Hold.SIZE and job.gpus == run.gpus):
                # Later lines quote the job's log, and a run's page may be public.
                outcome = job.outcome.partition("\n")[0]
                return f"It gets its next job at {job.retry_at:%H:%M:%S} UTC. {outcome}"
        elif job.run_id == run.pk or (
            run.launch_key and job.run and job.run.launch_key == run.launch_key
        ):
            if job.state in ("pending", "stuck"):
                return f"{job.title} is pending: {job.detail}"
            return f"{job.title} is starting."
    return None


def _reason(run: Run, present: list[Worker], busy: set[int], admission: Admission) -> str:
    if run.waiting_for and run.not_before and run.is_backing_off:
        return (
            f"It will be tried again at {run.not_before:%H:%M:%S} UTC, after trouble that is no "
            f"fault of its commit: {run.waiting_for.reason.rstrip('.')}."
        )
    if not present and run.project_id not in admission.paused:
        return "No worker is connected."
    workers, why_none = workers_for(run, present, admission)
    if not workers:
        return why_none
    if any(not each.cluster and each.pk not in busy for each in workers):
        return "A worker that fits is free. If this lasts, look in its log."
    for each in workers:
        if each.cluster:
            return f"It waits its turn for a job: the limit of {each.name} is {each.max_jobs}."
    return "Every worker that fits is busy."


@dataclass(frozen=True)
class ProjectUsage:
    """Only runs that have ended count. Days are in UTC, and include today."""

    project: str
    today_gpu_hours: float
    week_gpu_hours: float
    month_gpu_hours: float
    daily_gpu_hours: float | None


def usage_by_project() -> list[ProjectUsage]:
    today = timezone.now().date()
    sums = [
        Sum("gpu_days__gpu_s", filter=Q(gpu_days__day__gt=today - timedelta(days)), default=0)
        for days in (1, 7, 30)
    ]
    budgets = dict(Project.objects.values_list("name", "suite_json__project__daily_gpu_hours"))
    rows = Project.objects.values("name").annotate(day=sums[0], week=sums[1], month=sums[2])
    return [
        ProjectUsage(name, day / 3600, week / 3600, month / 3600, budgets.get(name))
        for name, day, week, month in rows.order_by("name").values_list(
            "name", "day", "week", "month"
        )
    ]
