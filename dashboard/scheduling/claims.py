"""Give an idle worker the best run that fits it."""

from datetime import timedelta
from itertools import combinations

from django.db import transaction
from django.db.models import F, Q, Sum
from django.utils import timezone

from dashboard.celery import wake_workers
from dashboard.models import Priority, Project, Run, Testbed, Token, Worker
from dashboard.models.fleet import SEEN_PRECISION
from dashboard.scheduling.leases import take_back
from perfci.wire.claims import Offer


def claim_run(token: Token, offer: Offer) -> Run | None:
    worker = _register(token, offer)
    # A worker asks only when idle, so it has lost whatever it held.
    take_back(Q(worker=worker), begun=not offer.repeated)
    if worker.drained:
        return None
    waiting = Run.objects.filter(fits(worker), state=Run.State.QUEUED).order_by("priority", "id")
    if worker.gpus and (spent := over_daily_budget()):
        affordable = Q(gpus=0) | Q(priority=Priority.OVERDUE_TIP) | ~Q(project__in=spent)
        waiting = waiting.filter(affordable)
    with transaction.atomic():
        # Skipping spares PostgreSQL a queue of workers behind one row. The update alone decides.
        while run := waiting.select_for_update(skip_locked=True, no_key=True).first():
            if run.claim(worker):
                # One message stands for any number of runs, so each claim passes it on.
                wake_workers()
                return run
    return None


def fits(worker: Worker) -> Q:
    """The runs that this worker has the GPUs, the testbed, the labels and the sandbox for."""
    gpus = Q(gpus__lte=len(worker.gpus)) if worker.gpus else Q(gpus=0) | Q(gpus_optional=True)
    testbed = Q(required_testbed=None) | Q(required_testbed=worker.testbed_id)
    # A worker has few labels, so every set of them can be listed, which any database can match.
    sizes = range(len(worker.labels) + 1)
    labels = Q(
        labels__in=[",".join(some) for n in sizes for some in combinations(worker.labels, n)]
    )
    return gpus & testbed & labels & (Q() if worker.sandbox else Q(trusted=True))


def over_daily_budget() -> list[int]:
    """The projects that have used their `daily_gpu_hours` in the last 24 hours."""
    budgets = Project.objects.values_list("pk", "suite_json__project__daily_gpu_hours")
    return [pk for pk, hours in budgets if hours and _gpu_s_in_a_day(pk) >= hours * 3600]


def _gpu_s_in_a_day(project_id: int) -> float:
    now = timezone.now()
    runs = Run.objects.filter(project=project_id)
    ended = runs.filter(ended_at__gte=now - timedelta(days=1)).aggregate(s=Sum("gpu_s"))["s"]
    running = runs.filter(state=Run.State.RUNNING).select_related("worker")
    return (ended or 0) + sum(run.gpu_s + run.attempt_gpu_s() for run in running)


def _register(token: Token, offer: Offer) -> Worker:
    described: dict[str, object] = {
        "name": offer.name,
        "gpus": list(offer.gpus),
        "sandbox": offer.sandbox,
        "labels": sorted(set(offer.labels)),
        "version": offer.version,
    }
    now = timezone.now()
    known = Worker.objects.filter(token=token, identity=offer.identity)
    # Nearly every offer is the same as the last.
    for worker in known.annotate(hardware=F("testbed__name")):
        is_unchanged = all(getattr(worker, name) == value for name, value in described.items())
        if is_unchanged and worker.hardware == offer.testbed.name:
            if now - worker.seen_at > SEEN_PRECISION:
                Worker.objects.filter(pk=worker.pk).update(seen_at=now)
            return worker
    described |= {"testbed": Testbed.of(offer.testbed), "seen_at": now}
    return token.workers.update_or_create(identity=offer.identity, defaults=described)[0]
