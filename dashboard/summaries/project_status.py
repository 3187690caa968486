"""How each project stands: is it healthy, how far behind is it, what is open, what is running."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypeVar

from django.db.models import Count, OuterRef, Q, QuerySet, Subquery
from django.utils import timezone

from dashboard.models import Alert, Commit, Investigation, Project, Run, Series
from dashboard.summaries.latest import Latest, latest_figures
from dashboard.summaries.names import natural_key
from dashboard.summaries.stalls import stalls_of
from perfci.formats.placing import IMPORTED
from perfci.suite.fingerprint import fingerprint
from perfci.suite.model import DEFAULT_WATCH

Health = Literal[
    "regressed", "paused", "failed", "unresolved", "investigating", "unmeasured", "healthy"
]
# An investigation may stay unresolved through all its tries, so it stops counting by age.
UNRESOLVED_FOR = timedelta(days=14)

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
    # A sentence on what keeps its commits from being measured or judged; empty if nothing does.
    stuck: str

    @property
    def health(self) -> Health:
        """What could not be measured, or could not be told, is never healthy."""
        if self.alerts:
            return "regressed"
        if self.project.paused_at:
            return "paused"
        if self.failures or self.stuck:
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
    stalls = stalls_of(projects)
    return [
        ProjectStatus(
            project=project,
            alerts=alerts[project.pk],
            investigations=_in_suite(project, investigations[project.pk]),
            newest=next((run.commit for run in ended[project.pk]), None),
            failures=_never_measured(_in_suite(project, ended[project.pk])),
            running=running[project.pk],
            queued=queued[project.pk],
            stuck=stalls[project.pk],
        )
        for project in projects
    ]


def light_investigations(rows: QuerySet[Investigation]) -> QuerySet[Investigation]:
    """Newest first, with what a list shows of them."""
    light = rows.defer("question_json", "shas", "findings_json")
    return light.select_related("good", "bad").order_by("-id")


def watched_figures(projects: Sequence[Project]) -> dict[int, list[Latest]]:
    """By project: the watched metrics of the scenarios that its suite now has, and of imports."""
    watches = {
        (project.pk, name, fingerprint(scenario, project.suite.targets)): scenario.watch
        for project in projects
        for name, scenario in project.suite.scenarios.items()
    }
    candidates = Series.objects.filter(
        project__in=projects,
        fingerprint__in={IMPORTED, *(measured for *_, measured in watches)},
        metric__in={metric for watch in (DEFAULT_WATCH, *watches.values()) for metric in watch},
    )
    ranks = {}
    for each in candidates.defer("change_points", "updated_at"):
        is_imported = each.fingerprint == IMPORTED
        key = (each.project_id, each.scenario, each.fingerprint)
        watch = DEFAULT_WATCH if is_imported else watches.get(key, ())
        if each.metric in watch:
            row = (is_imported, natural_key(each.scenario), each.testbed_id)
            ranks[each] = (*row, watch.index(each.metric))
    latest = latest_figures(ranks)
    figures: dict[int, list[Latest]] = {project.pk: [] for project in projects}
    for each in sorted(ranks, key=ranks.__getitem__):
        if each.pk in latest:
            figures[each.project_id].append(latest[each.pk])
    return figures


def _newest_track_runs(projects: Sequence[Project]) -> list[Run]:
    ended = Run.objects.filter(kind=Run.Kind.TRACK).exclude(outcome="")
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
