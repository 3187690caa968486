"""What the scheduler does, and how often."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    """Processes whatever is due, in a thread of its own. Two schedulers may run it at once."""

    # The dotted path of a function that takes no arguments.
    function: str
    every_s: float


# dashboard.celery.nudge(NAME) runs one without waiting for its turn.
JOBS: dict[str, Job] = {
    "leases": Job("dashboard.scheduling.leases.expire_leases", every_s=2),
    "polling": Job("dashboard.scheduling.polling.poll_projects", every_s=1),
    "follow-up": Job("dashboard.pipeline.run_ended.follow_up_leftovers", every_s=10),
    "daily": Job("dashboard.scheduling.daily.queue_daily_runs", every_s=300),
    "deliveries": Job("dashboard.github.handling.handle_deliveries", every_s=2),
    "old-deliveries": Job("dashboard.github.deliveries.forget_old_deliveries", every_s=3600),
    "github-polling": Job("dashboard.github.polling.poll_github", every_s=2),
    "send-github": Job("dashboard.notify.delivery.send_github", every_s=2),
    "send-mail": Job("dashboard.notify.delivery.send_mail", every_s=2),
    "send-slack": Job("dashboard.notify.delivery.send_slack", every_s=2),
    "notices": Job("dashboard.notify.notices.review_health", every_s=15),
    "retention": Job("dashboard.storage.retention.prune", every_s=6 * 3600),
}
