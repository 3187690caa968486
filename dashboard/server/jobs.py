"""What the scheduler does, and how often. Two schedulers may run the same job at once."""

from collections.abc import Callable
from functools import partial

from dashboard.alerts.investigations import retry_unresolved
from dashboard.github import deliveries, handling, polling
from dashboard.imports.revising import withdraw_unfinished_imports
from dashboard.models import Outbox
from dashboard.notify.delivery import send_due
from dashboard.notify.notices import review_health
from dashboard.pipeline.run_ended import follow_up_leftovers
from dashboard.scheduling import daily, dispatch, leases, pushes
from dashboard.scheduling.scheduler import ThreadForEach
from dashboard.storage.retention import prune

# Each job, with the seconds between its turns. dashboard.celery.nudge(NAME) runs one at once.
JOBS: dict[str, tuple[Callable[[], object], float]] = {
    "leases": (leases.expire_leases, 2),
    "polling": (ThreadForEach(pushes.projects_due, pushes.poll_project), 1),
    "follow-up": (follow_up_leftovers, 10),
    "retries": (retry_unresolved, 10),
    "daily": (daily.queue_daily_runs, 300),
    "deliveries": (ThreadForEach(handling.repositories_due, handling.handle_deliveries), 2),
    "old-deliveries": (deliveries.forget_old_deliveries, 3600),
    "github-polling": (ThreadForEach(polling.projects_to_poll, polling.poll_project), 2),
    **{f"send-{channel}": (partial(send_due, channel), 2) for channel in Outbox.Channel},
    "notices": (review_health, 15),
    "old-cluster-jobs": (dispatch.forget_old_jobs, 3600),
    "retention": (prune, 6 * 3600),
    "imports": (withdraw_unfinished_imports, 60),
}
