"""What the end of a run sets in motion."""

import logging

from django.db import transaction

from dashboard.alerts.budgets import suspect_breach
from dashboard.alerts.investigations import advance
from dashboard.alerts.points import store_points
from dashboard.alerts.recoveries import suspect_recoveries
from dashboard.alerts.relapses import suspect_relapse
from dashboard.alerts.scope import Scope
from dashboard.alerts.suspicions import review, suspect_regression
from dashboard.models import Commit, Investigation, Run
from dashboard.scheduling.queue import lock_run

log = logging.getLogger(__name__)


def follow_up(run: Run) -> None:
    """Call it holding the project's lock. A fault here costs no result: the run stays marked."""
    try:
        with transaction.atomic():
            _take_in(run)
            Run.objects.filter(pk=run.pk).update(needs_follow_up=False)
    except Exception:
        if transaction.get_rollback():
            # The database is gone, and with it the result, which must not pass for stored.
            raise
        log.exception("run %d: could not be followed up, and will be tried again", run.pk)


def follow_up_leftovers() -> None:
    """Runs that ended with no word from a worker, and those whose follow-up failed."""
    for run in list(Run.objects.filter(needs_follow_up=True).order_by("id")[:1000]):
        with transaction.atomic():
            lock_run(run)
            if run.needs_follow_up:
                follow_up(run)


def _take_in(run: Run) -> None:
    if investigation := run.investigation:
        advance(investigation)
        if investigation.state != Investigation.State.OPEN:
            # Suspicions wait for the one before them, and a new alert may be fixed already.
            _look_at(Scope.of(run, investigation.testbed, investigation.question.template))
    elif run.kind == Run.Kind.TRACK and run.testbed and store_points(run):
        _look_at(Scope.of(run, run.testbed, run.plan), arrived=run.commit)


def _look_at(scope: Scope, arrived: Commit | None = None) -> None:
    suspicions = review(scope, arrived)
    suspect_regression(scope, suspicions)
    suspect_relapse(scope)
    suspect_breach(scope)
    suspect_recoveries(scope, suspicions)
