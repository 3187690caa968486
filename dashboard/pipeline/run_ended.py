"""The steps that follow the end of a run. Every step can be repeated without harm."""

import logging
from contextlib import suppress
from datetime import timedelta

from django.core.exceptions import ObjectDoesNotExist
from django.db import transaction
from django.db.models import F, Sum

from dashboard.alerts.budgets import suspect_breach
from dashboard.alerts.investigations import advance
from dashboard.alerts.more_rounds import awaits_rounds, queue_rounds_if_in_doubt
from dashboard.alerts.points import correct_points, store_points
from dashboard.alerts.recoveries import suspect_recoveries, suspect_relapse
from dashboard.alerts.scope import Scope
from dashboard.alerts.suspicions import newest_loss, review, suspect_regression
from dashboard.github.checks import profile_regression, report_run
from dashboard.models import (
    AlertEvent,
    Commit,
    GpuDay,
    Investigation,
    Project,
    ReferenceVersion,
    Run,
)
from dashboard.outbox.retries import reason_for
from dashboard.pipeline.alert_news import announce_pending
from dashboard.scheduling.batches import for_each_isolated
from dashboard.scheduling.profiles import found_slower, lacks_profile, queue_profile
from dashboard.scheduling.queue import lock_run
from dashboard.scheduling.workloads import awaits_other_workloads, best_witness, testbed_of_launch

_RUNS_PER_TURN = 1000

log = logging.getLogger(__name__)


def follow_up(run: Run) -> None:
    """Run every step for a run that has ended. The caller holds the project's lock.

    An error in one step undoes that step alone. The run then keeps the reason, and stays marked for
    another try.
    """
    steps = (
        store_points,
        correct_points,
        count_gpu_time,
        _store_engine_version,
        _diagnose_regression,
        report_run,
        _pursue_suspicions,
        _announce_alerts,
    )
    reason = None
    for step in steps:
        try:
            with transaction.atomic():
                step(run)
        except Exception as error:
            if transaction.get_rollback():
                # The whole transaction is lost, so the worker must send its result again.
                raise
            reason = reason or reason_for(error)
            if reason != run.follow_up_error:
                log.exception("run %d: could not be followed up, and will be tried again", run.pk)
    Run.objects.filter(pk=run.pk).update(needs_follow_up=bool(reason), follow_up_error=reason)


def follow_up_leftovers() -> None:
    """Follow up the runs that no worker reported or whose follow-up failed, and mail alerts."""
    marked = Run.objects.filter(needs_follow_up=True).values_list("pk", flat=True)
    untried_first = marked.order_by(F("follow_up_error").asc(nulls_first=True), "id")
    with_news = AlertEvent.objects.exclude(pending_news="").values("alert__project")
    try:
        for_each_isolated(list(untried_first[:_RUNS_PER_TURN]), _follow_up_if_marked)
    finally:
        for_each_isolated(list(Project.objects.filter(pk__in=with_news)), announce_pending)


def _follow_up_if_marked(pk: int) -> None:
    # Its project may have been removed meanwhile.
    with suppress(ObjectDoesNotExist), transaction.atomic():
        run = Run.objects.get(pk=pk)
        lock_run(run)
        if run.needs_follow_up:
            follow_up(run)


def _diagnose_regression(run: Run) -> None:
    """Profile a regression that a pull request's or a person's comparison found."""
    witness = best_witness(run) if run.kind == Run.Kind.COMPARE else None
    if witness is None:
        return
    if run.pull_request is not None:
        profile_regression(witness)
    elif run.trigger == Run.Trigger.MANUAL and lacks_profile(witness) and found_slower(witness):
        queue_profile(witness)


def _pursue_suspicions(run: Run) -> None:
    if investigation := run.investigation:
        advance(investigation)
        if investigation.state != Investigation.State.OPEN:
            # Announcing may accept the new alert, which affects what is suspected next.
            announce_pending(run.project)
            # Other suspicions have waited for this search, and its alert may be fixed already.
            _review_launch(Scope.of_investigation(investigation))
    elif run.kind == Run.Kind.TRACK and run.testbed and (run.launch_key or run.points.exists()):
        scope = Scope.of_run(run, testbed_of_launch(run) or run.testbed)
        if run.points.exists():
            queue_rounds_if_in_doubt(scope, run)
        if not awaits_other_workloads(run):
            _review_launch(scope, arrived=run.commit)
    elif run.trigger == Run.Trigger.MORE_ROUNDS and run.required_testbed:
        # The extra round gave no figures, so the point is judged as it is.
        _review_launch(Scope.of_run(run, run.required_testbed), arrived=run.commit)


def _review_launch(scope: Scope, arrived: Commit | None = None) -> None:
    reviewed = [(each, review(each, arrived)) for each in scope.scopes_of_launch()]
    is_removed = scope.scenario.name not in scope.project.suite.scenarios
    if is_removed or any(awaits_rounds(each) for each, _ in reviewed):
        return
    # The workload that shows the newest slowdown best is searched first, on behalf of all.
    for each, suspicions in sorted(reviewed, key=lambda pair: newest_loss(pair[1]), reverse=True):
        suspect_regression(each, suspicions)
        suspect_relapse(each)
        suspect_breach(each)
        suspect_recoveries(each, suspicions)


def _announce_alerts(run: Run) -> None:
    announce_pending(run.project)


def count_gpu_time(run: Run) -> None:
    """Sum the whole day's GPU time again, so that a repeated call counts nothing twice."""
    if not (run.gpu_s and run.ended_at):
        return
    midnight = run.ended_at.replace(hour=0, minute=0, second=0, microsecond=0)
    that_day = Run.objects.filter(
        project=run.project_id, ended_at__gte=midnight, ended_at__lt=midnight + timedelta(days=1)
    )
    GpuDay.objects.update_or_create(
        project_id=run.project_id,
        day=midnight.date(),
        defaults=that_day.aggregate(gpu_s=Sum("gpu_s")),
    )


def _store_engine_version(run: Run) -> None:
    """Store a tracked commit's vLLM version, from which charts mark upgrades."""
    if run.kind != Run.Kind.TRACK or run.state != Run.State.DONE:
        return
    # Prefer the reference's version: "head-reference" sorts after "head".
    trial = run.trials.filter(attempt=run.attempt).order_by("-arm").first()
    version = trial.result.packages.get("vllm") if trial else None
    if version:
        ReferenceVersion.objects.update_or_create(
            commit_id=run.commit_id, scenario=run.scenario, defaults={"version": version[:100]}
        )
