"""Try the settings for mail, GitHub and Slack against the real servers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from django.conf import settings

from dashboard.github.client import github
from dashboard.models import Delivery, Outbox, Project
from dashboard.notify import slack
from dashboard.notify.email import send, try_sender
from perfci.errors import BadInput, PerfciError
from perfci.system.checks import CheckOutcome, HostCheck, run_checks
from perfci.system.home import home_dir

_APP_PERMISSIONS = ("checks", "pull_requests")
_MAIL_SETTINGS = "PERFCI_EMAIL_URL and PERFCI_EMAIL_FROM"
_GREETING = "This is a test of perfci's settings. Alerts will arrive the same way."


def check_messages(mail_to: str | None, to_slack: bool) -> Iterator[HostCheck]:
    return run_checks({"mail": partial(_mail, mail_to), "slack": partial(_slack, to_slack)})


def check_github(*, has_database: bool) -> Iterator[HostCheck]:
    projects = Project.objects.exclude(github="").order_by("name") if has_database else []
    return run_checks(
        {
            "webhook": partial(_webhook, has_database),
            **{f"github {each.name}": partial(_github, each) for each in projects},
            **({} if projects else {"github": _no_repository}),
        }
    )


def _no_repository() -> CheckOutcome:
    return "off", 'no project names a repository there. Add "github" to a suite\'s [project].'


def _mail(address: str | None) -> CheckOutcome:
    server = settings.MAIL_SERVER
    if address:
        if "@" not in address or not address.isprintable():
            raise BadInput(f"--mail-to: {address!r} is not an address.")
        message = Outbox(key="test", recipient=address, subject="[perfci] test of the settings")
        context = {"headline": "mail works", "detail": _GREETING, "url": _home_url()}
        with _pointing_to_setting(_MAIL_SETTINGS):
            send(message, "notice", context)
    if server is None:
        return "off", f"PERFCI_EMAIL_URL is not set, so mail is written to {home_dir('mail')}."
    if address:
        return "ok", f"{server.host}:{server.port} took a mail for {address}."
    with _pointing_to_setting(_MAIL_SETTINGS):
        try_sender(server)
    accepted = f"{server.host}:{server.port} accepts the sender {settings.MAIL_FROM}"
    return "ok", f"{accepted}. Add --mail-to ADDRESS to send a mail."


def _slack(is_wanted: bool) -> CheckOutcome:
    if not settings.SLACK_URL:
        return "off", "PERFCI_SLACK_URL is not set."
    if not is_wanted:
        return "ok", "PERFCI_SLACK_URL is set, and untried. Add --slack to post a message."
    with _pointing_to_setting("PERFCI_SLACK_URL"):
        slack.send_text(_GREETING)
    return "ok", "it took a test message."


def _webhook(has_database: bool) -> CheckOutcome:
    if not settings.GITHUB_WEBHOOK_SECRET:
        return "off", "PERFCI_GITHUB_WEBHOOK_SECRET is not set, so only polling finds changes."
    if has_database and (latest := Delivery.objects.exclude(guid="").order_by("id").last()):
        return "ok", f"the last signed delivery came at {latest.received_at:%Y-%m-%d %H:%M} UTC."
    return "off", f"no signed delivery has come. Point GitHub at {_home_url()}webhooks/github."


def _github(project: Project) -> CheckOutcome:
    if settings.GITHUB is None:
        return "off", "neither PERFCI_GITHUB_TOKEN nor an App is set, so nothing is posted."
    client, repository = github(), project.options.github or ""
    with _pointing_to_setting('"github" in the suite, and the PERFCI_GITHUB_ settings'):
        about = client.call("GET", repository)
        client.call("GET", repository, "/pulls?per_page=1")
    if client.is_app:
        granted = client.installation(repository).get("permissions", {})
        if lacking := [name for name in _APP_PERMISSIONS if granted.get(name) != "write"]:
            return "failed", f"the App needs write access to {' and '.join(lacking)}."
        return "ok", f"the App may write check runs and comments on {repository}."
    if not about.get("permissions", {}).get("push"):
        return "failed", f"the token's account needs write access to {repository}."
    return "ok", f"the token reads {repository}, and its account has write access."


@contextmanager
def _pointing_to_setting(setting: str) -> Iterator[None]:
    try:
        yield
    except PerfciError as error:
        raise BadInput(f"{str(error).rstrip('.')}. Check {setting}.") from error


def _home_url() -> str:
    return f"{settings.PUBLIC_URL}/"
