"""Add a project, give it a new or an earlier suite, and pause or resume it."""

import logging
from pathlib import Path

from django.db import transaction
from pydantic import BaseModel, Field

from dashboard.actions.scenario_edits import ScenarioEdits, follow_scenario_edits, rename_scenarios
from dashboard.alerts.findings import resolve_outdated
from dashboard.celery import wake_workers
from dashboard.github.refreshing import refresh_checks
from dashboard.models import EarlierSuite, Project, Run, User
from dashboard.models.fields import as_json
from dashboard.pipeline.alert_news import announce_pending
from dashboard.scheduling.commits import fetch_branch, number_commits
from dashboard.scheduling.pushes import follow_new_branch, queue_push
from perfci.errors import BadInput, Conflict, PerfciError
from perfci.suite import model as suites
from perfci.suite.problems import unknown
from perfci.suite.reader import parse_suite
from perfci.system.git import Mirror, without_credentials

log = logging.getLogger(__name__)


class ProjectSaved(BaseModel):
    name: str
    created: bool
    scenarios: list[str]
    url: str

    @classmethod
    def of(cls, project: Project, created: bool) -> "ProjectSaved":
        url = project.url
        scenarios = sorted(project.suite.scenarios)
        return cls(name=project.name, created=created, scenarios=scenarios, url=url)


class Tracked(BaseModel):
    queued: list[int] = Field(description="The ids of the new runs.")
    already_tracked: int

    @classmethod
    def of(cls, runs: list[Run], already_tracked: int) -> "Tracked":
        return cls(queued=[run.pk for run in runs], already_tracked=already_tracked)


class NoSuchProject(BadInput):
    """The API answers this with 404."""


class SuiteChanged(Conflict):
    """Someone else saved the suite while this edit was being made."""


def project_named(name: str) -> Project:
    names = list(Project.objects.values_list("name", flat=True))
    if name not in names:
        raise NoSuchProject(
            f"{unknown('project', name, names)}. Add it with `perfci project add SUITE`."
        )
    return Project.objects.get(name=name)


def name_in(text: str, source: str) -> str:
    """Return the name of the project that a suite describes."""
    return _options_of(parse_suite(text, source, Path("/")), source).name


def save_project(
    text: str,
    source: str,
    folder: Path | None,
    *,
    public: bool | None = None,
    user: User | None = None,
    based_on: str | None = None,
    may_switch_repository: bool = True,
) -> tuple[Project, bool]:
    """Return the project, and whether it is new. A bad suite or repository changes nothing.

    With no `folder`, relative paths start where the project's did before. `based_on` is the
    `suite_version` that was edited.
    """
    known = Project.objects.filter(name=name_in(text, source)).first()
    if folder is None and known and known.suite_folder:
        folder = Path(known.suite_folder)
    suite = parse_suite(text, source, folder)
    options = _options_of(suite, source)
    fetch_branch(options)
    if known and not may_switch_repository and options.repo != known.options.repo:
        _refuse_unrelated_repository(known, options, source)
    columns = {
        "suite_text": text,
        "suite_json": as_json(suite),
        "suite_folder": str(folder or ""),
        "github": (options.github or "").lower(),
        **({} if public is None else {"public": public}),
    }
    with transaction.atomic():
        project, is_new = Project.objects.get_or_create(name=options.name, defaults=columns)
        project.lock()
        project.refresh_from_db()
        earlier = project.suite
        if text != project.suite_text:
            _keep_earlier_suite(project, user, based_on)
        Project.objects.filter(pk=project.pk).update(**columns)
        project.refresh_from_db()
        tip = number_commits(project)
        if is_new or _watched(earlier) != _watched(suite):
            follow_new_branch(project, tip)
        edits = ScenarioEdits.of(project, earlier)
        rename_scenarios(project, edits.renames)
        resolve_outdated(project)
        announce_pending(project)
    if (earlier.scenarios, earlier.targets) != (suite.scenarios, suite.targets):
        follow_scenario_edits(project, edits)
    if earlier != suite:
        refresh_checks(project, edits.newly_required)
    return project, is_new


def restore_suite(earlier: EarlierSuite, user: User | None, based_on: str | None = None) -> Project:
    """This is an edit like any other, so the suite that it replaces can be restored in turn."""
    folder = Path(earlier.folder) if earlier.folder else None
    return save_project(earlier.text, "perfci.toml", folder, user=user, based_on=based_on)[0]


def pause_project(project: Project) -> None:
    project.pause()
    refresh_checks(project)


def resume_project(project: Project) -> None:
    """Queue the commits and pull requests that arrived during the pause."""
    project.resume()
    wake_workers()
    refresh_checks(project)
    # Where there is polling, leave it to the next poll, so an unreachable remote delays nobody.
    if not project.options.poll_s:
        try:
            queue_push(project)
        except PerfciError as error:
            log.warning("%s: resumed without its latest commits: %s", project.name, error)


def _options_of(suite: suites.Suite, source: str) -> suites.ProjectTable:
    if suite.project is None:
        raise BadInput(f'{source}: there is no [project]; add one with a "name" and a "repo"')
    return suite.project


def _keep_earlier_suite(project: Project, user: User | None, based_on: str | None) -> None:
    if based_on and based_on != project.suite_version:
        last = project.earlier_suites.order_by("pk").last()
        who = last.replaced_by.username if last and last.replaced_by else "Someone else"
        raise SuiteChanged(f"{who} has changed the suite since you opened it.")
    project.earlier_suites.create(
        text=project.suite_text, folder=project.suite_folder, replaced_by=user
    )


def _watched(suite: suites.Suite) -> tuple[str, str] | None:
    return (suite.project.repo, suite.project.branch) if suite.project else None


def _refuse_unrelated_repository(
    project: Project, options: suites.ProjectTable, source: str
) -> None:
    """A repository that was moved, cloned or forked has the project's commits, and passes."""
    # A shallow clone lacks the first commit, and a fork may lack the newest.
    ends = [project.commits.filter(position=0).first(), project.tip()]
    known = [commit.sha for commit in ends if commit]
    if known and not any(map(Mirror(options.repo).has, known)):
        old, new = (without_credentials(each.repo) for each in (project.options, options))
        raise Conflict(
            f'the project "{project.name}" watches {old}, and {new} shares no history with it. '
            "Switching would take its history off the charts. To watch both, give this one "
            f"another name in {source}."
        )
