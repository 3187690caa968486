"""Scenarios by metrics: how each moved from the first measured commit of a range to the last."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from django.db.models import OuterRef, Subquery

from dashboard.models import Commit, Point, Project, Series
from dashboard.summaries.metrics import scenario_named, scenario_order, shown_metrics, source_of
from dashboard.trends.loading import CommitWindow
from perfci.formats.placing import IMPORTED
from perfci.metrics import METRICS, STEP_INSTRUCTIONS, worse_sign
from perfci.suite.model import Scenario
from perfci.wording.phrases import difference_phrase

# A difference within this many of its standard deviations may well be noise.
_NOISE_SIGMAS = 3

Direction = Literal["worse", "better", "steady"]


@dataclass(frozen=True)
class Move:
    """A change between two figures that were not measured in pairs, so it is no verdict."""

    metric: str
    # The first and the last commit of the range at which this metric was measured.
    first_commit: str
    last_commit: str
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
    # The commits of its first move. Another metric may have been measured at others.
    first_commit: str
    last_commit: str
    moves: list[Move]

    @property
    def is_steady(self) -> bool:
        return all(move.direction == "steady" for move in self.moves)


class _End(NamedTuple):
    sha: str
    value: float


def moves_in(project: Project, window: CommitWindow) -> list[ScenarioMoves]:
    """Return a row for each present or imported scenario with two points in the window."""
    scopes = _series_by_scope(project)
    ends = _ends_of([each for scope in scopes for each in scope], window)
    rows = []
    for scope in scopes:
        one, measured = scope[0], [each for each in scope if each.pk in ends]
        scenario = scenario_named(project, one.scenario)
        shown = shown_metrics(scenario.watch)
        first_figures = {each.metric: ends[each.pk][0].value for each in measured}
        moves = [
            _move(scenario, each, *ends[each.pk], scenario.offset_of(each.metric, first_figures))
            for each in measured
            if each.metric in shown
        ]
        if moves:
            row = ScenarioMoves(
                scenario=one.scenario,
                fingerprint=one.fingerprint,
                testbed=one.testbed.name,
                testbed_id=one.testbed_id,
                simulated=one.simulated,
                first_commit=moves[0].first_commit,
                last_commit=moves[0].last_commit,
                moves=moves,
            )
            rows.append(row)
    return rows


def _series_by_scope(project: Project) -> list[list[Series]]:
    """Return the subject's series that a row needs, the first watched one first."""
    watched = [metric for each in project.suite.scenarios.values() for metric in each.watch]
    current = map(project.fingerprint_of, project.suite.scenarios)
    candidates = project.series.filter(
        role=Series.Role.SUBJECT,
        fingerprint__in={IMPORTED, *current},
        metric__in={*shown_metrics(watched), *shown_metrics(), STEP_INSTRUCTIONS},
    )
    by_scope: defaultdict[tuple[str, str, int], dict[str, Series]] = defaultdict(dict)
    for each in candidates.defer("change_points", "updated_at").prefetch_related("testbed"):
        if source_of(project, each.scenario, each.fingerprint) != "earlier_suite":
            by_scope[each.scenario, each.fingerprint, each.testbed_id][each.metric] = each
    scopes, order = [], scenario_order(project)
    for key in sorted(by_scope, key=lambda key: (order(key[0]), key)):
        # A step's instructions give the counted gap its scale.
        metrics = dict.fromkeys(
            [*shown_metrics(scenario_named(project, key[0]).watch), STEP_INSTRUCTIONS]
        )
        scopes.append([by_scope[key][metric] for metric in metrics if metric in by_scope[key]])
    return [scope for scope in scopes if scope]


def _ends_of(series: Sequence[Series], window: CommitWindow) -> dict[int, tuple[_End, _End]]:
    """Return each series' first and last point in the window, if it has two."""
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
    commits = {pk: (first, last) for pk, first, last in rows if first != last}
    points = Point.objects.filter(
        series__in=commits, commit__in={commit for pair in commits.values() for commit in pair}
    )
    found = {
        (pk, commit): _End(sha, value)
        for pk, commit, sha, value in points.values_list("series", "commit", "commit__sha", "value")
    }
    return {pk: (found[pk, first], found[pk, last]) for pk, (first, last) in commits.items()}


def _move(scenario: Scenario, series: Series, first: _End, last: _End, offset: float) -> Move:
    metric, before, after = series.metric, first.value, last.value
    change_pct = METRICS[metric].change_pct(before, after, offset)
    noise_pct = _NOISE_SIGMAS * math.sqrt(2) * (series.noise_pct or 0)
    least_pct = max(scenario.min_effect_pct_of(metric), noise_pct)
    direction: Direction = "steady"
    if change_pct is None or abs(change_pct) >= least_pct:
        direction = "worse" if worse_sign(metric) * (after - before) > 0 else "better"
    change = difference_phrase(metric, before, after, offset)
    return Move(metric, first.sha, last.sha, before, after, change_pct, change, direction)
