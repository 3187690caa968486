"""Resolved requirements, shared so that every worker installs the same packages."""

from django.db import models
from django.utils import timezone


class Lock(models.Model):
    project = models.ForeignKey("Project", models.CASCADE, related_name="locks")
    key = models.CharField(max_length=128)
    family = models.CharField(max_length=128)
    text = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "key"], name="one_lock_per_key")]
        indexes = [models.Index(fields=["project", "family"], name="locks_by_family")]
