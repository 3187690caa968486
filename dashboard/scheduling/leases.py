"""A worker keeps a run for as long as it keeps renewing the lease."""

from datetime import timedelta

from django.conf import settings
from django.db import connection, transaction
from django.db.models import Q
from django.utils import timezone

from dashboard.celery import nudge, wake_workers
from dashboard.models import Run, Token
from dashboard.models.fields import as_json
from dashboard.models.fleet import SEEN_PRECISION
from dashboard.scheduling.batches import for_each_isolated
from dashboard.scheduling.heartbeats import has_been_up_for
from dashboard.scheduling.queue import lock_run
from perfci.wire.results import Progress

# These are raw SQL, since every busy worker renews every few seconds: building them through the
# ORM would take more of the web server's time than all claims together.
_RENEW = """
    UPDATE dashboard_run SET lease_ends_at = %s, progress_json = %s
    WHERE id = %s AND attempt = %s AND state = 'running'
    AND EXISTS (SELECT 1 FROM dashboard_worker w WHERE w.id = worker_id AND w.token_id = %s)
"""
_NOTE_SEEN = """
    UPDATE dashboard_worker SET seen_at = %s
    WHERE id = (SELECT worker_id FROM dashboard_run WHERE id = %s) AND seen_at < %s
"""


def renew_lease(token: Token, run_id: int, attempt: int, progress: Progress | None) -> bool:
    """Extend the lease, or return False unless a worker of this token holds that attempt."""
    now, adapt = timezone.now(), connection.ops.adapt_datetimefield_value
    ends_at = adapt(now + timedelta(seconds=settings.LEASE_S))
    shown = Run._meta.get_field("progress_json").get_db_prep_save(as_json(progress), connection)
    with connection.cursor() as cursor:
        cursor.execute(_RENEW, [ends_at, shown, run_id, attempt, token.pk])
        if is_held := bool(cursor.rowcount):
            cursor.execute(_NOTE_SEEN, [adapt(now), run_id, adapt(now - SEEN_PRECISION)])
    return is_held


@transaction.atomic
def resume_attempt(run: Run, attempt: int) -> bool:
    """Let a worker that lost its connection go on, unless the run was claimed again."""
    lock_run(run)
    return run.attempt == attempt and (run.state == Run.State.RUNNING or run.resume())


def expire_leases() -> None:
    # A worker could not renew while the web server was down, so wait a whole lease after that.
    if has_been_up_for("web", settings.LEASE_S):
        take_back(Q(lease_ends_at__lt=timezone.now()))


def take_back(lost: Q, *, costs_a_try: bool = True) -> None:
    """Queue lost runs again. Pass `costs_a_try=False` if a run cannot have caused the loss."""
    runs = Run.objects.filter(lost, state=Run.State.RUNNING)

    @transaction.atomic
    def queue_again(run: Run) -> None:
        lock_run(run)
        if runs.filter(pk=run.pk).exists():
            if costs_a_try:
                run.lose_lease()
            else:
                run.hand_back()
            wake_workers()
            nudge("follow-up")

    # A run is seldom lost, and exists() is much cheaper than loading rows.
    if runs.exists():
        for_each_isolated(list(runs), queue_again)
