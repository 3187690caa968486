"""What follows when a suite edit adds, renames, changes or removes scenarios.

History belongs to what a scenario measures, which is its fingerprint, and not to its name. So a
scenario finds its history under any name that its fingerprint has had, however many edits ago.
"""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from django.db.models import Q
from django.utils import timezone

from dashboard.actions.runs import retry
from dashboard.alerts.findings import unrecovered_places
from dashboard.github.checks import required_scenarios
from dashboard.models import (
    Alert,
    Check,
    EarlierSuite,
    ImportedResult,
    Investigation,
    Priority,
    Project,
    ReferenceVersion,
    Run,
)
from dashboard.scheduling.batches import yielding_to_writers
from dashboard.scheduling.queue import cancel_run
from dashboard.scheduling.reviews import review_again
from dashboard.scheduling.tracking import queue_track
from perfci.errors import BadInput
from perfci.suite.fingerprint import fingerprint
from perfci.suite.model import Suite, by_launch
from perfci.suite.reader import parse_suite


@dataclass(frozen=True)
class Rename:
    old_name: str
    new_name: str
    # If the old name stays in use, only this fingerprint's history moves. None moves all of it.
    fingerprint: str | None


@dataclass(frozen=True)
class ScenarioEdits:
    renames: list[Rename]
    added: list[str]
    # Each scenario that now measures something else, with the fingerprint that it had.
    changed: dict[str, str]
    # The scenarios that pull requests now need, and did not before.
    newly_required: list[str]

    @classmethod
    def of(cls, project: Project, earlier: Suite) -> "ScenarioEdits":
        before, after = _fingerprints(earlier), _fingerprints(project.suite)
        renames = _renames(project, before, after)
        moved_away = {
            each.old_name for each in renames if each.fingerprint == before.get(each.old_name, "")
        }
        # This maps each scenario's name to its name in the earlier suite.
        was = {name: name for name in before if name not in moved_away}
        was |= {
            each.new_name: each.old_name
            for each in renames
            if each.old_name in before and each.fingerprint in (None, before[each.old_name])
        }
        was_required = required_scenarios(earlier)
        return cls(
            renames=renames,
            added=[name for name in after if name not in was],
            changed={
                name: before[was[name]]
                for name in after
                if name in was and before[was[name]] != after[name]
            },
            newly_required=[
                name
                for name in required_scenarios(project.suite)
                if was.get(name) not in was_required
            ],
        )


def rename_scenarios(project: Project, renames: list[Rename]) -> None:
    """Move each history to its new name. The caller must hold the project's lock."""
    if not renames:
        return
    # An acceptance follows the run that was accepted, even after its pull request is merged.
    accepted = {
        check: check.latest_runs(Run.Kind.COMPARE)
        for check in Check.objects.filter(pull__project=project).exclude(accepted_by="")
    }
    for each in sorted(renames, key=lambda each: each.fingerprint is None):
        _move_history(project, each)
    new_names = {(each.old_name, each.fingerprint): each.new_name for each in renames}
    for check, runs in accepted.items():
        check.accepted_scenarios = [
            new_names.get((name, runs[name].fingerprint if name in runs else None))
            or new_names.get((name, None), name)
            for name in check.accepted_scenarios
        ]
        check.save(update_fields=["accepted_scenarios"])


def follow_scenario_edits(project: Project, edits: ScenarioEdits) -> None:
    """Cancel and queue runs. Call this outside a transaction: a large suite needs many."""
    _stop_removed_scenarios(project)
    scenarios = project.suite.scenarios
    # Each launch gets one transaction, or a worker could claim a part of its workloads.
    for together in yielding_to_writers(by_launch(scenarios[name] for name in edits.changed)):
        with project.locked():
            for each in together:
                _start_new_series(project, each.name, edits.changed[each.name])
                _replan_comparisons(project, each.name)
    is_tracked = project.runs.filter(kind=Run.Kind.TRACK).exists()
    added = [scenarios[name] for name in edits.added if is_tracked]
    for together in yielding_to_writers(by_launch(added)):
        with project.locked():
            for each in together:
                _start_added_scenario(project, each.name)
    with project.locked():
        _restore_closed_alerts(project, edits.added)
    # A budget or a threshold may have moved.
    review_again(project)


