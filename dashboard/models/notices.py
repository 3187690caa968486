"""Problems in perfci's own health."""

from django.db import models
from django.utils import timezone

from dashboard.models.projects import Project


class Notice(models.Model):
    # Names the problem, which has one notice for as long as it lasts.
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
