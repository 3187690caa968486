"""Who gets a project's mail, and the link with which they stop it."""

import re
from dataclasses import dataclass

from django.conf import settings
from django.core import signing
from django.db.models import QuerySet
from django.db.models.functions import Lower

from dashboard.models import Alert, Project, Subscription, User

_PLAIN_ADDRESS = re.compile(r"(?!.*=\?)[\w!#$%&'*+/=?^`{|}~.-]{1,64}@[A-Za-z0-9.-]{1,255}", re.A)
_SALT = "unsubscribe"


@dataclass
class Recipient:
    """An address that a project knows of, as its settings page lists it."""

    address: str
    # The suite's `notify` names it.
    in_suite: bool = False
    # The names of the accounts that subscribed with it.
    subscribers: tuple[str, ...] = ()
    # It gets no mail if it has unsubscribed, or if its account is disabled.
    unsubscribed: bool = False
    disabled: bool = False


@dataclass
class Addressee:
    address: str
    # The project that its unsubscribe link is for.
    project: Project
    # Why it gets the mail: "notify", "author" or "account/ID".
    roles: set[str]


# By address, in lower case.
Audience = dict[str, Addressee]


def recipients_of(project: Project) -> list[Recipient]:
    """List every address that the project knows, even one that gets no mail, with the reason."""
    found: dict[str, Recipient] = {}
    disabled = _disabled_addresses()

    def entry(address: str) -> Recipient:
        key = address.lower()
        return found.setdefault(key, Recipient(address, disabled=key in disabled))

    for address in project.options.notify:
        entry(address).in_suite = True
    for user in _subscribers(project):
        entry(user.email).subscribers += (user.username,)
    for address in project.unsubscribed.values_list("address", flat=True):
        entry(address).unsubscribed = True
    return list(found.values())


def mail_reaching(user: User) -> dict[int, Recipient]:
    """Find the projects whose mail reaches this user's address, whoever asked for that."""
    address, reached = user.email.lower(), {}
    subscriptions = Subscription.objects.filter(user__is_active=True, user__email__iexact=address)
    subscribers = list(subscriptions.order_by("pk").values_list("project", "user__username"))
    for project in Project.objects.exclude(unsubscribed__address=address) if address else ():
        in_suite = address in map(str.lower, project.options.notify)
        names = tuple(name for pk, name in subscribers if pk == project.pk)
        if in_suite or names:
            reached[project.pk] = Recipient(user.email, in_suite, names)
    return reached


def audience_of(*projects: Project) -> Audience:
    return _reachable({project: _project_addresses(project) for project in projects})


def audience_of_alert(alert: Alert) -> Audience:
    """Add the assignee to the project's audience, and the culprit's author if the suite says so."""
    project = alert.project
    named = [*_project_addresses(project), *_assignee(alert)]
    is_blamed = alert.kind == Alert.Kind.REGRESSION and project.options.notify_author
    if is_blamed and alert.culprit and _is_a_mailbox(alert.culprit.author_email):
        named.append((alert.culprit.author_email, "author"))
    return _reachable({project: named})


def assignee_of(alert: Alert) -> Audience:
    return _reachable({alert.project: _assignee(alert)})


def _project_addresses(project: Project) -> list[tuple[str, str]]:
    # The suite is not parsed, so that one unreadable suite cannot hold up the service's notices.
    notify = project.suite_json["project"].get("notify", [])
    subscribers = [(user.email, f"account/{user.pk}") for user in _subscribers(project)]
    return [*((address, "notify") for address in notify), *subscribers]


def _subscribers(project: Project) -> QuerySet[User]:
    subscribed = User.objects.filter(is_active=True, subscriptions__project=project)
    return subscribed.exclude(email="").order_by("subscriptions__pk")


def _assignee(alert: Alert) -> list[tuple[str, str]]:
    user = alert.assignee
    return [(user.email, f"account/{user.pk}")] if user and user.is_active and user.email else []


def _reachable(named: dict[Project, list[tuple[str, str]]]) -> Audience:
    """Build an audience without the addresses that unsubscribed or whose account is disabled."""
    audience: Audience = {}
    disabled = _disabled_addresses()
    for project, addresses_and_roles in named.items():
        barred = disabled | set(project.unsubscribed.values_list("address", flat=True))
        for address, role in addresses_and_roles:
            if address.lower() not in barred:
                new = Addressee(address, project, set())
                audience.setdefault(address.lower(), new).roles.add(role)
    return audience


def _disabled_addresses() -> set[str]:
    """Return disabled accounts' addresses, except any that an enabled account shares."""
    accounts = User.objects.values_list(Lower("email"), flat=True)
    return set(accounts.filter(is_active=False).difference(accounts.filter(is_active=True)))


def has_unsubscribed(project: Project, address: str) -> bool:
    return project.unsubscribed.filter(address=address.lower()).exists()


def unsubscribe_url(project: Project, address: str) -> str:
    token = signing.Signer(salt=_SALT).sign_object([project.pk, address])
    return f"{settings.PUBLIC_URL}/unsubscribe/{token}/"


def parse_unsubscribe_token(token: str) -> tuple[Project, str] | None:
    try:
        pk, address = signing.Signer(salt=_SALT).unsign_object(token)
    except signing.BadSignature:
        return None
    project = Project.objects.filter(pk=pk).first()
    return (project, address) if project else None


def _is_a_mailbox(address: str) -> bool:
    """Git takes any text as an author's address."""
    return bool(_PLAIN_ADDRESS.fullmatch(address)) and "noreply" not in address.lower()
