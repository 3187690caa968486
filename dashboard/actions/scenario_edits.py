"""What follows when a suite edit adds, renames, changes or removes scenarios."""

from dataclasses import dataclass

from django.db.models import Q
from django.utils import timezone

from dashboard.alerts.retries import SCENARIO_REMOVED
from dashboard.github.refreshing import rename_accepted
from dashboard.models import (
    ImportedResult,
    Investigation,
    Priority,
    Project,
    ReferenceVersion,
    Run,
)
from dashboard.scheduling.queue import cancel_run, gpus_of
from dashboard.scheduling.tracking import queue_track
from dashboard.scheduling.write_turns import taking_turns
from perfci.suite.fingerprint import fingerprint
from perfci.suite.model import Suite

_REMOVED = "its scenario was removed from the suite"


@dataclass(frozen=True)
class ScenarioEdits:
    # The old name, by the new one. A scenario was renamed if another measures what it did.
    renamed: dict[str, str]
    added: list[str]
    removed: list[str]
    # Those that now measure something else, each with the fingerprint that it had.
    changed: dict[str, str]
    # Those that pull requests now need, and did not before.
    newly_required: list[str]

    @classmethod
    def between(cls, earlier: Suite, later: Suite) -> "ScenarioEdits":
        before, after = _fingerprints(earlier), _fingerprints(later)
        removed = [name for name in before if name not in after]
        renamed, added = {}, []
        for name in (name for name in after if name not in before):
            old_name = next((each for each in removed if before[each] == after[name]), None)
            if old_name is None:
                added.append(name)
            else:
                removed.remove(old_name)
                renamed[name] = old_name
        changed = {name: was for name, was in before.items() if after.get(name, was) != was}
        was_required = _for_pull_requests(earlier)
        newly_required = [
            name
            for name in _for_pull_requests(later)
            if renamed.get(name, name) not in was_required
        ]
        return cls(renamed, added, removed, changed, newly_required)


def rename_scenario(project: Project, old_name: str, new_name: str) -> None:
    """With all its series, imported and earlier ones too. Call it holding the project's lock."""
    # The new name may have had a history of its own, which is not mixed with this one.
    taken = set(project.series.filter(scenario=new_name).values_list("fingerprint", "testbed"))
    clashes = Q(pk__in=[])
    for measured, testbed in taken:
        clashes |= Q(fingerprint=measured, testbed=testbed)
    runs = project.runs.filter(scenario=old_name)
    open_pulls = project.pull_requests.filter(is_open=True).values("number")
    for run in runs.filter(Q(state__in=Run.UNFINISHED) | Q(pull_request__in=open_pulls)):
        run.plan_json["scenario"]["name"] = new_name
        run.save(update_fields=["plan_json"])
    runs.filter(~clashes | Q(pull_request__isnull=False)).update(scenario=new_name)
    imported = ImportedResult.objects.filter(origin__project=project)
    for rows in (project.series.all(), project.investigations.all(), imported):
        rows.filter(scenario=old_name).exclude(clashes).update(scenario=new_name)
    versions = ReferenceVersion.objects.filter(commit__project=project)
    known = versions.filter(scenario=new_name).values("commit")
    versions.filter(scenario=old_name).exclude(commit__in=known).update(scenario=new_name)
    rename_accepted(project, old_name, new_name)


def stop_removed_scenarios(project: Project) -> None:
    """Their history stays. Call it outside a transaction, since they may have many runs."""
    kept = list(project.suite.scenarios)
    pursued = project.investigations.filter(state=Investigation.State.OPEN)
    with project.locked():
        pursued.exclude(scenario__in=kept).update(
            state=Investigation.State.CANCELLED,
            note=SCENARIO_REMOVED,
            closed_at=timezone.now(),
        )
    unfinished = project.runs.filter(state__in=Run.UNFINISHED).exclude(scenario__in=kept)
    for run in taking_turns(list(unfinished)):
        cancel_run(run, _REMOVED)


def start_added_scenario(project: Project, name: str) -> None:
    """Measure the tip. One that is back after its removal also resumes the searches cut short."""
    scenario, tip = project.suite.scenarios[name], project.tip()
    if tip and "push" in scenario.on:
        queue_track(tip, scenario, Run.Trigger.PUSH, Priority.TRACK)
    project.investigations.filter(
        kind=Investigation.Kind.REGRESSION,
        state=Investigation.State.CANCELLED,
        scenario=name,
        fingerprint=fingerprint(scenario, project.suite.targets),
        note=SCENARIO_REMOVED,
    ).update(retry_at=timezone.now())


def start_new_series(project: Project, name: str, old_fingerprint: str) -> None:
    """Where the old one ends, so that no commit falls between the two."""
    old = project.runs.filter(
        kind=Run.Kind.TRACK, scenario=name, fingerprint=old_fingerprint, commit__position__gte=0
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
        queue_track(end.commit, scenario, Run.Trigger.SUITE_EDIT, Priority.TRACK, testbed=testbed)


def _fingerprints(suite: Suite) -> dict[str, str]:
    return {name: fingerprint(each, suite.targets) for name, each in suite.scenarios.items()}


def _for_pull_requests(suite: Suite) -> list[str]:
    return [name for name, each in suite.scenarios.items() if "pull_request" in each.on]
