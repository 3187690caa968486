"""Decide which jobs a dispatcher is to submit to its cluster, and which to cancel.

A job is stored before it is submitted, and no run gets a second one while the first is open. So
the limit holds, and nothing is submitted twice, wherever the dispatcher or the service stops.
"""

import logging
import secrets
from collections.abc import Iterator
from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from dashboard.models import Run, Token, Worker
from dashboard.models.fleet import SEEN_PRECISION, ClusterJob
from dashboard.scheduling.claims import claimable, columns_of
from dashboard.scheduling.leases import take_back
from perfci.errors import BadInput
from perfci.wire.dispatch import DispatchOrders, DispatchReport, JobOrder, JobStatus, job_prefix
from perfci.wire.results import whole_rounds

# The pause after a job that achieved nothing. It doubles with each further one.
FIRST_PAUSE = timedelta(minutes=1)
LONGEST_PAUSE = timedelta(hours=1)
# For this long a run's page still names the job or the short-lived worker that carried it out.
JOBS_KEPT_FOR = timedelta(days=30)
# This is small so that the answer comes quickly. The dispatcher asks again at once.
MAX_ORDERS = 20

log = logging.getLogger(__name__)


@transaction.atomic
def orders_for(token: Token, report: DispatchReport) -> DispatchOrders:
    dispatcher = _register(token, report)
    if report.obstacle:
        return DispatchOrders()
    statuses = {status.name: status for status in report.jobs}
    jobs = []
    for job in list(dispatcher.jobs.filter(ended_at=None).select_related("run")):
        status = statuses.get(job.name)
        if status:
            _record_status(job, status)
        if status and status.is_active:
            jobs.append(job)
        else:
            _close(job, dispatcher)
    # Jobs that the service does not know are cancelled too, and count against the limit until then.
    active = {status.name for status in report.jobs if status.is_active}
    room = min(MAX_ORDERS, report.max_jobs - len(active))
    return DispatchOrders(
        cancel=tuple(sorted(active - _still_wanted(jobs, dispatcher))),
        submit=tuple(_new_orders(dispatcher, room)) if room > 0 else (),
    )


def forget_old_jobs() -> None:
    """Delete old jobs and one-run workers, and close the jobs whose dispatcher is gone for good."""
    long_ago = timezone.now() - JOBS_KEPT_FOR
    live_dispatchers = Worker.expected().filter(seen_at__gte=long_ago)
    for job in ClusterJob.open().exclude(dispatcher__in=live_dispatchers):
        if not Run.objects.filter(worker__token=job.token_id, state=Run.State.RUNNING).exists():
            job.end()
    for worker in Worker.objects.filter(once=True, seen_at__lt=long_ago):
        worker.delete()
    for token in Token.objects.filter(cluster_job__ended_at__lt=long_ago, workers=None):
        token.delete()


def _register(token: Token, report: DispatchReport) -> Worker:
    now = timezone.now()
    described = columns_of(report) | {
        "cluster": report.cluster,
        "max_jobs": report.max_jobs,
        "gpus": list(range(report.max_gpus_per_job)),
        # Only a job can tell whether its node has a sandbox. One without takes no untrusted code.
        "sandbox": True,
        "session": report.session,
    }
    dispatcher, _ = Worker.objects.select_for_update(no_key=True).get_or_create(
        token=token, identity=report.identity, defaults=described
    )
    if dispatcher.session != report.session:
        if not report.begins_session:
            raise BadInput(
                f'another dispatcher has taken over as "{report.name}". To run both, give each '
                "a --name of its own."
            )
        dispatcher.jobs.exclude(holds=None).update(retry_at=now)
    changed = {name: to for name, to in described.items() if getattr(dispatcher, name) != to}
    if changed or abs(now - dispatcher.seen_at) > SEEN_PRECISION:
        Worker.objects.filter(pk=dispatcher.pk).update(**changed, seen_at=now)
        dispatcher.refresh_from_db()
    return dispatcher


def _record_status(job: ClusterJob, status: JobStatus) -> None:
    if status.state != "refused" and not job.state:
        refused = ClusterJob.holding().filter(dispatcher=job.dispatcher_id, state="refused")
        refused.filter(gpus=job.gpus).update(holds=None)
    seen = (status.cluster_id or job.cluster_id, status.state, status.detail)
    if seen != (job.cluster_id, job.state, job.detail):
        job.cluster_id, job.state, job.detail = seen
        job.save(update_fields=["cluster_id", "state", "detail"])


