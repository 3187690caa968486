"""Read overheads from history, since a compare run skips a reference that both sides share."""

from django.db.models import OuterRef, Subquery

from dashboard.models import Commit, Point, Run, Series
from perfci.suite.model import Scenario
from perfci.wording.phrases import metric_label, overhead_phrase

# A tracked commit, and its overhead in percent for each watched metric.
_Tracked = tuple[Commit, dict[str, float]]


def tracked_overheads(run: Run) -> list[str]:
    """Describe the overhead at the nearest tracked commits before and after the run's change."""
    scenario = run.plan.scenario
    if not (scenario.reference and run.verdict) or run.verdict.overhead_pct:
        return []
    nearest, sentences = _nearest_tracked(run), []
    for when, (commit, overhead_pct) in nearest.items():
        said = "; ".join(
            f"{metric_label(metric)} {overhead_phrase(metric, pct, scenario.reference)}"
            for metric, pct in overhead_pct.items()
        )
        sentences.append(f"The overhead {when} the change, at {commit.short_sha}: {said}.")
    if _crosses_budget(scenario, nearest):
        sentences.append(f"That takes it over its budget of {scenario.max_overhead_pct:g}%.")
    return sentences


def reports_breach(run: Run) -> bool:
    """Tell whether the report on this compare run says that its change broke the budget."""
    verdict = run.verdict
    if verdict is None or (verdict.overhead_pct and verdict.budget != "breached"):
        return False
    return _crosses_budget(run.plan.scenario, _nearest_tracked(run))


def _crosses_budget(scenario: Scenario, nearest: dict[str, _Tracked]) -> bool:
    most_pct = {when: max(pct.values()) for when, (_, pct) in nearest.items()}
    budget_pct = scenario.max_overhead_pct
    if budget_pct is None or len(most_pct) < 2:
        return False
    return most_pct["before"] <= budget_pct < most_pct["after"]


def _nearest_tracked(run: Run) -> dict[str, _Tracked]:
    watch = run.plan.scenario.watch
    series = Series.beside(run).filter(role=Series.Role.OVERHEAD, metric__in=watch)
    if not (run.base and (metrics := dict(series.values_list("pk", "metric")))):
        return {}
    points = Point.objects.filter(series__in=list(metrics))
    # With a subquery, the database walks along the branch and stops at the first match.
    point = Subquery(points.filter(commit=OuterRef("pk")).values("pk")[:1])
    tracked = run.project.commits.alias(point=point).filter(point__isnull=False)
    nearest = {}
    if (base := run.base.position) is not None:
        nearest["before"] = tracked.filter(position__lte=base).order_by("position").last()
    if (head := run.commit.position) is not None:
        nearest["after"] = tracked.filter(position__gte=head).order_by("position").first()

    def read(commit: Commit) -> _Tracked:
        pct = {metrics[each.series_id]: each.value for each in points.filter(commit=commit)}
        return commit, {metric: pct[metric] for metric in watch if metric in pct}

    return {when: read(commit) for when, commit in nearest.items() if commit}
