"""Each project's health, open alerts and investigations, runs and newest figures."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from django.db.models import Count, OuterRef, Q, Subquery
from django.utils import timezone

from dashboard.models import Alert, Commit, Investigation, Project, Run, Series
from dashboard.models.outbox import Problem
from dashboard.summaries.alerts import light_investigations
from dashboard.summaries.latest import Latest, latest_figures
from dashboard.summaries.metrics import scenario_named, scenario_order
from dashboard.summaries.problems import UNRESOLVED_FOR, problems_of
from perfci.formats.placing import IMPORTED
from perfci.suite.model import DEFAULT_WATCH

Health = Literal[
    "regressed", "paused", "failed", "unresolved", "investigating", "unmeasured", "healthy"
]

Row = TypeVar("Row", Alert, Investigation, Run)
Work = TypeVar("Work", Investigation, Run)
# The ids of a project's series, by scenario, fingerprint and testbed, and then by metric.
_SeriesIds = dict[tuple[str, str, int], dict[str, list[int]]]


@dataclass(frozen=True)
class ProjectStatus:
    project: Project
    # Open and acknowledged, newest first.
    alerts: list[Alert]
    # Open, or lately unresolved.
    investigations: list[Investigation]
    # The newest commit with a finished track run, and its track runs that measured nothing.
    newest: Commit | None
    failures: list[Run]
    # The scenarios for the branch that have no figure yet, as the suite now has them.
    unmeasured: list[str]
    running: list[Run]
    queued: int
    # What keeps its commits from being measured or judged, gravest first.
    problems: list[Problem]

    @property
    def health(self) -> Health:
        """A project with a failed measurement or an unresolved suspicion is never healthy."""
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
        return "healthy" if self.newest and not self.unmeasured else "unmeasured"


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
    unmeasured = _unmeasured_scenarios(projects)
    return [
        ProjectStatus(
            project=project,
            alerts=alerts[project.pk],
            investigations=_in_suite(project, investigations[project.pk]),
            newest=next((run.commit for run in ended[project.pk]), None),
            failures=_never_measured(_in_suite(project, ended[project.pk])),
            unmeasured=unmeasured[project.pk],
            running=running[project.pk],
            queued=queued[project.pk],
            problems=problems[project.pk],
        )
        for project in projects
    ]


def watched_figures(
    projects: Sequence[Project], *, one_per_launch: bool = False
) -> dict[int, list[Latest]]:
    """Return, by project, the watched metrics of today's scenarios and of imports.

    With `one_per_launch`, the first measured workload of a launch represents the others.
    """
    scenarios = [each for project in projects for each in project.suite.scenarios.values()]
    metrics = {*DEFAULT_WATCH, *(metric for each in scenarios for metric in each.watch)}
    # These are not loaded as models: the standard workloads have thousands, and few are wanted.
    rows = Series.objects.filter(project__in=projects, metric__in=metrics).values_list(
        "project", "scenario", "fingerprint", "testbed", "metric", "pk"
    )
    ids: defaultdict[int, _SeriesIds] = defaultdict(dict)
    for project_id, name, fingerprint, testbed, metric, pk in rows:
        by_metric = ids[project_id].setdefault((name, fingerprint, testbed), {})
        by_metric.setdefault(metric, []).append(pk)
    wanted = [pk for each in projects for pk in _watched_ids(each, ids[each.pk], one_per_launch)]
    series = Series.objects.defer("change_points", "updated_at").in_bulk(wanted)
    latest = latest_figures(series.values())
    figures: dict[int, list[Latest]] = {project.pk: [] for project in projects}
    for pk in filter(latest.__contains__, wanted):
        figures[series[pk].project_id].append(latest[pk])
    return figures


def _watched_ids(project: Project, ids: _SeriesIds, one_per_launch: bool) -> Iterator[int]:
    """Yield the ids of the series to show, in order. Imported ones come last."""
    order, launches = scenario_order(project), set()
    for key in sorted(ids, key=lambda key: (key[1] == IMPORTED, order(key[0]), key[2])):
        name, fingerprint, testbed = key
        watch: Sequence[str] = DEFAULT_WATCH
        if fingerprint != IMPORTED:
            scenario = scenario_named(project, name)
            is_current = project.fingerprint_of(name) == fingerprint
            if not is_current or (scenario.launch, testbed) in launches:
                continue
            watch = scenario.watch
            if one_per_launch and scenario.launch:
                launches.add((scenario.launch, testbed))
        yield from (pk for metric in watch for pk in ids[key].get(metric, ()))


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


def _unmeasured_scenarios(projects: Sequence[Project]) -> dict[int, list[str]]:
    series = Series.objects.filter(project__in=projects)
    known = set(series.values_list("project", "scenario", "fingerprint").distinct())
    return {
        project.pk: [
            name
            for name, scenario in project.suite.scenarios.items()
            if {"push", "nightly"} & set(scenario.on)
            and (project.pk, name, project.fingerprint_of(name)) not in known
            and not (scenario.launch and _was_left_out(project, name))
        ]
        for project in projects
    }


def _was_left_out(project: Project, name: str) -> bool:
    """Tell whether the server refused this workload in its latest track run."""
    ended = project.runs.filter(scenario=name, kind=Run.Kind.TRACK).exclude(outcome="")
    return ended.order_by("-id").values_list("outcome", flat=True).first() == "left-out"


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