def _renames(project: Project, before: dict[str, str], after: dict[str, str]) -> list[Rename]:
    new = {name: measured for name, measured in after.items() if before.get(name) != measured}
    stored = {
        pair
        for rows in (project.series, project.runs)
        for pair in rows.filter(fingerprint__in=new.values())
        .values_list("scenario", "fingerprint")
        .distinct()
    }
    # No scenario continues these histories under their name. The last suite's come first.
    unclaimed = [
        pair
        for pair in dict.fromkeys([*before.items(), *sorted(stored)])
        if after.get(pair[0]) != pair[1]
    ]
    renames: list[Rename] = []
    for name, measured in new.items():
        old_name = next((old for old, same in unclaimed if same == measured), None)
        if old_name is None or ((name, measured) in stored and before.get(old_name) != measured):
            continue
        unclaimed.remove((old_name, measured))
        is_in_use = old_name in after or any(each.old_name == old_name for each in renames)
        renames.append(Rename(old_name, name, measured if is_in_use else None))
    return renames


def _move_history(project: Project, rename: Rename) -> None:
    old_name, new_name = rename.old_name, rename.new_name
    moving = Q(scenario=old_name)
    if rename.fingerprint:
        moving &= Q(fingerprint=rename.fingerprint)
    # The new name may have had a history of its own, which is not mixed with this one.
    taken = set(project.series.filter(scenario=new_name).values_list("fingerprint", "testbed"))
    taken |= _imports_that_held_the_name(project, old_name)
    clashes = Q(pk__in=[])
    for measured, testbed in taken:
        clashes |= Q(fingerprint=measured, testbed=testbed)
    runs = project.runs.filter(moving)
    versions = ReferenceVersion.objects.filter(commit__project=project)
    known = versions.filter(scenario=new_name).values("commit")
    versions.filter(scenario=old_name, commit__in=runs.values("commit")).exclude(
        commit__in=known
    ).update(scenario=new_name)
    open_pulls = project.pull_requests.filter(is_open=True).values("number")
    for run in runs.filter(Q(state__in=Run.UNFINISHED) | Q(pull_request__in=open_pulls)):
        run.plan_json["scenario"]["name"] = new_name
        run.save(update_fields=["plan_json"])
    runs.filter(~clashes | Q(pull_request__isnull=False)).update(scenario=new_name)
    for origin in project.imports.all():
        if old_name in origin.scenarios and origin.results.filter(moving).exclude(clashes).exists():
            origin.scenarios = [new_name if name == old_name else name for name in origin.scenarios]
            origin.save(update_fields=["scenarios"])
    imported = ImportedResult.objects.filter(origin__project=project)
    for rows in (project.series.all(), project.investigations.all(), imported):
        rows.filter(moving).exclude(clashes).update(scenario=new_name)


def _imports_that_held_the_name(project: Project, name: str) -> set[tuple[str, int]]:
    """Return the fingerprint and testbed of imports that had a name before a rename took it.

    They are not the renamed scenario's history, so they stay behind when it is renamed again.
    """
    # An import's settings keep the name that it was made under, which no rename changes.
    imported = ImportedResult.objects.filter(
        origin__project=project, scenario=name, settings__scenario=name
    )
    if not imported.exists():
        return set()
    suites = [(each, _fingerprints_in(each)) for each in project.earlier_suites.order_by("pk")]
    since = project.created_at
    held = Q(pk__in=[])
    for (replaced, before), (_, after) in pairwise(suites):
        if name in before:
            since = replaced.replaced_at
        elif after.get(name) in before.values():
            held |= Q(origin__created_at__range=(since, replaced.replaced_at))
    return set(imported.filter(held).values_list("fingerprint", "testbed").distinct())


