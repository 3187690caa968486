"""Messages that must leave, written in the same transaction as what they report."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from django.db import models
from django.utils import timezone

from dashboard.models.projects import Project

# A message that has failed for this long counts as stuck.
STUCK_AFTER = timedelta(minutes=5)

MessageState = Literal["waiting", "sent", "dropped"]


class Outbox(models.Model):
    class Channel(models.TextChoices):
        MAIL = "mail"
        GITHUB = "github", "GitHub"
        SLACK = "slack"

    class Fault(models.TextChoices):
        # The server is out of reach or failing, which may pass by itself.
        OUTAGE = "outage"
        # The server refuses perfci's sender, sign-in or message, which somebody must correct.
        REFUSED = "refused"
        # Only this recipient's mailbox cannot take mail just now.
        MAILBOX = "mailbox"

    # Says what is reported, and to whom, so that nothing is sent twice.
    key = models.CharField(max_length=500, unique=True)
    channel = models.CharField(max_length=32, choices=Channel)
    # Chooses, in dashboard.notify.delivery, the function that writes and sends it.
    kind = models.CharField(max_length=32, default="")
    project = models.ForeignKey(Project, models.CASCADE, null=True, related_name="+")
    recipient = models.TextField(default="")
    # Why a mail goes to that address; see dashboard.notify.addressing.
    roles = models.JSONField(default=list)
    # The subject is written again when the message is sent.
    subject = models.TextField(default="")
    payload = models.JSONField()
    # A reply waits for the message that it follows.
    follows = models.ForeignKey("self", models.CASCADE, null=True, related_name="+")
    # Counts changes to a report that is kept up to date, so that none is lost during a send.
    revision = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)
    attempts = models.PositiveIntegerField(default=0)
    next_try_at = models.DateTimeField(default=timezone.now)
    # Until then one sender holds the message, and no other may send it.
    held_until = models.DateTimeField(default=timezone.now)
    last_error = models.TextField(default="")
    fault = models.CharField(max_length=16, choices=Fault, default="")
    # When it left the outbox: delivered, unless `dropped_because` says why not.
    sent_at = models.DateTimeField(null=True)
    dropped_because = models.TextField(default="")

    class Meta:
        indexes = [
            models.Index(
                fields=["next_try_at"], condition=models.Q(sent_at=None), name="outbox_unsent"
            )
        ]

    @property
    def state(self) -> MessageState:
        if self.sent_at is None:
            return "waiting"
        return "dropped" if self.dropped_because else "sent"

    @classmethod
    def in_state(cls, state: MessageState) -> "models.QuerySet[Outbox]":
        if state == "waiting":
            return cls.objects.filter(sent_at=None)
        left = cls.objects.exclude(sent_at=None)
        return (
            left.filter(dropped_because="") if state == "sent" else left.exclude(dropped_because="")
        )

    @classmethod
    def about_alert(cls, pk: int) -> "models.QuerySet[Outbox]":
        """Return every message about an alert, by the topics in dashboard.notify.alerts."""
        return cls.objects.filter(key__regex=rf"^(alert|assignment|(relapse/)?recovery)/{pk}/")

    @classmethod
    def stuck(cls) -> "models.QuerySet[Outbox]":
        since = timezone.now() - STUCK_AFTER
        return cls.objects.filter(sent_at=None, attempts__gt=0, created_at__lt=since)


@dataclass(frozen=True)
class Problem:
    """Something that is wrong just now. One that lasts is stored and announced as a Notice."""

    # Names the problem for as long as it lasts.
    key: str
    # None where it concerns the whole service.
    project: Project | None
    # Anyone may read the headline. The detail may name hosts and addresses.
    headline: str
    detail: str
    # The page that shows more.
    path: str
    # The sentence that announces its end.
    cleared: str = ""
    # How long it must last before a notice is sent.
    notice_after: timedelta = timedelta()
    # When it began. Where that is not known, it counts from when it was first seen.
    since: datetime | None = None


class Notice(models.Model):
    # The key names the problem, which has one notice for as long as it lasts.
    key = models.CharField(max_length=400)
    # Null where it concerns the whole service.
    project = models.ForeignKey(Project, models.CASCADE, null=True, related_name="notices")
    headline = models.TextField()
    detail = models.TextField()
    # What to say once it is over, such as "The queue is moving again.".
    cleared_headline = models.TextField(default="")
    # The page that shows more.
    path = models.TextField()
    seen_at = models.DateTimeField(default=timezone.now)
    # Null until it has lasted long enough to tell people.
    announced_at = models.DateTimeField(null=True)
    cleared_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["key"], condition=models.Q(cleared_at=None), name="one_notice_per_trouble"
            )
        ]

    @classmethod
    def unresolved(cls) -> "models.QuerySet[Notice]":
        return cls.objects.filter(announced_at__isnull=False, cleared_at=None)
