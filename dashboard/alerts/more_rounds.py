"""With rounds = "auto" a commit gets one round, and more only where its point is in doubt."""

from dashboard.alerts.scope import Scope
from dashboard.models import Commit, Priority, ReferenceVersion, Run, Series
from dashboard.scheduling.queue import plan_for, queue_run
from perfci.analysis.history import SeriesHistory
from perfci.metrics import is_counted


def queue_rounds_if_in_doubt(scope: Scope, run: Run) -> None:
    """Queue another round if this track run's point, or the next commit's, is in doubt."""
    arrived = run.commit.position
    if scope.scenario.rounds != "auto" or not scope.is_current or arrived is None:
        return
    if scope.scenario.launch and is_counted(scope.scenario.watch):
        # A count depends on the workloads served before it, so one made alone would not match.
        return
    histories = scope.histories(Series.Role.SUBJECT, Series.Role.OVERHEAD).values()
    has_new_engine = _brings_another_engine(scope, run.commit)

    def is_in_doubt(position: int) -> bool:
        doubting = [each for each in histories if each.wants_another_round(position)]
        stepped = [each for each in histories if doubting and _steps_up_at(each, position)]
        if any(each not in doubting for each in stepped):
            # One metric already shows a clear step, and its search will judge every metric.
            return False
        # Unless the engine changed, a doubtful overhead mostly reflects the subject's own change
        # or the reference's noise. It gets a round only where it would otherwise start a search.
        return any(not each.is_overhead or has_new_engine or each in stepped for each in doubting)

    # A commit that arrives late may put the next one in doubt.
    later = [at for each in histories for at in each.commits if at > arrived]
    in_doubt = filter(is_in_doubt, [arrived, *sorted(later)[:1]])
    if (position := next(in_doubt, None)) is None:
        return
    scenario = scope.scenario.model_copy(update={"rounds": 1})
    # This seed continues the alternating order of the arms.
    plan = plan_for(
        scope.project,
        scenario,
        "track",
        scope.commit_at(position).sha,
        seed=run.plan.seed + run.rounds,
    )
    queue_run(
        scope.project,
        plan,
        trigger=Run.Trigger.MORE_ROUNDS,
        # It should run soon, while the commit's environment is still cached.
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


def _steps_up_at(history: SeriesHistory, position: int) -> bool:
    return any(it.bad == position and it.worsening_pct > 0 for it in history.movements(position))


def _brings_another_engine(scope: Scope, commit: Commit) -> bool:
    versions = ReferenceVersion.objects.filter(
        commit__project=scope.project,
        commit__position__lte=commit.position,
        scenario=scope.scenario.name,
    )
    return len(set(versions.order_by("-commit__position").values_list("version")[:2])) > 1
