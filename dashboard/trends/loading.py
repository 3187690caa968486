"""Read a trend from the database, in a number of queries that does not grow with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery

from dashboard.models import Alert, Commit, Point, Project, ReferenceVersion, Run, Series
from perfci.charts.style import OVERLAY_PENS, PENS, Pen
from perfci.charts.trend import ChartMark, Line, Trend
from perfci.metrics import METRICS

# Commit.position is a 32-bit column.
LAST_POSITION = 2**31 - 1


@dataclass(frozen=True)
class CommitWindow:
    """Positions on the branch, both included."""

    first: int = 0
    last: int = LAST_POSITION


@dataclass(frozen=True)
class Chart:
    """What one chart draws: a subject and its reference, an overhead, or an overlay."""

    # The first is the one that was chosen. The marks are its scenario's.
    series: Sequence[Series]
    labels: Sequence[str]
    title: str
    # Its project and scenario, and its testbed, or that there are several.
    scenario: str
    testbed: str
    is_overlay: bool = False
    # Sentences on what an overlay leaves out.
    omissions: Sequence[str] = ()

    @property
    def is_overhead(self) -> bool:
        return self.series[0].role == Series.Role.OVERHEAD


def load_trend(project: Project, chart: Chart, window: CommitWindow) -> Trend:
    one = chart.series[0]
    scenario = project.suite.scenarios.get(one.scenario)
    is_judged = chart.is_overhead and project.fingerprint_of(one.scenario) == one.fingerprint
    has_budget = is_judged and scenario and one.metric in scenario.watch
    stepped = commits_in(project, window).filter(
        sha__in=[sha for each in chart.series for sha in each.change_points]
    )
    steps = dict(stepped.values_list("sha", "position"))
    pens = OVERLAY_PENS if chart.is_overlay else [PENS[each.role] for each in chart.series]
    return Trend(
        metric=METRICS[one.metric],
        lines=[
            _line(series, label, pen, window, steps)
            for series, label, pen in zip(chart.series, chart.labels, pens, strict=False)
        ],
        marks=[
            *_alerts(project, one, window),
            *_failures(project, one, window),
            *_upgrades(project, one, window),
        ],
        is_overhead=chart.is_overhead,
        budget_pct=scenario.max_overhead_pct if scenario and has_budget else None,
        simulated="; ".join(
            dict.fromkeys(each.simulated for each in chart.series if each.simulated)
        ),
    )


def value_before(series: Series, window: CommitWindow) -> float | None:
    """Return the last value before the window, to compare the window's first value with."""
    value = Point.objects.filter(series=series, commit=OuterRef("pk")).values("value")
    earlier = Commit.objects.filter(project=series.project_id, position__lt=window.first)
    measured = earlier.annotate(value=Subquery(value)).filter(value__isnull=False)
    return measured.order_by("-position").values_list("value", flat=True).first()


def commits_in(project: Project, window: CommitWindow) -> QuerySet[Commit]:
    return project.commits.filter(position__range=(window.first, window.last))


def _line(
    series: Series, label: str, pen: Pen, window: CommitWindow, steps: dict[str, int | None]
) -> Line:
    points = series.points.filter(
        commit__project=series.project_id, commit__position__range=(window.first, window.last)
    )
    columns = ("commit__position", "value", "low", "high")
    rows = list(points.order_by("commit__position").values_list(*columns))
    found = (steps.get(sha) for sha in series.change_points)
    return Line(
        label=label,
        pen=pen,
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


def _alerts(project: Project, series: Series, window: CommitWindow) -> list[ChartMark]:
    alerts = project.alerts.filter(
        investigations__scenario=series.scenario,
        investigations__testbed=series.testbed_id,
        bad__position__range=(window.first, window.last),
    ).exclude(state=Alert.State.FALSE_ALARM)
    rows = alerts.values_list("bad__position", "summary").distinct()
    return [ChartMark("alert", position or 0, summary) for position, summary in rows]


def _failures(project: Project, series: Series, window: CommitWindow) -> list[ChartMark]:
    """A commit that a retry has measured has a point, and no mark."""
    measured = Point.objects.filter(
        commit=OuterRef("commit"),
        series__scenario=series.scenario,
        series__fingerprint=series.fingerprint,
    )
    failed = project.runs.filter(
        ~Exists(measured),
        ~Q(outcome="left-out"),
        state=Run.State.FAILED,
        fingerprint=series.fingerprint,
        testbed=series.testbed_id,
        commit__position__range=(window.first, window.last),
    )
    # Asked for a kind, SQLite would take that index and read every track run.
    rows = failed.values_list("kind", "commit__position", "failure_json__stage")
    return [
        ChartMark("failed run", position or 0, f"at {stage}")
        for kind, position, stage in rows
        if kind == Run.Kind.TRACK
    ]


def _upgrades(project: Project, series: Series, window: CommitWindow) -> list[ChartMark]:
    # The commit before the window shows whether the window's first commit was an upgrade.
    versions = ReferenceVersion.objects.filter(
        commit__project=project,
        scenario=series.scenario,
        commit__position__range=(window.first - 1, window.last),
    )
    rows = versions.order_by("commit__position").values_list("commit__position", "version")
    return [
        ChartMark("vLLM upgrade", position or 0, f"{before} to {version}")
        for (_, before), (position, version) in pairwise(rows)
        if version != before
    ]
