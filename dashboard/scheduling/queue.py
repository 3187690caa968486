"""Put runs on the queue, and take them off."""

from typing import Any

from django.db import transaction

from dashboard.celery import wake_workers
from dashboard.models import Commit, Investigation, Project, Run, Testbed
from dashboard.models.fields import as_json
from dashboard.scheduling.commits import commit_of
from perfci.suite.fingerprint import fingerprint
from perfci.suite.model import Scenario
from perfci.wire.claims import tools_for
from perfci.wire.results import Plan, RunKind, launch_key


def plan_for(project: Project, scenario: Scenario, kind: RunKind, head: str, **more: Any) -> Plan:
    """Plan a run from today's suite. `more` sets other fields, such as base and trusted."""
    targets = project.suite.targets_of(scenario)
    repo = project.options.repo
    return Plan(kind=kind, repo=repo, scenario=scenario, targets=targets, head=head, **more)


def plan_again(run: Run, **changes: Any) -> Plan:
    """Return a run's frozen plan, under the name that its scenario has today."""
    scenario = run.plan.scenario.model_copy(update={"name": run.scenario})
    return run.plan.model_copy(update={"scenario": scenario, **changes})


@transaction.atomic
def queue_run(
    project: Project,
    plan: Plan,
    *,
    trigger: str,
    priority: int,
    key: str | None = None,
    testbed: Testbed | None = None,
    investigation: Investigation | None = None,
    pull_request: int | None = None,
) -> Run:
    """Queue a run, or return the one that already has this key, whatever its state.

    The project's mirror must have fetched the plan's commits.
    """
    project.lock()
    if key and (earlier := project.runs.filter(key=key).first()):
        return earlier
    run = new_run(
        plan,
        commit_of(project, plan.head),
        base=commit_of(project, plan.base) if plan.base else None,
        key=key,
        trigger=trigger,
        priority=priority,
        investigation=investigation,
        pull_request=pull_request,
        required_testbed=testbed,
    )
    run.save()
    wake_workers()
    return run


def new_run(plan: Plan, head: Commit, **columns: Any) -> Run:
    """Build a row that is not yet saved, with the columns that follow from its plan."""
    scenario = plan.scenario
    return Run(
        project=head.project,
        commit=head,
        plan_json=as_json(plan),
        kind=plan.kind,
        scenario=scenario.name,
        fingerprint=fingerprint(scenario, plan.targets),
        launch_key=launch_key(plan),
        trusted=plan.trusted,
        gpus=scenario.gpus,
        gpus_optional=scenario.gpus_per_instance is None,
        on_simulated_device=scenario.is_simulated,
        tools=",".join(tools_for(plan)),
        labels=",".join(sorted(set(scenario.labels))),
        **columns,
    )


@transaction.atomic
def cancel_run(run: Run, reason: str) -> bool:
    """Cancel a run, or return False if it had ended. Its worker stops at its next renewal."""
    lock_run(run)
    if run.state not in Run.UNFINISHED:
        return False
    run.cancel(reason)
    return True


def lock_run(run: Run) -> None:
    """Lock a run's project and then the run, and reload the run from the database."""
    Project(pk=run.project_id).lock()
    run.refresh_from_db(from_queryset=Run.objects.select_for_update(no_key=True))
