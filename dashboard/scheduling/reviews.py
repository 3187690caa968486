"""History is reviewed as runs end. Some changes to it bring no run."""

from django.utils import timezone

from dashboard.celery import nudge
from dashboard.models import Project, Series


def review_again(project: Project) -> None:
    """Have the newest point of every series followed up as if it had just arrived."""
    project.series.update(updated_at=timezone.now())
    one_of_each = {
        (series.scenario, series.fingerprint, series.testbed_id): series
        for series in project.series.filter(role=Series.Role.SUBJECT)
    }
    newest = [series.on_branch().last() for series in one_of_each.values()]
    runs = project.runs.filter(pk__in=[point.run_id for point in newest if point])
    # The follow-up of one run reviews every workload of its launch.
    rows = runs.values_list("pk", "launch_key", "testbed")
    one_of_each_launch = {(launch_key or pk, testbed): pk for pk, launch_key, testbed in rows}
    project.runs.filter(pk__in=one_of_each_launch.values()).update(needs_follow_up=True)
    nudge("follow-up")
