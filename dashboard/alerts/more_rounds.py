"""With rounds = "auto" a commit gets one round, and more only where its point is in doubt."""

from dashboard.alerts.scope import Scope
from dashboard.models import Commit, Priority, ReferenceVersion, Run, Series
from dashboard.scheduling.queue import plan_for, queue_run
from perfci.analysis.tracking import extra_rounds
from perfci.metrics import METRICS
from perfci.stats.failed_requests import ERROR_RATE


def queue_rounds_if_in_doubt(scope: Scope, run: Run) -> None:
    """Of the point that this track run has just made or added to."""
    if scope.scenario.rounds != "auto" or not scope.is_current or run.commit.position is None:
        return
    roles = [Series.Role.SUBJECT]
    # Elsewhere the overhead moves only as the subject does, and would double the repeats.
    if scope.scenario.max_overhead_pct is not None or _brings_another_engine(scope, run.commit):
        roles.append(Series.Role.OVERHEAD)
    watched = scope.series.filter(role__in=roles, metric__in=[*scope.scenario.watch, ERROR_RATE])
    wanted = max((_rounds_wanted(scope, series, run.commit) for series in watched), default=0)
    if not wanted:
        return
    scenario = scope.scenario.model_copy(update={"rounds": wanted})
    # The seed carries on the alternation of the arms' order.
    plan = plan_for(
        scope.project, scenario, "track", run.commit.sha, seed=run.plan.seed + run.rounds
    )
    queue_run(
        scope.project,
        plan,
        trigger=Run.Trigger.MORE_ROUNDS,
        # Soon, while the commit's environment is still cached.
        priority=min(run.priority, Priority.INVESTIGATION),
        key=f"more-rounds:{run.pk}",
        testbed=scope.testbed,
    )


def awaits_rounds(scope: Scope) -> bool:
    return scope.project.runs.filter(
        state__in=Run.UNFINISHED,
        trigger=Run.Trigger.MORE_ROUNDS,
        scenario=scope.scenario.name,
        fingerprint=scope.fingerprint,
        required_testbed=scope.testbed,
    ).exists()


def _rounds_wanted(scope: Scope, series: Series, commit: Commit) -> int:
    rows = series.on_branch().values_list("commit", "rounds", "value")
    rounds_by_commit = {pk: rounds or [value] for pk, rounds, value in rows}
    if commit.pk not in rounds_by_commit:
        return 0
    return extra_rounds(
        list(rounds_by_commit.values()),
        list(rounds_by_commit).index(commit.pk),
        METRICS[series.metric],
        scope.scenario.min_effect_pct_of(series.metric),
        is_overhead=series.role == Series.Role.OVERHEAD,
        offset=scope.scenario.offset_of(series.metric),
    )


def _brings_another_engine(scope: Scope, commit: Commit) -> bool:
    versions = ReferenceVersion.objects.filter(
        commit__project=scope.project,
        commit__position__lte=commit.position,
        scenario=scope.scenario.name,
    )
    return len(set(versions.order_by("-commit__position").values_list("version")[:2])) > 1
