"""One culprit often shows in many of a launch's workloads, and is searched for in only one."""

from django.db.models import QuerySet

from dashboard.alerts.scope import Scope
from dashboard.models import Investigation, Run, Testbed
from dashboard.scheduling.queue import plan_for
from perfci.suite.fingerprint import fingerprint
from perfci.suite.model import Scenario


def scopes_of_launch(scope: Scope) -> list[Scope]:
    """Return the scope, and those of the other workloads of its launch on the same testbed."""
    project, head = scope.project, scope.template.head
    others = [
        Scope(
            project,
            fingerprint(each, project.suite.targets),
            scope.testbed,
            plan_for(project, each, "compare", head),
            is_current=True,
        )
        for each in _other_workloads(scope)
    ]
    return [scope, *others]


def investigations_of_launch(scope: Scope) -> QuerySet[Investigation]:
    targets = scope.project.suite.targets
    others = [fingerprint(each, targets) for each in _other_workloads(scope)]
    return scope.project.investigations.filter(
        scenario__in=names_of_launch(scope),
        fingerprint__in=[scope.fingerprint, *others],
        testbed=scope.testbed,
    )


def awaits_other_workloads(run: Run) -> bool:
    """Tell whether other workloads of the launch still run. They may show a change better."""
    running = run.commit.runs.filter(state=Run.State.RUNNING, worker=run.worker_id)
    return run.launch_key is not None and running.filter(launch_key=run.launch_key).exists()


def testbed_of_launch(run: Run) -> Testbed | None:
    """Return the testbed that the run's launch was measured on.

    Only trials reveal fallback kernels, so a run without trials takes another workload's testbed.
    """
    if run.launch_key is None or run.state == Run.State.DONE:
        return run.testbed
    alike = run.commit.runs.filter(launch_key=run.launch_key, worker=run.worker_id)
    measured = alike.filter(state=Run.State.DONE).order_by("ended_at").last()
    return measured.testbed if measured else None


def names_of_launch(scope: Scope) -> list[str]:
    return [scope.scenario.name, *(each.name for each in _other_workloads(scope))]


def _other_workloads(scope: Scope) -> list[Scenario]:
    own = scope.scenario
    if not (scope.is_current and own.launch):
        return []
    scenarios = scope.project.suite.scenarios.values()
    return [each for each in scenarios if each.launch == own.launch and each.name != own.name]
