"""Derive imported points by merging the stored imports in order."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from statistics import median
from typing import NamedTuple

from django.db.models import Exists, OuterRef
from django.utils import timezone

from dashboard.models import Import, ImportedResult, Point, Project, Series, Testbed
from dashboard.scheduling.batches import in_batches, yielding_to_writers
from perfci.formats import export
from perfci.formats.placing import IMPORTED
from perfci.metrics import METRICS

# This bounds memory.
COMMITS_PER_STEP = 500
# This keeps a transaction to about a tenth of a second.
ROWS_PER_WRITE = 500
# With `replace`, a table replaces only its own columns, but a tool's file replaces every metric
# that the same tool gave before.
_TABLES = ("", "csv", export.FORMAT)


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


class PointValue(NamedTuple):
    value: float
    # Empty where the value was measured once.
    rounds: list[float]


class ImportedColumns(NamedTuple):
    """The columns of an ImportedResult that its points are made from."""

    commit_id: int
    role: str
    format: str
    metrics: Mapping[str, float]
    rounds: Mapping[str, list[float]]
    blank: Sequence[str]


class Contribution(NamedTuple):
    """The results that one import has for a destination."""

    results: Sequence[ImportedColumns]
    replaces: bool


@dataclass
class Changes:
    """How the stored points differ from those that the imports give."""

    added: dict[PointKey, PointValue] = field(default_factory=dict)
    changed: dict[PointKey, PointValue] = field(default_factory=dict)
    unchanged: set[PointKey] = field(default_factory=set)
    removed_ids: list[int] = field(default_factory=list)


def changes_in(
    project: Project,
    destination: Destination,
    commit_ids: Collection[int],
    arriving: Contribution | None = None,
) -> Changes:
    """Compare the points at a few commits with the stored imports, and with `arriving` last.

    A point that a worker measured never changes.
    """
    contributions = _stored_contributions(project, destination, commit_ids)
    wanted = _figures_from([*contributions, *filter(None, [arriving])], destination)
    points = Point.objects.filter(
        series__in=project.series.filter(**destination.filters), commit__in=commit_ids
    )
    columns = ("commit", "series__role", "series__metric", "pk", "value", "rounds", "run")
    changes = Changes()
    for commit, role, metric, pk, value, rounds, run in points.values_list(*columns):
        key = PointKey(commit, role, metric)
        figure = wanted.pop(key, None)
        if run is not None or figure == (value, rounds):
            changes.unchanged.add(key)
        elif figure is None:
            changes.removed_ids.append(pk)
        else:
            changes.changed[key] = figure
    changes.added = wanted
    return changes


def rebuild_points(project: Project, commits: Mapping[Destination, Collection[int]]) -> None:
    """Rebuild these commits' points from the stored imports, while holding `imports_locked`."""
    for destination, changes in yielding_to_writers(_small_changes(project, commits)):
        with project.locked():
            series = project.series.filter(**destination.filters)
            _save_points(project, destination, changes.changed)
            if Point.objects.filter(pk__in=changes.removed_ids).delete()[0]:
                series.filter(~Exists(Point.objects.filter(series=OuterRef("pk")))).delete()
            series.update(updated_at=timezone.now())


def _small_changes(
    project: Project, commits: Mapping[Destination, Collection[int]]
) -> Iterator[tuple[Destination, Changes]]:
    """Work the changes out while no lock is held, and cut them to the size of a transaction."""
    for destination, commit_ids in commits.items():
        for some in in_batches(sorted(commit_ids), COMMITS_PER_STEP):
            changes = changes_in(project, destination, some)
            for figures in in_batches((changes.added | changes.changed).items(), ROWS_PER_WRITE):
                yield destination, Changes(changed=dict(figures))
            for ids in in_batches(changes.removed_ids, ROWS_PER_WRITE):
                yield destination, Changes(removed_ids=ids)


def _stored_contributions(
    project: Project, destination: Destination, commit_ids: Collection[int]
) -> list[Contribution]:
    rows = ImportedResult.objects.filter(
        origin__project=project, commit__in=commit_ids, **destination.filters
    ).exclude(origin__state=Import.State.WITHDRAWING)
    ordered = rows.order_by("origin", "pk").values_list(
        "origin", "origin__replaces", *ImportedColumns._fields
    )
    return [
        Contribution([ImportedColumns(*row[2:]) for row in own], replaces)
        for (_, replaces), own in groupby(ordered, itemgetter(0, 1))
    ]


