"""History is reviewed when a run ends. This reviews it after a change that involves no run."""

from django.utils import timezone

from dashboard.celery import nudge
from dashboard.models import Project, Series


def review_again(project: Project) -> None:
    """Have the newest point of every series followed up as if it had just arrived."""
    project.series.update(updated_at=timezone.now())
    one_per_scope = {
        (series.scenario, series.fingerprint, series.testbed_id): series
        for series in project.series.filter(role=Series.Role.SUBJECT)
    }
    newest_runs: dict[object, list[tuple[int, int]]] = {}
    for (name, measured, testbed), series in one_per_scope.items():
        position, run = series.on_branch().values_list("commit__position", "run").last() or (0, 0)
        # The follow-up of one run reviews every workload that today's suite gives its launch.
        is_current = project.fingerprint_of(name) == measured
        launch = project.suite.scenarios[name].launch if is_current else None
        if run:
            group = (launch or (name, measured), testbed)
            newest_runs.setdefault(group, []).append((position or 0, run))
    marked = [max(runs)[1] for runs in newest_runs.values()]
    project.runs.filter(pk__in=marked).update(needs_follow_up=True)
    nudge("follow-up")
