"""With rounds = "auto" a commit gets one round, and more only where its point is in doubt."""

from dashboard.alerts.scope import Scope
from dashboard.models import Commit, Priority, ReferenceVersion, Run, Series
from dashboard.scheduling.queue import plan_for, queue_run
from perfci.analysis.history import SeriesHistory


def queue_rounds_if_in_doubt(scope: Scope, run: Run) -> None:
    """Queue a round for the point that this track run has made or added to, or for the next."""
    arrived = run.commit.position
    if scope.scenario.rounds != "auto" or not scope.is_current or arrived is None:
        return
    histories = scope.histories(Series.Role.SUBJECT, Series.Role.OVERHEAD).values()
    has_new_engine = _brings_another_engine(scope, run.commit)

    def is_in_doubt(history: SeriesHistory, position: int) -> bool:
        if not history.wants_another_round(position):
            return False
        # With the same engine an overhead mostly repeats the subject's doubts, and adds the
        # reference's noise. It gets a round only where it would otherwise start a search.
        would_be_searched = (each.bad == position for each in history.movements(position))
        return not history.is_overhead or has_new_engine or any(would_be_searched)

    # A commit that arrives late may put the next one in doubt.
    later = [at for each in histories for at in each.commits if at > arrived]
    in_doubt = (
        position
        for position in [arrived, *sorted(later)[:1]]
        if any(is_in_doubt(history, position) for history in histories)
    )
    if (position := next(in_doubt, None)) is None:
        return
    scenario = scope.scenario.model_copy(update={"rounds": 1})
    # The seed carries on the alternation of the arms' order.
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


def _brings_another_engine(scope: Scope, commit: Commit) -> bool:
    versions = ReferenceVersion.objects.filter(
        commit__project=scope.project,
        commit__position__lte=commit.position,
        scenario=scope.scenario.name,
    )
    return len(set(versions.order_by("-commit__position").values_list("version")[:2])) > 1
