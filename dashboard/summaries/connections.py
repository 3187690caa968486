"""How a project is connected: to GitHub, and to a README by its badge."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from django.conf import settings

from dashboard.github.checks import name_of
from dashboard.models import Delivery, GitHubPoll, Outbox, Project


@dataclass(frozen=True)
class Connections:
    # owner/repository. None where the suite names none.
    repository: str | None
    # What perfci signs in to GitHub with. With neither, it reports nothing there.
    account: Literal["app", "token"] | None
    check_name: str
    webhook_url: str
    has_webhook_secret: bool
    last_webhook_at: datetime | None
    # 0 where pull requests are not polled.
    poll_s: float
    last_poll_at: datetime | None
    poll_error: str
    # Why the oldest report that waits has failed.
    report_error: str
    badge_url: str
    badge_markdown: str


def connections_of(project: Project) -> Connections:
    account = settings.GITHUB
    poll_s = project.options.poll_s if account and project.github else 0
    poll = GitHubPoll.objects.filter(project=project).first() if poll_s else None
    webhooks = Delivery.objects.filter(repository=project.github).exclude(guid="")
    webhook = webhooks.only("received_at").order_by("pk").last() if project.github else None
    reports = Outbox.in_state("waiting").filter(project=project, channel=Outbox.Channel.GITHUB)
    failing = reports.exclude(attempts=0).order_by("pk").first()
    return Connections(
        repository=project.options.github,
        account=None if account is None else "app" if account.app_id else "token",
        check_name=name_of(project),
        webhook_url=webhook_url(),
        has_webhook_secret=bool(settings.GITHUB_WEBHOOK_SECRET),
        last_webhook_at=webhook.received_at if webhook else None,
        poll_s=poll_s,
        last_poll_at=poll.tried_at if poll else None,
        poll_error=poll.error if poll else "",
        report_error=failing.last_error if failing else "",
        badge_url=f"{project.url}badge.svg",
        badge_markdown=f"[![perfci]({project.url}badge.svg)]({project.url})",
    )


def webhook_url() -> str:
    return f"{settings.PUBLIC_URL}/webhooks/github"
