"""One culprit often shows in many of a launch's workloads, and is searched for in only one."""

from django.db.models import QuerySet

from dashboard.alerts.scope import Scope
from dashboard.models import Investigation, Run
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
        scenario__in=[scope.scenario.name, *(each.name for each in _other_workloads(scope))],
        fingerprint__in=[scope.fingerprint, *others],
        testbed=scope.testbed,
    )


def awaits_other_workloads(run: Run) -> bool:
    """Whether results of the same launches are still to come, which may show a change better."""
    running = run.commit.runs.filter(state=Run.State.RUNNING, worker=run.worker_id)
    return run.launch_key is not None and running.filter(launch_key=run.launch_key).exists()


def _other_workloads(scope: Scope) -> list[Scenario]:
    own = scope.scenario
    if not (scope.is_current and own.launch):
        return []
    scenarios = scope.project.suite.scenarios.values()
    return [each for each in scenarios if each.launch == own.launch and each.name != own.name]
