"""Trials, and the logs, samples and profiles that are kept on disk beside them."""

from pathlib import Path

from django.db import models

from dashboard.models.fields import Parsed
from dashboard.models.runs import Run
from perfci.wire import results


class Trial(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="trials", db_index=False)
    # Only the current attempt's trials count. Trials that it resumes are moved to it.
    attempt = models.PositiveIntegerField()
    # The attempt that measured this trial, if the trial was moved to a later one.
    measured_in = models.PositiveIntegerField(null=True)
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
        made_in = self.measured_in or self.attempt
        return Run(pk=self.run_id).folder / f"{made_in}-{self.round}-{self.arm}"

    def files(self) -> dict[str, Path]:
        """Return the trial's files by name, such as "server.log" and "samples.npz"."""
        return {path.name: path for path in sorted(self.folder.glob("[!.]*"))}
