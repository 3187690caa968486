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
    runs.update(needs_follow_up=True)
    nudge("follow-up")
