"""Read a trend from the database, in a number of queries that does not grow with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from django.db.models import QuerySet

from dashboard.models import Alert, Commit, Project, ReferenceVersion, Run, Series
from perfci.charts.trend import Line, Mark, Trend
from perfci.metrics import METRICS

# Commit.position is a 32-bit column.
LAST_POSITION = 2**31 - 1


@dataclass(frozen=True)
class Window:
    """Positions on the branch, both included."""

    first: int = 0
    last: int = LAST_POSITION


def load_trend(project: Project, series: Sequence[Series], window: Window) -> Trend:
    """`series` are one metric's on one testbed: its subject and reference, or its overhead."""
    one = series[0]
    scenario = project.suite.scenarios.get(one.scenario)
    is_overhead = one.role == Series.Role.OVERHEAD
    has_budget = is_overhead and scenario and one.metric in scenario.watch
    stepped = commits_in(project, window).filter(
        sha__in=[sha for each in series for sha in each.change_points]
    )
    steps = dict(stepped.values_list("sha", "position"))
    return Trend(
        metric=METRICS[one.metric],
        lines=[_line(project, each, window, steps) for each in series],
        marks=[
            *_alerts(project, one, window),
            *_failures(project, one, window),
            *_upgrades(project, one, window),
        ],
        is_overhead=is_overhead,
        budget_pct=scenario.max_overhead_pct if scenario and has_budget else None,
        simulated=one.simulated,
    )


def commits_in(project: Project, window: Window) -> QuerySet[Commit]:
    return project.commits.filter(position__range=(window.first, window.last))


def label_of(project: Project, series: Series) -> str:
    """The target's name, or the role where the suite no longer says."""
    scenario = project.suite.scenarios.get(series.scenario)
    target = getattr(scenario, series.role, None)
    return f"{target} ({series.role})" if target else series.role


def _line(project: Project, series: Series, window: Window, steps: dict[str, int | None]) -> Line:
    points = series.points.filter(
        commit__project=project, commit__position__range=(window.first, window.last)
    )
    columns = ("commit__position", "value", "low", "high")
    rows = list(points.order_by("commit__position").values_list(*columns))
    found = (steps.get(sha) for sha in series.change_points)
    return Line(
        label=label_of(project, series),
        role=series.role,
        positions=[row[0] or 0 for row in rows],
        values=[row[1] for row in rows],
        steps=sorted(position for position in found if position is not None),
        noise_pct=series.noise_pct,
        spreads={
            at or 0: (low, high)
            for at, _, low, high in rows
            if low is not None and high is not None
        },
    )


def _alerts(project: Project, series: Series, window: Window) -> list[Mark]:
    alerts = project.alerts.filter(
        investigations__scenario=series.scenario,
        investigations__testbed=series.testbed_id,
        bad__position__range=(window.first, window.last),
    ).exclude(state=Alert.State.FALSE_ALARM)
    rows = alerts.values_list("bad__position", "summary").distinct()
    return [Mark("alert", position or 0, summary) for position, summary in rows]


def _failures(project: Project, series: Series, window: Window) -> list[Mark]:
    failed = project.runs.filter(
        state=Run.State.FAILED,
        fingerprint=series.fingerprint,
        testbed=series.testbed_id,
        commit__position__range=(window.first, window.last),
    )
    # Asked for a kind, SQLite would take that index and read every track run.
    rows = failed.values_list("kind", "commit__position", "failure_json__stage")
    return [
        Mark("failed run", position or 0, f"at {stage}")
        for kind, position, stage in rows
        if kind == Run.Kind.TRACK
    ]


def _upgrades(project: Project, series: Series, window: Window) -> list[Mark]:
    # One commit before the window tells whether its first was an upgrade.
    versions = ReferenceVersion.objects.filter(
        commit__project=project,
        scenario=series.scenario,
        commit__position__range=(window.first - 1, window.last),
    )
    rows = versions.order_by("commit__position").values_list("commit__position", "version")
    return [
        Mark("vLLM upgrade", position or 0, f"{before} to {version}")
        for (_, before), (position, version) in pairwise(rows)
        if version != before
    ]