class _Rounds:
    """The values that imports have given each metric, for one role at one commit."""

    def __init__(self) -> None:
        self._values: dict[str, list[float]] = {}
        # A result's own value is used, not its rounds' median, until another result joins it.
        self._sole: dict[str, PointValue] = {}
        self._given_by: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, results: Sequence[ImportedColumns], *, replaces: bool) -> None:
        """A result that was not seen before is a new round, so a repeated import adds nothing."""
        for result in results if replaces else ():
            by_same_tool = () if result.format in _TABLES else self._given_by[result.format]
            for name in (*result.metrics, *result.blank, *by_same_tool):
                self._values.pop(name, None)
        unmatched = {name: Counter(values) for name, values in self._values.items()}
        for result in results:
            self._given_by[result.format].update(result.metrics)
            given = {name: result.rounds.get(name) or [v] for name, v in result.metrics.items()}
            counts = {name: Counter(given[name]) for name in given.keys() & unmatched.keys()}
            # All its metrics are matched at once: two runs may agree on one, such as 0% failed.
            is_known = all(unmatched[n][v] >= k for n in counts for v, k in counts[n].items())
            for name, values in given.items():
                if is_known and name in counts:
                    unmatched[name].subtract(counts[name])
                elif name in self._values:
                    self._values[name] += values
                    self._sole.pop(name, None)
                else:
                    self._values[name] = list(values)
                    self._sole[name] = PointValue(result.metrics[name], result.rounds.get(name, []))

    def figures(self) -> dict[str, PointValue]:
        return {
            name: self._sole.get(name) or PointValue(median(values), values)
            for name, values in sorted(self._values.items())
        }


def _figures_from(
    contributions: Iterable[Contribution], destination: Destination
) -> dict[PointKey, PointValue]:
    rounds: defaultdict[tuple[int, str], _Rounds] = defaultdict(_Rounds)
    for results, replaces in contributions:
        by_commit_and_role = defaultdict(list)
        for result in results:
            by_commit_and_role[result.commit_id, result.role].append(result)
        for place, own in by_commit_and_role.items():
            rounds[place].add(own, replaces=replaces)
    figures = defaultdict(dict, {place: each.figures() for place, each in rounds.items()})
    # An export of a worker's series brings its own overheads, which pair their rounds.
    if destination.fingerprint == IMPORTED:
        for commit in {commit for commit, role in rounds if role == Series.Role.REFERENCE}:
            figures[commit, Series.Role.OVERHEAD] |= _overheads(
                figures[commit, Series.Role.SUBJECT], figures[commit, Series.Role.REFERENCE]
            )
    return {
        PointKey(commit, role, metric): figure
        for (commit, role), by_metric in figures.items()
        for metric, figure in by_metric.items()
    }


def _overheads(
    subject: dict[str, PointValue], reference: dict[str, PointValue]
) -> dict[str, PointValue]:
    overheads_pct = {
        name: METRICS[name].worsening_pct(reference[name].value, subject[name].value)
        for name in subject.keys() & reference.keys()
    }
    return {name: PointValue(pct, []) for name, pct in overheads_pct.items() if pct is not None}


def _save_points(
    project: Project, destination: Destination, figures: dict[PointKey, PointValue]
) -> None:
    series = {(it.role, it.metric): it for it in project.series.filter(**destination.filters)}
    for commit, role, metric in figures:
        if (role, metric) not in series:
            results = ImportedResult.objects.filter(
                origin__project=project, commit=commit, **destination.filters
            )
            series[role, metric] = project.series.create(
                scenario=destination.scenario,
                fingerprint=destination.fingerprint,
                testbed=Testbed.objects.get(name=destination.testbed),
                role=role,
                metric=metric,
                simulated=results.latest("pk").simulated,
            )
    Point.objects.bulk_create(
        [
            _point(series[key.role, key.metric], key.commit_id, figure)
            for key, figure in figures.items()
        ],
        update_conflicts=True,
        unique_fields=["series", "commit"],
        update_fields=["value", "rounds", "low", "high"],
    )


def _point(series: Series, commit: int, figure: PointValue) -> Point:
    return Point(
        series_id=series.pk,
        commit_id=commit,
        value=figure.value,
        rounds=figure.rounds,
        low=min(figure.rounds, default=None),
        high=max(figure.rounds, default=None),
    )
