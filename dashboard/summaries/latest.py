"""The newest figures on the branch."""

from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import OuterRef, QuerySet, Subquery

from dashboard.models import Commit, Point, Series


@dataclass(frozen=True)
class Latest:
    scenario: str
    fingerprint: str
    testbed: str
    testbed_id: int
    metric: str
    commit: str
    subject: float
    reference: float | None
    overhead_pct: float | None
    simulated: str


def measured_commits() -> QuerySet[Commit]:
    """Return, as a subquery of a query on series, the commits at which a series has a point."""
    # Unlike a join, a subquery makes the planner walk the commits in order and stop at the first.
    point = Point.objects.filter(series=OuterRef(OuterRef("pk")), commit=OuterRef("pk"))
    commits = Commit.objects.filter(project=OuterRef("project"))
    return commits.alias(point=Subquery(point.values("pk")[:1])).filter(point__isnull=False)


def latest_figures(series: Collection[Series]) -> dict[int, Latest]:
    """Return each subject series' newest figure, with the reference's at the same commit."""
    subjects = [each for each in series if each.role == Series.Role.SUBJECT]
    newest = measured_commits().filter(position__isnull=False).order_by("-position")
    rows = Series.objects.filter(pk__in=[each.pk for each in subjects]).annotate(
        newest=Subquery(newest.values("pk")[:1])
    )
    ends = {row[0]: row[1:] for row in rows.values_list("pk", "newest", "testbed__name")}
    points = Point.objects.filter(
        series__in=series, commit__in={commit for commit, _ in ends.values() if commit}
    )
    by_pk = {each.pk: each for each in series}
    values, shas = {}, {}
    for pk, commit, sha, value in points.values_list("series", "commit", "commit__sha", "value"):
        values[_key_of(by_pk[pk]), by_pk[pk].role, commit] = value
        shas[commit] = sha
    latest = {}
    for each in subjects:
        commit, testbed = ends[each.pk]
        subject, reference, overhead_pct = (
            values.get((_key_of(each), role, commit)) for role in Series.Role.values
        )
        if subject is not None:
            latest[each.pk] = Latest(
                scenario=each.scenario,
                fingerprint=each.fingerprint,
                testbed=testbed,
                testbed_id=each.testbed_id,
                metric=each.metric,
                commit=shas[commit],
                subject=subject,
                reference=reference,
                overhead_pct=overhead_pct,
                simulated=each.simulated,
            )
    return latest


def _key_of(series: Series) -> tuple[int, str, str, int, str]:
    return series.project_id, series.scenario, series.fingerprint, series.testbed_id, series.metric
