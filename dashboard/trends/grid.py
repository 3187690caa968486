"""Scenarios by metrics: how each moved from the first measured commit of a range to the last."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from django.db.models import Subquery

from dashboard.models import Point, Project, Series
from dashboard.summaries.latest import measured_commits
from dashboard.summaries.metrics import scenario_named, scenario_order, shown_metrics, source_of
from dashboard.trends.loading import CommitWindow
from perfci.analysis.history import SeriesHistory, resolution_pct
from perfci.formats.placing import IMPORTED
from perfci.metrics import METRICS, STEP_INSTRUCTIONS, worse_sign
from perfci.wording.phrases import difference_phrase

# The model reads this many commits on each side of a range's ends, so a long range costs no more.
_COMMITS_AROUND_AN_END = 25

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
    # It is "steady" unless the model of the series finds that its level moved this way.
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
    position: int
    value: float


def moves_in(project: Project, window: CommitWindow) -> list[ScenarioMoves]:
    """Return a row for each present or imported scenario with two points in the window."""
    scopes = _series_by_scope(project)
    ends = _ends_of([each for scope in scopes for each in scope], window)
    offsets = {}
    for scope in scopes:
        scenario = scenario_named(project, scope[0].scenario)
        firsts = {each.metric: ends[each.pk][0].value for each in scope if each.pk in ends}
        for each in scope:
            if each.metric in firsts and each.metric in shown_metrics(scenario.watch):
                offsets[each] = scenario.offset_of(each.metric, firsts)
    directions = _directions(project, ends, offsets)
    rows = []
    for scope in scopes:
        one = scope[0]
        moves = [
            _move(each.metric, *ends[each.pk], offsets[each], directions.get(each, "steady"))
            for each in scope
            if each in offsets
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
    measured = measured_commits().filter(position__range=(window.first, window.last)).values("pk")
    rows = Series.objects.filter(pk__in=[each.pk for each in series]).values_list(
        "pk",
        Subquery(measured.order_by("position")[:1]),
        Subquery(measured.order_by("-position")[:1]),
    )
    commits = {pk: (first, last) for pk, first, last in rows if first != last}
    points = Point.objects.filter(
        series__in=commits, commit__in={commit for pair in commits.values() for commit in pair}
    )
    columns = ("series", "commit", "commit__sha", "commit__position", "value")
    found = {
        (pk, commit): _End(sha, position, value)
        for pk, commit, sha, position, value in points.values_list(*columns)
    }
    return {pk: (found[pk, first], found[pk, last]) for pk, (first, last) in commits.items()}


def _directions(
    project: Project, ends: dict[int, tuple[_End, _End]], offsets: dict[Series, float]
) -> dict[Series, Direction]:
    """Return the direction of each series whose model confirms the change between its ends."""
    histories = {}
    for each, offset in offsets.items():
        scenario, metric = scenario_named(project, each.scenario), METRICS[each.metric]
        policy = (scenario.min_effect_pct_of(each.metric), scenario.max_rounds)
        change_pct = metric.change_pct(ends[each.pk][0].value, ends[each.pk][1].value, offset)
        # A change that the testbed cannot resolve is steady, and needs no fit.
        if change_pct is None or abs(change_pct) >= resolution_pct(each.noise_pct or 0, *policy):
            histories[each] = SeriesHistory({}, metric, *policy, offset=offset)
    rounds = _rounds_near(project, {each.pk: ends[each.pk] for each in histories})
    directions: dict[Series, Direction] = {}
    for each, unfitted in histories.items():
        first, last = ends[each.pk]
        change = last.value - first.value
        history = replace(unfitted, rounds=rounds[each.pk])
        if not {first.position, last.position} <= set(history.commits):
            # The model leaves out a value that is too large to compute with.
            continue
        level_change = history.levels[last.position] - history.levels[first.position]
        # Until the model knows the noise, it cannot put a change down to noise.
        if history.known_noise_pct is None or level_change * change > 0:
            directions[each] = "worse" if worse_sign(each.metric) * change > 0 else "better"
    return directions


def _rounds_near(
    project: Project, ends: dict[int, tuple[_End, _End]]
) -> dict[int, dict[int, list[float]]]:
    """Return each series' rounds by position, for the commits around its ends."""
    positions = {
        end.position + step
        for pair in ends.values()
        for end in pair
        for step in range(-_COMMITS_AROUND_AN_END, _COMMITS_AROUND_AN_END + 1)
    }
    commits = project.commits.filter(position__in=positions)
    points = Point.objects.filter(series__in=ends, commit__in=commits).order_by("commit__position")
    found: dict[int, dict[int, list[float]]] = {pk: {} for pk in ends}
    columns = ("series", "commit__position", "rounds", "value")
    for pk, position, rounds, value in points.values_list(*columns):
        found[pk][position] = rounds or [value]
    return found


def _move(metric: str, first: _End, last: _End, offset: float, direction: Direction) -> Move:
    before, after = first.value, last.value
    change_pct = METRICS[metric].change_pct(before, after, offset)
    change = difference_phrase(metric, before, after, offset)
    return Move(metric, first.sha, last.sha, before, after, change_pct, change, direction)
