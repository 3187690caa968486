"""Find pushes without webhooks."""

import logging
from datetime import datetime

from django.utils import timezone

from dashboard.models import Project
from dashboard.outbox.retries import reason_for
from dashboard.scheduling.daily import queue_first_tip
from dashboard.scheduling.pushes import queue_push
from perfci.errors import PerfciError

log = logging.getLogger(__name__)


def projects_due() -> list[int]:
    active = Project.objects.filter(paused_at=None)
    rows = active.values_list("pk", "polled_at", "suite_json__project__poll_s")
    return [pk for pk, polled_at, poll_s in rows if is_poll_due(polled_at, poll_s)]


def poll_project(pk: int) -> None:
    row = Project.objects.filter(pk=pk)
    project = row.first()
    if project is None or not is_poll_due(project.polled_at, project.options.poll_s):
        return
    # Conditional, so that of two schedulers only one polls.
    if not row.filter(polled_at=project.polled_at).update(polled_at=timezone.now()):
        return
    problem = ""
    try:
        queue_push(project)
        queue_first_tip(project)
    except Exception as error:
        problem = reason_for(error)
        if problem != project.poll_error and row.exists():
            is_bug = not isinstance(error, PerfciError)
            log.warning("%s: %s", project.name, problem, exc_info=is_bug)
    row.exclude(poll_error=problem).update(poll_error=problem)


def is_poll_due(polled_at: datetime | None, poll_s: float) -> bool:
    if not poll_s:
        return False
    return polled_at is None or (timezone.now() - polled_at).total_seconds() >= poll_s
