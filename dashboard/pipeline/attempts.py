"""How an attempt at a run starts and ends."""

from django.conf import settings
from django.db import transaction
from django.db.models import Max

from dashboard.celery import wake_workers
from dashboard.github.checks import report_run
from dashboard.models import Run, Token
from dashboard.pipeline.run_ended import follow_up
from dashboard.scheduling.claims import claim_runs
from dashboard.scheduling.queue import lock_run
from dashboard.scheduling.retries import deserves_retry, retry
from dashboard.scheduling.workloads import failed_if_once_served
from perfci.wire.claims import Claim, Offer
from perfci.wire.results import RunResult


def start_attempt(token: Token, offer: Offer) -> Run | None:
    runs = claim_runs(token, offer)
    for run in runs:
        report_run(run)
    return runs[0] if runs else None


def claim_of(run: Run) -> Claim:
    """Describe the attempt that has just started, with the runs that share its launches."""
    held = Run.objects.filter(worker=run.worker_id, state=Run.State.RUNNING)
    beside = held.exclude(pk=run.pk).order_by("pk") if run.sharers > 1 else ()
    return _claim_of(run).model_copy(update={"beside": tuple(map(_claim_of, beside))})


def _claim_of(run: Run) -> Claim:
    earlier_attempt = None
    if run.attempt > 1 and run.kind != Run.Kind.PROFILE:
        earlier_attempt = run.trials.aggregate(last=Max("attempt"))["last"]
    earlier = run.trials.filter(attempt=earlier_attempt).order_by("pk") if earlier_attempt else []
    return Claim(
        run=run.pk,
        attempt=run.attempt,
        lease_s=settings.LEASE_S,
        plan=run.plan_json,
        earlier_attempt=earlier_attempt,
        earlier_trials=tuple(trial.result for trial in earlier),
    )


@transaction.atomic
def end_attempt(run: Run, attempt: int, result: RunResult) -> None:
    """Store the result. It counts even after its lease, unless the run was claimed again."""
    lock_run(run)
    if attempt != run.attempt or run.state not in Run.UNFINISHED:
        return
    is_held = run.state == Run.State.RUNNING
    if result.state == "cancelled":
        if is_held:
            # The service did not cancel the run, so its worker must be shutting down.
            run.hand_back()
            wake_workers()
    elif result.trouble and deserves_retry(run, result.trouble):
        if is_held:
            retry(run, result.trouble)
            report_run(run)
    else:
        run.finish(failed_if_once_served(run, result))
        follow_up(run)
