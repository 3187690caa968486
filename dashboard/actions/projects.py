"""Add a project, or give it a new suite."""

from pathlib import Path

from django.db import transaction

from dashboard.alerts.findings import resolve_outdated
from dashboard.models import Priority, Project, Run
from dashboard.models.fields import as_json
from dashboard.scheduling.commits import fetch_branch, number_commits
from dashboard.scheduling.queue import gpus_of
from dashboard.scheduling.reviews import review_again
from dashboard.scheduling.tracking import queue_track
from perfci.errors import BadInput
from perfci.suite.fingerprint import fingerprint
from perfci.suite.model import Suite
from perfci.suite.problems import unknown
from perfci.suite.reader import parse_suite


def project_named(name: str) -> Project:
    names = list(Project.objects.values_list("name", flat=True))
    if name not in names:
        raise BadInput(
            f"{unknown('project', name, names)}. Add it with `perfci project add SUITE`."
        )
    return Project.objects.get(name=name)


def save_project(
    text: str, source: str, folder: Path | None, *, public: bool | None = None
) -> tuple[Project, bool]:
    """Return the project, and whether it is new. A bad suite or repository changes nothing."""
    suite = parse_suite(text, source, folder)
    if suite.project is None:
        raise BadInput(f'{source}: there is no [project]; add one with a "name" and a "repo"')
    fetch_branch(suite.project)
    columns = {
        "suite_text": text,
        "suite_json": as_json(suite),
        "github": (suite.project.github or "").lower(),
        **({} if public is None else {"public": public}),
    }
    with transaction.atomic():
        project, is_new = Project.objects.get_or_create(name=suite.project.name, defaults=columns)
        project.lock()
        project.refresh_from_db()
        earlier = project.suite
        Project.objects.filter(pk=project.pk).update(**columns)
        project.refresh_from_db()
        tip = number_commits(project)
        if is_new or _watched(earlier) != _watched(suite):
            project.followed_sha = tip.sha
            project.save(update_fields=["followed_sha"])
        _follow_renames(project, _fingerprints(earlier), _fingerprints(suite))
        _measure_seams(project, _fingerprints(earlier), _fingerprints(suite))
        resolve_outdated(project)
        if earlier.scenarios != suite.scenarios:
            # A budget or a threshold may have moved.
            review_again(project)
    return project, is_new


def _watched(suite: Suite) -> tuple[str, str] | None:
    return (suite.project.repo, suite.project.branch) if suite.project else None


def _fingerprints(suite: Suite) -> dict[str, str]:
    return {name: fingerprint(each, suite.targets) for name, each in suite.scenarios.items()}


def _follow_renames(project: Project, before: dict[str, str], after: dict[str, str]) -> None:
    gone = {measured: name for name, measured in before.items() if name not in after}
    for name, measured in after.items():
        has_history = project.series.filter(scenario=name, fingerprint=measured).exists()
        if name not in before and measured in gone and not has_history:
            old_name = gone.pop(measured)
            for rows in (project.series, project.runs, project.investigations):
                rows.filter(scenario=old_name, fingerprint=measured).update(scenario=name)


def _measure_seams(project: Project, before: dict[str, str], after: dict[str, str]) -> None:
    """Start each new series where the old one ends, so that no commit falls between the two."""
    for name in [name for name in after if before.get(name, after[name]) != after[name]]:
        old = project.runs.filter(
            kind=Run.Kind.TRACK, scenario=name, fingerprint=before[name], commit__position__gte=0
        ).order_by("commit__position")
        measured = old.filter(state=Run.State.DONE).exclude(outcome="failed")
        testbeds = measured.order_by().values_list("testbed", flat=True).distinct()
        ends = [measured.filter(testbed=testbed).last() for testbed in testbeds]
        # Plans are frozen, so runs that still wait will lengthen the old series.
        ends.append(old.filter(state__in=Run.UNFINISHED).last())
        scenario = project.suite.scenarios[name]
        for end in filter(None, ends):
            # An edit that changes the count of GPUs may not fit the old testbed.
            testbed = end.testbed if end.gpus == gpus_of(scenario) else None
            trigger = Run.Trigger.SUITE_EDIT
            queue_track(end.commit, scenario, trigger, Priority.TRACK, testbed=testbed)
