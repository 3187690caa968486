"""Scenarios by metrics: how each moved from the first measured commit of a range to the last."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from django.db.models import OuterRef, Subquery

from dashboard.models import Commit, Point, Project, Series
from dashboard.summaries.metrics import scenario_named, shown_metrics
from dashboard.summaries.names import natural_key
from dashboard.trends.charts import current_fingerprints
from dashboard.trends.loading import Window
from perfci.formats.placing import IMPORTED
from perfci.metrics import worse_sign
from perfci.suite.model import Scenario
from perfci.wording.phrases import change_pct_between, difference_phrase

# A difference within this many of its standard deviations may well be noise.
_NOISE_SIGMAS = 3

Direction = Literal["worse", "better", "steady"]


@dataclass(frozen=True)
class Move:
    """Between two track runs, which were not paired, so it is no verdict."""

    metric: str
    before: float
    after: float
    change_pct: float | None
    # Such as "6.7% slower".
    change: str
    # "steady" within the scenario's min_effect_pct, or within the series' noise.
    direction: Direction


@dataclass(frozen=True)
class ScenarioMoves:
    scenario: str
    fingerprint: str
    testbed: str
    testbed_id: int
    simulated: str
    first_commit: str
    last_commit: str
    moves: list[Move]


def moves_in(project: Project, window: Window) -> list[ScenarioMoves]:
    """Of each present or imported scenario and testbed that has two points in the window."""
    scopes = _series_by_scope(project)
    ends = _ends_of([scope[0] for scope in scopes], window)
    points = Point.objects.filter(
        series__in=[each for scope in scopes for each in scope],
        commit__in={commit for pair in ends.values() for commit in pair},
    )
    values, shas = {}, {}
    for pk, commit, sha, value in points.values_list("series", "commit", "commit__sha", "value"):
        values[pk, commit], shas[commit] = value, sha
    rows = []
    for scope in scopes:
        one = scope[0]
        if one.pk not in ends:
            continue
        (first, last), scenario = ends[one.pk], scenario_named(project, one.scenario)
        row = ScenarioMoves(
            scenario=one.scenario,
            fingerprint=one.fingerprint,
            testbed=one.testbed.name,
            testbed_id=one.testbed_id,
            simulated=one.simulated,
            first_commit=shas[first],
            last_commit=shas[last],
            moves=[
                _move(scenario, each, values[each.pk, first], values[each.pk, last])
                for each in scope
                if (each.pk, first) in values and (each.pk, last) in values
            ],
        )
        rows.append(row)
    return rows


def _series_by_scope(project: Project) -> list[list[Series]]:
    """The subject's series of the metrics that are shown, the first watched one first."""
    current = current_fingerprints(project)
    watched = [metric for each in project.suite.scenarios.values() for metric in each.watch]
    candidates = project.series.filter(
        role=Series.Role.SUBJECT,
        fingerprint__in={IMPORTED, *current.values()},
        metric__in={*watched, *shown_metrics()},
    )
    by_scope: defaultdict[tuple[str, str, int], dict[str, Series]] = defaultdict(dict)
    for each in candidates.defer("change_points", "updated_at").prefetch_related("testbed"):
        if each.fingerprint in (IMPORTED, current.get(each.scenario)):
            by_scope[each.scenario, each.fingerprint, each.testbed_id][each.metric] = each
    scopes = []
    for key in sorted(by_scope, key=lambda key: (natural_key(key[0]), key)):
        metrics = shown_metrics(scenario_named(project, key[0]).watch)
        scopes.append([by_scope[key][metric] for metric in metrics if metric in by_scope[key]])
    return [scope for scope in scopes if scope]


def _ends_of(series: Sequence[Series], window: Window) -> dict[int, tuple[int, int]]:
    """By series: the ids of its first and its last measured commit, if they differ."""
    # As a subquery, not a join, it makes any planner walk in from each end and stop at once.
    point = Point.objects.filter(series=OuterRef(OuterRef("pk")), commit=OuterRef("pk"))
    measured = (
        Commit.objects.filter(
            project=OuterRef("project"), position__range=(window.first, window.last)
        )
        .alias(point=Subquery(point.values("pk")[:1]))
        .filter(point__isnull=False)
        .values("pk")
    )
    rows = Series.objects.filter(pk__in=[each.pk for each in series]).values_list(
        "pk",
        Subquery(measured.order_by("position")[:1]),
        Subquery(measured.order_by("-position")[:1]),
    )
    return {pk: (first, last) for pk, first, last in rows if first != last}


def _move(scenario: Scenario, series: Series, before: float, after: float) -> Move:
    metric = series.metric
    offset = scenario.offset_of(metric)
    change_pct = change_pct_between(metric, before, after, offset)
    noise_pct = _NOISE_SIGMAS * math.sqrt(2) * (series.noise_pct or 0)
    least_pct = max(scenario.min_effect_pct_of(metric), noise_pct)
    direction: Direction = "steady"
    if change_pct is None or abs(change_pct) >= least_pct:
        direction = "worse" if worse_sign(metric) * (after - before) > 0 else "better"
    change = difference_phrase(metric, before, after, offset)
    return Move(metric, before, after, change_pct, change, direction)
