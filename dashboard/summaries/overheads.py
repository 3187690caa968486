"""A compare run leaves out a reference that both sides share, so history gives the overhead."""

from django.db.models import OuterRef, Subquery

from dashboard.models import Point, Run, Series
from perfci.wording import metric_label, overhead_phrase


def tracked_overheads(run: Run) -> list[str]:
    """A sentence each for the nearest tracked commit up to its base, and from its head on."""
    scenario = run.plan.scenario
    if not (scenario.reference and run.verdict and run.base) or run.verdict.overhead_pct:
        return []
    series = run.project.series.filter(
        scenario=run.scenario,
        fingerprint=run.fingerprint,
        testbed=run.testbed_id,
        role=Series.Role.OVERHEAD,
        metric__in=scenario.watch,
    )
    if not (metrics := dict(series.values_list("pk", "metric"))):
        return []
    points = Point.objects.filter(series__in=list(metrics))
    # As a subquery, it makes any planner walk along the branch and stop at once.
    point = Subquery(points.filter(commit=OuterRef("pk")).values("pk")[:1])
    tracked = run.project.commits.alias(point=point).filter(point__isnull=False)
    nearest = {}
    if (base := run.base.position) is not None:
        nearest["before"] = tracked.filter(position__lte=base).order_by("position").last()
    if (head := run.commit.position) is not None:
        nearest["after"] = tracked.filter(position__gte=head).order_by("position").first()
    sentences = []
    for when, commit in nearest.items():
        if commit:
            pct = {metrics[each.series_id]: each.value for each in points.filter(commit=commit)}
            said = "; ".join(
                f"{metric_label(metric)} {overhead_phrase(metric, pct[metric], scenario.reference)}"
                for metric in scenario.watch
                if metric in pct
            )
            sentences.append(f"The overhead {when} the change, at {commit.short_sha}: {said}.")
    return sentences
