"""History: one value per commit."""

from django.db import models
from django.utils import timezone

from dashboard.models.fleet import Testbed
from dashboard.models.investigations import Investigation
from dashboard.models.projects import Commit, Project
from dashboard.models.runs import Run


class Series(models.Model):
    class Role(models.TextChoices):
        SUBJECT = "subject"
        REFERENCE = "reference"
        # In percent, positive when the subject is worse.
        OVERHEAD = "overhead"

    project = models.ForeignKey(Project, models.CASCADE, related_name="series", db_index=False)
    scenario = models.CharField(max_length=200)
    # perfci.suite.fingerprint: a suite edit that changes what is measured starts a new series.
    fingerprint = models.CharField(max_length=64)
    testbed = models.ForeignKey(Testbed, models.PROTECT, related_name="series")
    metric = models.CharField(max_length=64)
    role = models.CharField(max_length=16, choices=Role)
    # The scenario's own words for what was not real; empty if all was.
    simulated = models.TextField(default="")
    # For watched metrics: the SHA of the first commit after each change, in order.
    change_points = models.JSONField(default=list)
    # For watched metrics: one trial's standard deviation in percent, once enough points tell it.
    noise_pct = models.FloatField(null=True)
    # A rough noise_pct, known from the first point on and for overheads too.
    # Plans must not rely on it.
    estimated_noise_pct = models.FloatField(null=True)
    # For watched metrics: the share of trials that are outliers.
    outlier_pct = models.FloatField(null=True)
    # Set whenever its points, their order or its change points change.
    updated_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "scenario", "fingerprint", "testbed", "metric", "role"],
                name="one_series_per_metric_and_role",
            )
        ]

    @classmethod
    def beside(cls, row: "Run | Investigation | Series") -> "models.QuerySet[Series]":
        """Return the series of the row's scenario, as it was then, on the row's testbed."""
        return cls.objects.filter(
            project=row.project_id,
            scenario=row.scenario,
            fingerprint=row.fingerprint,
            testbed=row.testbed_id,
        )

    def on_branch(self) -> "models.QuerySet[Point]":
        """Return the points of the commits on the branch, oldest first."""
        return self.points.filter(commit__position__isnull=False).order_by("commit__position")


class Point(models.Model):
    series = models.ForeignKey(Series, models.CASCADE, related_name="points", db_index=False)
    commit = models.ForeignKey(Commit, models.CASCADE, related_name="points")
    # Null where it was imported.
    run = models.ForeignKey(Run, models.CASCADE, null=True, related_name="points")
    value = models.FloatField()
    # Each round's value, and the least and the greatest of them. An import has none.
    rounds = models.JSONField(default=list)
    low = models.FloatField(null=True)
    high = models.FloatField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["series", "commit"], name="one_point_per_commit")
        ]


class ReferenceVersion(models.Model):
    commit = models.ForeignKey(Commit, models.CASCADE, related_name="+", db_index=False)
    scenario = models.CharField(max_length=200)
    version = models.CharField(max_length=100)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["commit", "scenario"], name="one_version_per_commit")
        ]
