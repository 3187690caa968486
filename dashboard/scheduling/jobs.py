"""What the scheduler does, and how often."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    """Processes whatever is due, in a thread of its own. Two schedulers may run it at once."""

    # The dotted path of a function.
    function: str
    every_s: float
    # For work that waits on a project's remote: the path of a function that lists what is due.
    # `function` then takes one item, and each has a thread, so that none waits for another.
    for_each: str | None = None


# dashboard.celery.nudge(NAME) runs one without waiting for its turn.
JOBS: dict[str, Job] = {
    "leases": Job("dashboard.scheduling.leases.expire_leases", every_s=2),
    "polling": Job(
        "dashboard.scheduling.polling.poll_project",
        every_s=1,
        for_each="dashboard.scheduling.polling.projects_due",
    ),
    "follow-up": Job("dashboard.pipeline.run_ended.follow_up_leftovers", every_s=10),
    "retries": Job("dashboard.alerts.retries.retry_unresolved", every_s=10),
    "daily": Job("dashboard.scheduling.daily.queue_daily_runs", every_s=300),
    "deliveries": Job(
        "dashboard.github.handling.handle_deliveries",
        every_s=2,
        for_each="dashboard.github.handling.repositories_with_deliveries",
    ),
    "old-deliveries": Job("dashboard.github.deliveries.forget_old_deliveries", every_s=3600),
    "github-polling": Job(
        "dashboard.github.polling.poll_project",
        every_s=2,
        for_each="dashboard.github.polling.projects_to_poll",
    ),
    "send-github": Job("dashboard.notify.delivery.send_github", every_s=2),
    "send-mail": Job("dashboard.notify.delivery.send_mail", every_s=2),
    "send-slack": Job("dashboard.notify.delivery.send_slack", every_s=2),
    "notices": Job("dashboard.notify.notices.review_health", every_s=15),
    "old-cluster-jobs": Job("dashboard.scheduling.dispatch.forget_old_jobs", every_s=3600),
    "retention": Job("dashboard.storage.retention.prune", every_s=6 * 3600),
}
