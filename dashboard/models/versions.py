"""Which vLLM each commit brought, so that a chart need not read trials to mark upgrades."""

from django.db import models

from dashboard.models.projects import Commit


class ReferenceVersion(models.Model):
    commit = models.ForeignKey(Commit, models.CASCADE, related_name="+", db_index=False)
    scenario = models.CharField(max_length=200)
    version = models.CharField(max_length=100)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["commit", "scenario"], name="one_version_per_commit")
        ]
