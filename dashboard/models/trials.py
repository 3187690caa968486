"""Trials, and the logs, samples and profiles that are kept on disk beside them."""

from pathlib import Path

from django.db import models

from dashboard.models.fields import Parsed
from dashboard.models.runs import Run
from perfci.system.home import home_dir
from perfci.wire import results


class Trial(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="trials", db_index=False)
    # Trials of earlier attempts are kept, and count for nothing.
    attempt = models.PositiveIntegerField()
    round = models.PositiveIntegerField()
    arm = models.CharField(max_length=32)
    result_json = models.JSONField()

    result = Parsed(results.Trial)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["run", "attempt", "round", "arm"], name="one_trial_per_arm_and_round"
            )
        ]

    @property
    def folder(self) -> Path:
        # Grouped, since some file systems slow down with 100,000 entries in one folder.
        group = home_dir("trials") / f"{self.run_id // 1000:04d}"
        return group / str(self.run_id) / f"{self.attempt}-{self.round}-{self.arm}"

    def files(self) -> dict[str, Path]:
        """By name, such as "server.log" and "samples.npz"."""
        return {path.name: path for path in sorted(self.folder.glob("[!.]*"))}