def _fingerprints_in(earlier: EarlierSuite) -> dict[str, str]:
    try:
        return _fingerprints(parse_suite(earlier.text, "perfci.toml", Path(earlier.folder or "/")))
    except BadInput:
        # A suite that an older release accepted must not keep today's from being saved.
        return {}


def _stop_removed_scenarios(project: Project) -> None:
    """Cancel the runs and investigations of removed scenarios, and keep their history."""
    kept = list(project.suite.scenarios)
    pursued = project.investigations.filter(state=Investigation.State.OPEN)
    with project.locked():
        for investigation in pursued.exclude(scenario__in=kept):
            investigation.shelve()
    unfinished = project.runs.filter(state__in=Run.UNFINISHED).exclude(scenario__in=kept)
    for run in yielding_to_writers(list(unfinished)):
        cancel_run(run, "its scenario was removed from the suite")


def _start_added_scenario(project: Project, name: str) -> None:
    """Measure the tip, and resume any investigations that the scenario's removal had stopped."""
    scenario, tip = project.suite.scenarios[name], project.tip()
    if tip and "push" in scenario.on:
        queue_track(tip, scenario, Run.Trigger.PUSH, Priority.TRACK)
    project.investigations.filter(
        kind=Investigation.Kind.REGRESSION,
        scenario=name,
        fingerprint=project.fingerprint_of(name),
        is_shelved=True,
    ).update(is_shelved=False, retry_at=timezone.now())


def _start_new_series(project: Project, name: str, old_fingerprint: str) -> None:
    """Start the new series where the old one ends, so that no commit falls between the two."""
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
        testbed = end.testbed if end.gpus == scenario.gpus else None
        queue_track(end.commit, scenario, Run.Trigger.SUITE_EDIT, Priority.TRACK, testbed=testbed)


def _replan_comparisons(project: Project, name: str) -> None:
    """A comparison that still waits would otherwise judge its commits by the old suite."""
    waiting = project.runs.filter(
        state=Run.State.QUEUED, kind=Run.Kind.COMPARE, scenario=name, investigation=None
    )
    for run in waiting.exclude(fingerprint=project.fingerprint_of(name)):
        if cancel_run(run, "the suite changed while it waited"):
            retry(run)


def _restore_closed_alerts(project: Project, added: list[str]) -> None:
    """Reopen the alerts that an earlier edit closed, if the suite again judges them as it did.

    If commits have landed since, an alert that awaited its fix needs fresh trials to return.
    """
    at_tip = project.series.filter(scenario__in=added, points__commit=project.tip())
    unchanged = set(at_tip.values_list("scenario", flat=True))
    closed_by_an_edit = project.alerts.filter(
        resolved_at__isnull=False, resolved_by=None, bad__position__isnull=False
    )
    for alert in closed_by_an_edit:
        places = unrecovered_places(alert)
        scenarios = {
            run.scenario
            for run in alert.confirming_runs
            if (run.scenario, run.testbed_id) in places and _is_judged_as_before(alert, run)
        }
        if scenarios and alert.state != Alert.State.RESOLVED:
            alert.undo_resolution("The suite has its scenario again.")
        elif scenarios & unchanged:
            alert.relapse("The suite has its scenario again, and no commit has landed since.")


def _is_judged_as_before(alert: Alert, run: Run) -> bool:
    """A budget alert returns only with the same budget, and only if no later one replaced it."""
    if alert.kind != Alert.Kind.BUDGET:
        return True
    project = alert.project
    later = project.alerts.filter(kind=alert.kind, pk__gt=alert.pk, run__scenario=run.scenario)
    budget_pct = project.suite.scenarios[run.scenario].max_overhead_pct
    return budget_pct == run.plan.scenario.max_overhead_pct and not later.exists()


def _fingerprints(suite: Suite) -> dict[str, str]:
    return {name: fingerprint(each, suite.targets) for name, each in suite.scenarios.items()}
