"""Who gets a project's mail, and the link with which they stop it."""

import re
from dataclasses import dataclass

from django.conf import settings
from django.core import signing

from dashboard.models import Alert, Project, Subscription, User

# Each address, with the project whose mail it gets.
Audience = dict[str, Project]

_PLAIN_ADDRESS = re.compile(r"(?!.*=\?)[\w!#$%&'*+/=?^`{|}~.-]{1,64}@[A-Za-z0-9.-]{1,255}", re.A)
_SALT = "unsubscribe"


@dataclass
class Recipient:
    address: str
    # The suite's `notify` names it.
    in_suite: bool = False
    # The names of the accounts that subscribed with it.
    subscribers: tuple[str, ...] = ()
    # It gets nothing, whoever names it.
    unsubscribed: bool = False


def recipients_of(project: Project) -> list[Recipient]:
    """With those who unsubscribed, so that a page can say why they get nothing."""
    found: dict[str, Recipient] = {}

    def entry(address: str) -> Recipient:
        return found.setdefault(address.lower(), Recipient(address))

    for address in project.options.notify:
        entry(address).in_suite = True
    subscriptions = project.subscriptions.filter(user__is_active=True).exclude(user__email="")
    for address, name in subscriptions.order_by("pk").values_list("user__email", "user__username"):
        entry(address).subscribers += (name,)
    for address in project.unsubscribed.values_list("address", flat=True):
        entry(address).unsubscribed = True
    return list(found.values())


def mail_reaching(user: User) -> dict[int, Recipient]:
    """By project: those whose mail reaches this user's address, whoever asked for that."""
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
    """An address is in it once, whatever its letter case."""
    found: dict[str, tuple[str, Project]] = {}
    for project in projects:
        for each in recipients_of(project):
            if not each.unsubscribed:
                found.setdefault(each.address.lower(), (each.address, project))
    return dict(found.values())


def audience_of_alert(alert: Alert) -> Audience:
    """The project's own, the alert's assignee, and its culprit's author where the suite says so."""
    project = alert.project
    audience = audience_of(project)
    addresses = [*assignee_of(alert)]
    is_blamed = alert.kind == Alert.Kind.REGRESSION and project.options.notify_author
    if is_blamed and alert.culprit and _is_a_mailbox(alert.culprit.author_email):
        addresses.append(alert.culprit.author_email)
    for address in addresses:
        if not includes(audience, address) and not has_unsubscribed(project, address):
            audience[address] = project
    return audience


def assignee_of(alert: Alert) -> Audience:
    user = alert.assignee
    if user and user.is_active and user.email and not has_unsubscribed(alert.project, user.email):
        return {user.email: alert.project}
    return {}


def includes(audience: Audience, address: str) -> bool:
    return address.lower() in map(str.lower, audience)


def has_unsubscribed(project: Project, address: str) -> bool:
    return project.unsubscribed.filter(address=address.lower()).exists()


def unsubscribe_url(project: Project, address: str) -> str:
    token = signing.Signer(salt=_SALT).sign_object([project.pk, address])
    return f"{settings.PUBLIC_URL}/unsubscribe/{token}/"


def named_by(token: str) -> tuple[Project, str] | None:
    try:
        pk, address = signing.Signer(salt=_SALT).unsign_object(token)
    except signing.BadSignature:
        return None
    project = Project.objects.filter(pk=pk).first()
    return (project, address) if project else None


def _is_a_mailbox(address: str) -> bool:
    """Git takes any text as an author's address."""
    return bool(_PLAIN_ADDRESS.fullmatch(address)) and "noreply" not in address.lower()
