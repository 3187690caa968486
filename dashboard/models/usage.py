"""GPU time by day, added up as runs end so that no page sums over runs."""

from django.db import models

from dashboard.models.projects import Project


class GpuDay(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="gpu_days", db_index=False)
    # The day on which the runs ended.
    day = models.DateField()
    gpu_s = models.FloatField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "day"], name="one_row_per_day")]
