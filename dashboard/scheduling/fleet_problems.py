"""What is wrong with the workers and clusters just now."""

from collections.abc import Iterator
from copy import copy
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from dashboard.models import ClusterJob, Run, Worker
from dashboard.models.outbox import Problem
from dashboard.scheduling.fit import Admission, fits

# A restart, or another user's short job, is over within this time and needs no notice.
PATIENCE = timedelta(minutes=5)
# On a shared cluster it is ordinary for jobs to wait for hours.
LONGEST_PENDING = timedelta(hours=12)
FRUITLESS_JOBS_IN_A_ROW = 3


def fleet_problems() -> list[Problem]:
    return [*_workers_gone(), *_obstacles(), *_failing_jobs(), *_stuck_jobs()]


def unserved(queued: QuerySet[Run]) -> QuerySet[Run]:
    """Leave out the runs that wait their turn, and those that a fleet problem accounts for."""
    busy = Worker.objects.filter(runs__state=Run.State.RUNNING, token__cluster_job=None)
    others = [each for each in Worker.present() if each.cluster or each.obstacle]
    return _not_fitting(queued, [_without_obstacle(w) for w in {*busy, *others} if w.is_present])


def _fleet_problem(
    key: str, headline: str, detail: str, cleared: str, notice_after: timedelta = timedelta()
) -> Problem:
    return Problem(key, None, headline, detail, "/fleet/", cleared, notice_after)


def _not_fitting(runs: QuerySet[Run], workers: list[Worker]) -> QuerySet[Run]:
    admission = Admission.now()
    for worker in workers:
        taken = Run.objects.filter(fits(worker, admission), state=Run.State.QUEUED)
        runs = runs.exclude(pk__in=taken)
    return runs


def _without_obstacle(worker: Worker) -> Worker:
    worker = copy(worker)
    worker.obstacle_json = None
    return worker


def _workers_gone() -> Iterator[Problem]:
    # One host may have come back under a new token.
    for identity, worker in {w.identity: w for w in Worker.expected().order_by("seen_at")}.items():
        if not worker.is_present:
            command = f"dispatch {worker.cluster.lower()}" if worker.cluster else "worker"
            yield _fleet_problem(
                f"worker/{identity}",
                f"the {worker.role} {worker.name} is gone",
                f"It was last heard at {worker.seen_at:%Y-%m-%d %H:%M} UTC. Start `perfci "
                f"{command}` on its host again, or revoke its token if it is retired.",
                f"The {worker.role} {worker.name} is back, or has been retired.",
                PATIENCE,
            )


def _obstacles() -> Iterator[Problem]:
    """GPUs that others use are a problem only while they keep a run from every worker."""
    present = list(Worker.present())
    for worker in present:
        obstacle = worker.obstacle
        if not obstacle or worker.drained:
            continue
        if obstacle.free_gpus is None or _holds_up_a_run(worker, present):
            yield _fleet_problem(
                f"obstacle/{worker.identity}",
                f"the {worker.role} {worker.name} cannot start runs",
                f"{obstacle.reason} Runs wait meanwhile, and no commit is blamed.",
                f"The {worker.role} {worker.name} no longer holds runs up.",
                timedelta() if obstacle.needs_a_person else PATIENCE,
            )


def _holds_up_a_run(worker: Worker, present: list[Worker]) -> bool:
    wanting = Run.objects.filter(
        fits(_without_obstacle(worker), Admission.now()), state=Run.State.QUEUED
    )
    return _not_fitting(wanting, present).exists()


def _failing_jobs() -> Iterator[Problem]:
    queued = Run.objects.filter(state=Run.State.QUEUED)
    holding = ClusterJob.holding().filter(dispatcher__in=Worker.expected())
    of_a_size = holding.filter(holds=ClusterJob.Hold.SIZE, gpus__in=queued.values("gpus"))
    of_a_run = list(holding.filter(holds=ClusterJob.Hold.RUN, run__state__in=Run.UNFINISHED))
    run_ids = [job.run_id for job in of_a_run]
    repeated = [j for j in of_a_run if run_ids.count(j.run_id) >= FRUITLESS_JOBS_IN_A_ROW]
    for dispatcher, job in {j.dispatcher: j for j in (*repeated, *of_a_size)}.items():
        assert dispatcher
        yield _fleet_problem(
            f"jobs/{dispatcher.identity}",
            f"jobs of the dispatcher {dispatcher.name} are failing",
            f"Run {job.run_id}: {job.outcome}\nRuns wait, and no commit is blamed. One job is "
            "tried after each pause, and at once when the template is edited or the dispatcher "
            "restarts.",
            f"Jobs of the dispatcher {dispatcher.name} no longer fail.",
        )


def _stuck_jobs() -> Iterator[Problem]:
    jobs = ClusterJob.open().filter(dispatcher__in=Worker.present())
    overdue = jobs.filter(state="pending", ordered_at__lt=timezone.now() - LONGEST_PENDING)
    stuck = (overdue | jobs.filter(state="stuck")).order_by("-pk")
    for dispatcher, job in {job.dispatcher: job for job in stuck}.items():
        assert dispatcher
        yield _fleet_problem(
            f"stuck-jobs/{dispatcher.identity}",
            f"jobs of the dispatcher {dispatcher.name} do not start",
            f"{job.title} has waited since {job.ordered_at:%Y-%m-%d %H:%M} UTC: {job.detail}",
            f"Jobs of the dispatcher {dispatcher.name} are no longer stuck.",
            timedelta(minutes=1),
        )
