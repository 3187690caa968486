"""Who asked for a project's mail, and who asked for no more of it."""

from django.db import models, transaction
from django.utils import timezone

from dashboard.models.accounts import User
from dashboard.models.projects import Project


class Subscription(models.Model):
    """The project's alerts go to this user's address."""

    user = models.ForeignKey(User, models.CASCADE, related_name="subscriptions")
    project = models.ForeignKey(Project, models.CASCADE, related_name="subscriptions")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["user", "project"], name="one_subscription_per_user")
        ]

    @classmethod
    @transaction.atomic
    def start(cls, user: User, project: Project) -> None:
        cls.objects.get_or_create(user=user, project=project)
        project.unsubscribed.filter(address=user.email.lower()).delete()

    @classmethod
    @transaction.atomic
    def stop(cls, user: User, project: Project) -> None:
        """Stop the project's mail to this user, even if the suite names their address."""
        if user.email:
            Unsubscribed.add(project, user.email)
        cls.objects.filter(user=user, project=project).delete()


class Unsubscribed(models.Model):
    """An address that gets none of the project's mail, even where the suite names it."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="unsubscribed")
    # In lower case.
    address = models.CharField(max_length=320)
    # The ids of the accounts whose subscriptions this ended.
    former_subscribers = models.JSONField(default=list)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "address"], name="unsubscribed_once")
        ]

    @classmethod
    @transaction.atomic
    def add(cls, project: Project, address: str) -> None:
        ending = project.subscriptions.filter(user__email__iexact=address)
        users = {"former_subscribers": list(ending.values_list("user", flat=True))}
        cls.objects.get_or_create(project=project, address=address.lower(), defaults=users)
        ending.delete()

    @classmethod
    @transaction.atomic
    def remove(cls, project: Project, address: str) -> None:
        """Undo `add`: the address gets what it got before, and no more."""
        for row in project.unsubscribed.filter(address=address.lower()):
            for user in User.objects.filter(pk__in=row.former_subscribers, email__iexact=address):
                Subscription.objects.get_or_create(user=user, project=project)
            row.delete()
