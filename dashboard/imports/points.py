"""Write the results of one scenario on one testbed as points."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from django.utils import timezone

from dashboard.alerts.scope import Ground
from dashboard.imports.merging import Figure, merged
from dashboard.models import Point, Series
from perfci.formats.placing import IMPORTED
from perfci.formats.result import Result
from perfci.metrics import METRICS

# A commit's id and a role.
Slot = tuple[int, str]
Figures = defaultdict[Slot, dict[str, Figure]]

_BATCH = 500


def write_points(
    ground: Ground, results: Sequence[Result], commit_ids: Mapping[str, int], *, replace: bool
) -> Counter[str]:
    """Count the points "added", "changed" and "unchanged". What a worker measured always stands."""
    arriving: defaultdict[Slot, list[Result]] = defaultdict(list)
    for result in results:
        arriving[commit_ids[result.commit], result.role or Series.Role.SUBJECT].append(result)
    commits = {commit for commit, _ in arriving}
    stored, measured = _load(ground, commits)
    wanted: Figures = defaultdict(dict)
    for slot, own in arriving.items():
        wanted[slot] = merged({} if replace else stored[slot], own)
    if ground.fingerprint == IMPORTED:
        for commit in commits:
            wanted[commit, Series.Role.OVERHEAD] |= _overheads(commit, stored, wanted)

    series = {(each.role, each.metric): each for each in ground.series}
    counts, points = Counter[str](), []
    for (commit, role), figures in wanted.items():
        for metric, figure in figures.items():
            before = stored[commit, role].get(metric)
            if figure == before or (commit, role, metric) in measured:
                counts["unchanged"] += 1
                continue
            counts["changed" if before else "added"] += 1
            if (role, metric) not in series:
                series[role, metric] = ground.project.series.create(
                    **ground.columns, role=role, metric=metric, simulated=results[0].simulated
                )
            points.append(_point(series[role, metric], commit, figure))
    Point.objects.bulk_create(
        points,
        batch_size=_BATCH,
        update_conflicts=True,
        unique_fields=["series", "commit"],
        update_fields=["value", "rounds", "low", "high"],
    )
    if points:
        ground.series.update(updated_at=timezone.now())
    return counts


def _load(ground: Ground, commits: set[int]) -> tuple[Figures, set[tuple[int, str, str]]]:
    """What is stored, and which of it a worker measured."""
    points = Point.objects.filter(series__in=ground.series)
    if len(commits) <= _BATCH:
        points = points.filter(commit__in=commits)
    stored: Figures = defaultdict(dict)
    measured = set()
    columns = ("commit", "series__role", "series__metric", "value", "rounds", "run")
    for commit, role, metric, value, rounds, run in points.values_list(*columns):
        stored[commit, role][metric] = Figure(value, rounds)
        if run:
            measured.add((commit, role, metric))
    return stored, measured


def _overheads(commit: int, stored: Figures, wanted: Figures) -> dict[str, Figure]:
    subject, reference = (
        stored[commit, role] | wanted[commit, role]
        for role in (Series.Role.SUBJECT, Series.Role.REFERENCE)
    )
    return {
        name: Figure(overhead_pct, [])
        for name in subject.keys() & reference.keys()
        if (overhead_pct := METRICS[name].worsening_pct(reference[name].value, subject[name].value))
        is not None
    }


def _point(series: Series, commit: int, figure: Figure) -> Point:
    return Point(
        series=series,
        commit_id=commit,
        value=figure.value,
        rounds=figure.rounds,
        low=min(figure.rounds, default=None),
        high=max(figure.rounds, default=None),
    )
