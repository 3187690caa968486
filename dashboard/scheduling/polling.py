"""Find pushes without webhooks."""

import logging

from django.utils import timezone

from dashboard.models import Project
from dashboard.scheduling.daily import queue_first_tip
from dashboard.scheduling.pushes import queue_push
from perfci.errors import BadInput

log = logging.getLogger(__name__)


def poll_projects() -> None:
    for pk, polled_at, poll_s in list(
        Project.objects.values_list("pk", "polled_at", "suite_json__project__poll_s")
    ):
        now = timezone.now()
        is_due = poll_s and (polled_at is None or (now - polled_at).total_seconds() >= poll_s)
        # Conditional, so that of two schedulers only one polls.
        if is_due and Project.objects.filter(pk=pk, polled_at=polled_at).update(polled_at=now):
            _poll(Project.objects.get(pk=pk))


def _poll(project: Project) -> None:
    problem = ""
    try:
        queue_push(project)
        queue_first_tip(project)
    except BadInput as error:
        problem = str(error)
        if problem != project.poll_error:
            log.warning("%s: %s", project.name, problem)
    Project.objects.filter(pk=project.pk).exclude(poll_error=problem).update(poll_error=problem)
