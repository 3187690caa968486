"""Give an idle worker the best run that fits it."""

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from dashboard.celery import wake_workers
from dashboard.models import Run, Testbed, Token, Worker
from dashboard.models.fields import as_json
from dashboard.models.fleet import SEEN_PRECISION, ClusterJob
from dashboard.scheduling.fit import Admission, fits, workers_for
from dashboard.scheduling.leases import take_back
from perfci.wire.claims import Greeting, Offer
from perfci.wire.results import without_gpus

# The most runs that one claim takes, all of which share their launches.
MAX_SHARERS = 64


def claim_runs(token: Token, offer: Offer) -> list[Run]:
    """Return the best run that fits and then those that share its launches, or no run."""
    job = ClusterJob.objects.filter(token=token).first()
    if job:
        labels = job.dispatcher.labels if job.dispatcher else ()
        offer = offer.model_copy(update={"once": True, "labels": labels})
    worker = _register(token, offer)
    # A worker asks only when it is idle, so any run that is still recorded as its own is lost.
    take_back(Q(worker=worker), costs_a_try=not offer.repeated)
    runs = _claim_for_job(job, worker, offer) if job else _claim(worker, claimable(worker))
    if worker.once and not runs and not job and not worker.runs.exists():
        worker.delete()
    return runs


def claimable(worker: Worker) -> QuerySet[Run]:
    """Return the queued runs that the worker may take now, best first."""
    is_due = Q(not_before=None) | Q(not_before__lte=timezone.now())
    waiting = Run.objects.filter(fits(worker, Admission.now()), is_due, state=Run.State.QUEUED)
    return waiting.order_by("priority", "id")


def columns_of(greeting: Greeting) -> dict[str, object]:
    return {
        "name": greeting.name,
        "labels": sorted(set(greeting.labels)),
        "version": greeting.version,
        "obstacle_json": as_json(greeting.obstacle),
    }


@transaction.atomic
def _claim(worker: Worker, waiting: QuerySet[Run], **lead_filter: int) -> list[Run]:
    # On PostgreSQL, skipping locked rows keeps workers from queuing behind one of them. It is only
    # an optimization: the conditional update in Run.claim decides who gets a run.
    unlocked = waiting.select_for_update(skip_locked=True, no_key=True)
    while lead := unlocked.filter(**lead_filter).first():
        alike = unlocked.filter(project=lead.project_id, launch_key=lead.launch_key)
        beside = list(alike.exclude(pk=lead.pk)[: MAX_SHARERS - 1]) if lead.launch_key else []
        if runs := [run for run in (lead, *beside) if run.claim(worker, 1 + len(beside))]:
            # One wake-up message covers any number of runs, so each claim wakes another worker.
            wake_workers()
            return runs
    return []


def _claim_for_job(job: ClusterJob, worker: Worker, offer: Offer) -> list[Run]:
    """A job may claim only the run that it was submitted for, and only once."""
    run, dispatcher = job.run, job.dispatcher
    if run is None or dispatcher is None or dispatcher.token.revoked_at:
        return []
    dispatcher.note_job_testbeds(worker)
    dispatcher.jobs.filter(holds=ClusterJob.Hold.SIZE, gpus=job.gpus).update(holds=None)
    if job.attempt and not (offer.repeated and job.attempt == run.attempt):
        return []
    runs = _claim(worker, claimable(worker), pk=run.pk)
    row = ClusterJob.objects.filter(pk=job.pk)
    if runs:
        row.update(attempt=runs[0].attempt)
    elif why_not := workers_for(run, [worker], Admission.now())[1]:
        row.update(misfit=f"It got {offer.testbed.name}. {why_not}")
    return runs


def _register(token: Token, offer: Offer) -> Worker:
    described = columns_of(offer) | {
        "gpus": list(offer.gpus),
        "sandbox": offer.sandbox,
        "missing_tools": list(offer.missing_tools),
        "once": offer.once,
    }
    now = timezone.now()
    known = Worker.objects.filter(token=token, identity=offer.identity)
    worker = known.annotate(hardware=F("testbed__name")).first()
    # Nearly every offer is the same as the last.
    is_unchanged = worker and all(getattr(worker, name) == to for name, to in described.items())
    if worker and is_unchanged and worker.hardware == offer.testbed.name:
        if abs(now - worker.seen_at) > SEEN_PRECISION:
            known.update(seen_at=now)
        return worker
    testbed, cpu_testbed = (worker.testbed, worker.cpu_testbed) if worker else (None, None)
    described |= {
        "testbed": Testbed.of(offer.testbed, formerly=testbed),
        "cpu_testbed": Testbed.of(without_gpus(offer.testbed), formerly=cpu_testbed),
        "seen_at": now,
    }
    return token.workers.update_or_create(identity=offer.identity, defaults=described)[0]
