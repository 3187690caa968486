"""Give an idle worker the best run that fits it."""

from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from dashboard.celery import wake_workers
from dashboard.models import Run, Testbed, Token, Worker
from dashboard.models.fleet import SEEN_PRECISION
from dashboard.scheduling.admission import Admission
from dashboard.scheduling.fit import fits
from dashboard.scheduling.leases import take_back
from perfci.wire.claims import Offer


def claim_run(token: Token, offer: Offer) -> Run | None:
    worker = _register(token, offer)
    # A worker asks only when idle, so it has lost whatever it held.
    take_back(Q(worker=worker), begun=not offer.repeated)
    is_due = Q(not_before=None) | Q(not_before__lte=timezone.now())
    waiting = Run.objects.filter(fits(worker, Admission.now()), is_due, state=Run.State.QUEUED)
    best_first = waiting.order_by("priority", "id")
    with transaction.atomic():
        # Skipping spares PostgreSQL a queue of workers behind one row. The update alone decides.
        while run := best_first.select_for_update(skip_locked=True, no_key=True).first():
            if run.claim(worker):
                # One message stands for any number of runs, so each claim passes it on.
                wake_workers()
                return run
    return None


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
            if abs(now - worker.seen_at) > SEEN_PRECISION:
                Worker.objects.filter(pk=worker.pk).update(seen_at=now)
            return worker
    cpu_alone = offer.testbed.model_copy(update={"gpu": None, "gpu_driver": None})
    described |= {
        "testbed": Testbed.of(offer.testbed),
        "cpu_testbed": Testbed.of(cpu_alone),
        "seen_at": now,
    }
    return token.workers.update_or_create(identity=offer.identity, defaults=described)[0]
