"""How each project stands: is it healthy, how far behind is it, what is open, what is running."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from django.db.models import Count, OuterRef, Q, QuerySet, Subquery
from django.utils import timezone

from dashboard.models import Alert, Commit, Investigation, Project, Run, Series
from dashboard.summaries.latest import Latest, latest_figures
from dashboard.summaries.metrics import scenario_named, scenario_order, source_of
from dashboard.summaries.problems import UNRESOLVED_FOR, Problem, problems_of
from perfci.formats.placing import IMPORTED
from perfci.suite.model import DEFAULT_WATCH

Health = Literal[
    "regressed", "paused", "failed", "unresolved", "investigating", "unmeasured", "healthy"
]

Row = TypeVar("Row", Alert, Investigation, Run)
Work = TypeVar("Work", Investigation, Run)


@dataclass(frozen=True)
class ProjectStatus:
    project: Project
    # Open and acknowledged, newest first.
    alerts: list[Alert]
    # Open, or lately unresolved.
    investigations: list[Investigation]
    # The newest commit that track runs ended on, and those of them that measured nothing.
    newest: Commit | None
    failures: list[Run]
    running: list[Run]
    queued: int
    # What keeps its commits from being measured or judged, gravest first.
    problems: list[Problem]

    @property
    def health(self) -> Health:
        """What could not be measured, or could not be told, is never healthy."""
        if self.alerts:
            return "regressed"
        if self.project.paused_at:
            return "paused"
        if self.failures or self.problems:
            return "failed"
        if any(each.is_unresolved for each in self.investigations):
            return "unresolved"
        if self.investigations:
            return "investigating"
        return "healthy" if self.newest else "unmeasured"


def project_statuses(projects: Sequence[Project]) -> list[ProjectStatus]:
    active = Alert.objects.filter(state__in=Alert.ACTIVE, project__in=projects).order_by("-id")
    alerts = _by_project(active.defer("finding_json").select_related("bad", "good"))
    since = timezone.now() - UNRESOLVED_FOR
    pending = Investigation.objects.filter(
        Q(state="open") | Q(state="unresolved", closed_at__gte=since), project__in=projects
    )
    investigations = _by_project(light_investigations(pending))
    runs = Run.objects.filter(project__in=projects)
    running = _by_project(runs.filter(state=Run.State.RUNNING).select_related("commit"))
    waiting = runs.filter(state=Run.State.QUEUED).values_list("project").annotate(Count("pk"))
    queued = Counter(dict(waiting))
    ended = _by_project(_newest_track_runs(projects))
    problems = problems_of(projects)
    return [
        ProjectStatus(
            project=project,
            alerts=alerts[project.pk],
            investigations=_in_suite(project, investigations[project.pk]),
            newest=next((run.commit for run in ended[project.pk]), None),
            failures=_never_measured(_in_suite(project, ended[project.pk])),
            running=running[project.pk],
            queued=queued[project.pk],
            problems=problems[project.pk],
        )
        for project in projects
    ]


def light_investigations(rows: QuerySet[Investigation]) -> QuerySet[Investigation]:
    """Newest first, with what a list shows of them."""
    light = rows.defer("question_json", "shas", "findings_json")
    return light.select_related("good", "bad").order_by("-id")


def watched_figures(
    projects: Sequence[Project], *, one_per_launch: bool = False
) -> dict[int, list[Latest]]:
    """Return, by project, the watched metrics of today's scenarios and of imports.

    With `one_per_launch`, the first measured workload of a launch stands for the others.
    """
    by_pk = {project.pk: project for project in projects}
    orders = {project.pk: scenario_order(project) for project in projects}
    watched = {
        metric
        for project in projects
        for each in project.suite.scenarios.values()
        for metric in each.watch
    }
    candidates = Series.objects.filter(project__in=projects, metric__in={*DEFAULT_WATCH, *watched})
    # Rows, not models: with the standard workloads there are thousands, and few are wanted.
    rows = candidates.values_list("pk", "project", "scenario", "fingerprint", "testbed", "metric")
    ranks: dict[int, tuple[object, ...]] = {}
    leaders: dict[tuple[int, str, int], str] = {}
    for pk, project, name, measured, testbed, metric in sorted(
        rows, key=lambda row: orders[row[1]](row[2])
    ):
        scenario = None if measured == IMPORTED else scenario_named(by_pk[project], name)
        watch = scenario.watch if scenario else DEFAULT_WATCH
        launch = (
            (project, scenario.launch, testbed)
            if scenario and scenario.launch and one_per_launch
            else None
        )
        if metric not in watch or (launch and leaders.get(launch, name) != name):
            continue
        if source_of(by_pk[project], name, measured) != "earlier_suite":
            ranks[pk] = (scenario is None, orders[project](name), testbed, watch.index(metric))
            leaders |= {launch: name} if launch else {}
    wanted = Series.objects.filter(pk__in=ranks).defer("change_points", "updated_at")
    series = sorted(wanted, key=lambda each: ranks[each.pk])
    latest = latest_figures(series)
    figures: dict[int, list[Latest]] = {project.pk: [] for project in projects}
    for each in series:
        if each.pk in latest:
            figures[each.project_id].append(latest[each.pk])
    return figures


def _newest_track_runs(projects: Sequence[Project]) -> list[Run]:
    ended = Run.objects.filter(kind=Run.Kind.TRACK).exclude(outcome__in=["", "left-out"])
    newest = (
        Commit.objects.filter(project=OuterRef("pk"), position__isnull=False)
        .alias(run=Subquery(ended.filter(commit=OuterRef("pk")).values("pk")[:1]))
        .filter(run__isnull=False)
        .order_by("-position")
    )
    rows = Project.objects.filter(pk__in=[each.pk for each in projects])
    commits = list(rows.values_list(Subquery(newest.values("pk")[:1]), flat=True))
    runs = ended.filter(commit__in=[each for each in commits if each] or [0]).order_by("id")
    return list(runs.defer("plan_json", "verdict_json").select_related("commit"))


def _in_suite(project: Project, rows: list[Work]) -> list[Work]:
    return [row for row in rows if row.scenario in project.suite_json["scenarios"]]


def _never_measured(runs: list[Run]) -> list[Run]:
    measured = {run.scenario for run in runs if run.outcome != "failed"}
    return list({run.scenario: run for run in runs if run.scenario not in measured}.values())


def _by_project(rows: Iterable[Row]) -> defaultdict[int, list[Row]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row.project_id].append(row)
    return grouped