def _close(job: ClusterJob, dispatcher: Worker) -> None:
    has_connected = Worker.objects.filter(token=job.token_id).exists()
    if not job.state and not has_connected:
        # Its order was lost, or was never carried out.
        job.token.delete()
        return
    if job.state not in ("ended", "interrupted", "refused"):
        job.state, job.detail = "interrupted", "the cluster no longer lists it."
    take_back(Q(worker__token=job.token_id), costs_a_try=job.state != "interrupted")
    job.end()
    run = Run.objects.filter(cluster_jobs=job).first()
    if run and not (has_connected or job.state == "interrupted"):
        _back_off(job, ClusterJob.Hold.SIZE, Q(gpus=job.gpus), dispatcher)
    elif run and _has_achieved_nothing(job, run, dispatcher):
        _back_off(job, ClusterJob.Hold.RUN, Q(run=run), dispatcher)
    elif run:
        run.cluster_jobs.filter(holds=ClusterJob.Hold.RUN).update(holds=None)


def _has_achieved_nothing(job: ClusterJob, run: Run, dispatcher: Worker) -> bool:
    """Tell whether the job left its run waiting, with no new round and no pause of its own."""
    if not claimable(dispatcher).filter(pk=run.pk).exists():
        return False
    if job.attempt is None:
        return True
    has_met_an_outage = run.not_before is not None and run.not_before > job.ordered_at
    own = run.trials.filter(attempt=job.attempt, measured_in=None)
    return not (has_met_an_outage or whole_rounds([trial.result for trial in own]))


def _back_off(job: ClusterJob, hold: str, alike: Q, dispatcher: Worker) -> None:
    earlier = dispatcher.jobs.filter(alike, holds=hold).count()
    # Any one job may be unlucky, so a run's second job is submitted with no pause.
    doublings = earlier - (hold == ClusterJob.Hold.RUN)
    pause = FIRST_PAUSE * 2 ** min(doublings, 20) if doublings >= 0 else timedelta()
    job.holds, job.retry_at = hold, timezone.now() + min(pause, LONGEST_PAUSE)
    job.save(update_fields=["holds", "retry_at"])
    log.warning("run %s: %s", job.run_id, job.outcome)


def _still_wanted(jobs: list[ClusterJob], dispatcher: Worker) -> set[str]:
    if not jobs:
        return set()
    waiting = claimable(dispatcher).filter(pk__in=[job.run_id for job in jobs if not job.attempt])
    awaited = set(waiting.values_list("pk", flat=True))
    held = Run.objects.filter(state=Run.State.RUNNING, worker__once=True)
    at_work = set(held.values_list("worker__token", flat=True))

    def is_wanted(job: ClusterJob) -> bool:
        if job.attempt is None or job.token_id in at_work:
            return job.token_id in at_work or job.run_id in awaited
        # A job that has uploaded its result is left to end by itself, unless it hangs.
        is_cancelled = job.run is None or job.run.state == Run.State.CANCELLED
        return not is_cancelled and any(each.is_present for each in job.token.workers.all())

    return {job.name for job in jobs if is_wanted(job)}


def _new_orders(dispatcher: Worker, room: int) -> Iterator[JobOrder]:
    others = ClusterJob.open().filter(dispatcher__in=Worker.present()).exclude(run=None)
    holding = ClusterJob.holding().filter(dispatcher=dispatcher)
    paused = holding.filter(retry_at__gt=timezone.now())
    # After a job with some number of GPUs has failed, only one such job is open at a time, until
    # one of them reaches the service.
    failing_sizes = set(holding.filter(holds=ClusterJob.Hold.SIZE).values_list("gpus", flat=True))
    probing = others.filter(dispatcher=dispatcher, gpus__in=failing_sizes)
    unclaimed = others.filter(attempt=None).exclude(run__launch_key=None)
    # A job for any run of a launch claims them all, so they share their pause.
    paused_runs = paused.filter(holds=ClusterJob.Hold.RUN, run__isnull=False)
    waiting = (
        claimable(dispatcher)
        .exclude(pk__in=others.values("run"))
        .exclude(launch_key__in=unclaimed.values("run__launch_key"))
        .exclude(pk__in=paused_runs.values("run"))
        .exclude(launch_key__in=paused_runs.exclude(run__launch_key=None).values("run__launch_key"))
        .exclude(gpus__in=paused.filter(holds=ClusterJob.Hold.SIZE).values("gpus"))
        .exclude(gpus__in=probing.values("gpus"))
    )
    # Each order is stored at once, so the next query leaves out what it covers.
    while room and (run := waiting.only("gpus").first()):
        yield _order(dispatcher, run)
        room -= 1


def _order(dispatcher: Worker, run: Run) -> JobOrder:
    name = f"{job_prefix(dispatcher.identity)}-{run.pk}-{secrets.token_hex(3)}"
    token = Token(name=f"the job {name}", scope=Token.Scope.WORKER, user=dispatcher.token.user)
    secret = token.rotate()
    dispatcher.jobs.create(name=name, token=token, run=run, gpus=run.gpus)
    return JobOrder(name=name, run=run.pk, gpus=run.gpus if dispatcher.gpus else 0, token=secret)
