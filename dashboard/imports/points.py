"""Imported points are derived: each is what the stored imports say of it, merged in order."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple, TypeVar

from django.db.models import QuerySet
from django.utils import timezone

from dashboard.imports.merging import Figure, merged
from dashboard.models import ImportedResult, Point, Project, Series, Testbed
from perfci.formats.placing import IMPORTED
from perfci.metrics import METRICS

_BATCH = 500

Row = TypeVar("Row", Point, ImportedResult)


class Destination(NamedTuple):
    """The series of one scenario on one testbed, which need not exist yet."""

    scenario: str
    fingerprint: str
    testbed: str

    @property
    def filters(self) -> dict[str, str]:
        return {
            "scenario": self.scenario,
            "fingerprint": self.fingerprint,
            "testbed__name": self.testbed,
        }


class PointKey(NamedTuple):
    commit_id: int
    role: str
    metric: str


class Contribution(NamedTuple):
    """What one import says of a destination."""

    results: Sequence[ImportedResult]
    replaces: bool


@dataclass
class Changes:
    """How the stored points differ from what the imports say."""

    added: dict[PointKey, Figure] = field(default_factory=dict)
    changed: dict[PointKey, Figure] = field(default_factory=dict)
    unchanged: int = 0
    removed_ids: list[int] = field(default_factory=list)
    simulated: str = ""


def changes_in(
    project: Project,
    destination: Destination,
    commit_ids: Collection[int],
    arriving: Contribution | None = None,
) -> Changes:
    """At these commits, or with `arriving` only at its points. What a worker measured stands."""
    contributions = _stored_contributions(project, destination, commit_ids)
    if arriving:
        contributions.append(arriving)
    wanted = _figures_from(contributions, destination)
    stored = _stored_points(project, destination, commit_ids)
    changes = Changes(simulated=contributions[-1].results[0].simulated if contributions else "")
    if arriving:
        given = _figures_from([arriving], destination)
        derived = {key for key in wanted if key.role == Series.Role.OVERHEAD}
        wanted = {key: figure for key, figure in wanted.items() if key in given or key in derived}
    else:
        unsupported = (point for key, point in stored.items() if key not in wanted)
        changes.removed_ids = [point.pk for point in unsupported if not point.is_measured]
    for key, figure in wanted.items():
        if key not in stored:
            changes.added[key] = figure
        elif stored[key].is_measured or stored[key].figure == figure:
            changes.unchanged += 1
        else:
            changes.changed[key] = figure
    return changes


def apply_changes(project: Project, destination: Destination, changes: Changes) -> None:
    """Call it holding the project's lock."""
    all_series = project.series.filter(**destination.filters)
    series = {(each.role, each.metric): each for each in all_series}
    points = []
    for key, figure in (changes.added | changes.changed).items():
        if (key.role, key.metric) not in series:
            series[key.role, key.metric] = project.series.create(
                scenario=destination.scenario,
                fingerprint=destination.fingerprint,
                testbed=Testbed.objects.get(name=destination.testbed),
                role=key.role,
                metric=key.metric,
                simulated=changes.simulated,
            )
        points.append(_point(series[key.role, key.metric], key.commit_id, figure))
    Point.objects.bulk_create(
        points,
        batch_size=_BATCH,
        update_conflicts=True,
        unique_fields=["series", "commit"],
        update_fields=["value", "rounds", "low", "high"],
    )
    Point.objects.filter(pk__in=changes.removed_ids).delete()
    if points or changes.removed_ids:
        all_series.update(updated_at=timezone.now())


class _StoredPoint(NamedTuple):
    pk: int
    figure: Figure
    is_measured: bool


def _stored_points(
    project: Project, destination: Destination, commit_ids: Collection[int]
) -> dict[PointKey, _StoredPoint]:
    points = Point.objects.filter(series__in=project.series.filter(**destination.filters))
    columns = ("commit", "series__role", "series__metric", "pk", "value", "rounds", "run")
    rows = _near(points, commit_ids).values_list(*columns)
    return {
        PointKey(commit, role, metric): _StoredPoint(pk, Figure(value, rounds), run is not None)
        for commit, role, metric, pk, value, rounds, run in rows
        if commit in commit_ids
    }


def _stored_contributions(
    project: Project, destination: Destination, commit_ids: Collection[int]
) -> list[Contribution]:
    rows = ImportedResult.objects.filter(origin__project=project, **destination.filters)
    ordered = _near(rows, commit_ids).select_related("origin").order_by("origin", "pk")
    results = (each for each in ordered if each.commit_id in commit_ids)
    return [
        Contribution(list(own), origin.replaces)
        for origin, own in groupby(results, lambda each: each.origin)
    ]


def _near(rows: QuerySet[Row], commit_ids: Collection[int]) -> QuerySet[Row]:
    """Those at the commits, and maybe more: a query takes only so many parameters."""
    return rows.filter(commit__in=commit_ids) if len(commit_ids) <= _BATCH else rows


def _figures_from(
    contributions: Iterable[Contribution], destination: Destination
) -> dict[PointKey, Figure]:
    figures: defaultdict[tuple[int, str], dict[str, Figure]] = defaultdict(dict)
    for results, replaces in contributions:
        by_commit_and_role = defaultdict(list)
        for result in results:
            by_commit_and_role[result.commit_id, result.role].append(result)
        for place, own in by_commit_and_role.items():
            figures[place] |= merged({} if replaces else figures[place], own)
    # An export of a worker's series brings its own overheads, which pair their rounds.
    if destination.fingerprint == IMPORTED:
        for commit in {commit for commit, _ in figures}:
            figures[commit, Series.Role.OVERHEAD] |= _overheads(
                figures[commit, Series.Role.SUBJECT], figures[commit, Series.Role.REFERENCE]
            )
    return {
        PointKey(commit, role, metric): figure
        for (commit, role), by_metric in figures.items()
        for metric, figure in by_metric.items()
    }


def _overheads(subject: dict[str, Figure], reference: dict[str, Figure]) -> dict[str, Figure]:
    overheads_pct = {
        name: METRICS[name].worsening_pct(reference[name].value, subject[name].value)
        for name in subject.keys() & reference.keys()
    }
    return {name: Figure(pct, []) for name, pct in overheads_pct.items() if pct is not None}


def _point(series: Series, commit: int, figure: Figure) -> Point:
    return Point(
        series=series,
        commit_id=commit,
        value=figure.value,
        rounds=figure.rounds,
        low=min(figure.rounds, default=None),
        high=max(figure.rounds, default=None),
    )
