"""Hardware, the workers on it, and the service's own processes."""

from datetime import timedelta

from django.db import models
from django.utils import timezone

from dashboard.models.accounts import Token
from dashboard.models.fields import ParsedOrNone, as_json
from perfci.wire import results

# Several missed beats: workers and the service's processes are heard every few seconds.
SILENCE = timedelta(seconds=45)
# A worker's `seen_at` is written no more often, since each write waits for the disk.
SEEN_PRECISION = SILENCE / 3


class Testbed(models.Model):
    __test__ = False

    name = models.CharField(max_length=500, unique=True)
    # Null for imported history, which no worker can rerun.
    hardware_json = models.JSONField(null=True)

    hardware = ParsedOrNone(results.Testbed)

    @classmethod
    def of(cls, hardware: results.Testbed) -> "Testbed":
        defaults = {"hardware_json": as_json(hardware)}
        return cls.objects.get_or_create(name=hardware.name[:500], defaults=defaults)[0]


class Worker(models.Model):
    # Chosen by the worker and kept in its PERFCI_HOME, so that it outlasts a restart.
    identity = models.CharField(max_length=64)
    token = models.ForeignKey(Token, models.PROTECT, related_name="workers")
    name = models.CharField(max_length=200)
    testbed = models.ForeignKey(Testbed, models.PROTECT, related_name="workers")
    # The testbed of its runs on the simulated device. Each offer sets it.
    cpu_testbed = models.ForeignKey(Testbed, models.PROTECT, null=True, related_name="+")
    # The indices of the GPUs that it offers.
    gpus = models.JSONField(default=list)
    sandbox = models.BooleanField(default=False)
    labels = models.JSONField(default=list)
    # It finishes the run that it holds, and is given no more.
    drained = models.BooleanField(default=False)
    version = models.CharField(max_length=100, default="")
    seen_at = models.DateTimeField(default=timezone.now)
    # After an outage it passes over that project for a moment, so that others get their turn.
    avoided_project = models.ForeignKey("Project", models.SET_NULL, null=True, related_name="+")
    avoided_until = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["token", "identity"], name="one_worker_per_identity")
        ]

    @classmethod
    def present(cls) -> "models.QuerySet[Worker]":
        return cls.objects.filter(seen_at__gt=timezone.now() - SILENCE)

    def drain(self) -> None:
        self.drained = True
        self.save(update_fields=["drained"])

    def resume(self) -> None:
        self.drained = False
        self.save(update_fields=["drained"])

    def avoid(self, project_id: int, pause: timedelta) -> None:
        self.avoided_project_id, self.avoided_until = project_id, timezone.now() + pause
        self.save(update_fields=["avoided_project", "avoided_until"])

    @property
    def is_present(self) -> bool:
        return timezone.now() - self.seen_at < SILENCE


class Heartbeat(models.Model):
    """When one part of the service, "web" or "scheduler", last reached the database."""

    part = models.CharField(max_length=32, primary_key=True)
    at = models.DateTimeField()
    unbroken_since = models.DateTimeField()
