"""Hardware, the workers and cluster jobs on it, and the service's own processes."""

from collections.abc import Sequence
from datetime import timedelta

from django.db import models
from django.utils import timezone

from dashboard.models.accounts import Token
from dashboard.models.fields import ParsedOrNone, as_json
from dashboard.models.projects import Project
from perfci.wire import results
from perfci.wire.claims import Obstacle

# Workers and the service's processes report every few seconds, and count as gone after this long.
SILENCE = timedelta(seconds=45)
# A worker's `seen_at` is written at most this often, since each write waits for the disk.
SEEN_PRECISION = SILENCE / 3


class Testbed(models.Model):
    __test__ = False

    name = models.CharField(max_length=500, unique=True)
    # Null for imported history, which no worker can rerun.
    hardware_json = models.JSONField(null=True)
    # Runs whose engine fell back on other kernels get a variant of their hardware's testbed.
    variant_of = models.ForeignKey("self", models.PROTECT, null=True, related_name="variants")

    hardware = ParsedOrNone(results.Testbed)

    @classmethod
    def of(cls, hardware: results.Testbed, formerly: "Testbed | None" = None) -> "Testbed":
        """Return the row for this hardware. `formerly` is its worker's testbed until now."""
        name, defaults = hardware.name[:500], {"hardware_json": as_json(hardware)}
        if formerly and formerly._lacks_only_limits_of(hardware):
            # Complete the old row, so that its series go on. Only the worker knows its CPU limits.
            is_free = not cls.objects.filter(name=name).exclude(pk=formerly.pk).exists()
            if is_free:
                cls.objects.filter(pk=formerly.pk).update(name=name, **defaults)
        return cls.objects.get_or_create(name=name, defaults=defaults)[0]

    def _lacks_only_limits_of(self, hardware: results.Testbed) -> bool:
        """Releases before 0.3 stored a testbed without its CPU affinity and quota."""
        stored = self.hardware_json or {}
        is_same = stored.items() <= as_json(hardware).items()
        return bool(stored) and "cpu_quota" not in stored and is_same

    def without_kernels(self, names: Sequence[str]) -> "Testbed":
        """Return the testbed for runs on this hardware whose engine lacked those kernels."""
        whole = self.variant_of or self
        name = f"{whole.name}, without {' or '.join(sorted(names))}"[:500]
        defaults = {"hardware_json": whole.hardware_json, "variant_of": whole}
        return Testbed.objects.get_or_create(name=name, defaults=defaults)[0]


class Worker(models.Model):
    """A process that takes runs. A dispatcher is one too, and stands for its cluster's nodes."""

    # Chosen by the worker and kept in its PERFCI_HOME, so that it outlasts a restart.
    identity = models.CharField(max_length=64)
    token = models.ForeignKey(Token, models.PROTECT, related_name="workers")
    name = models.CharField(max_length=200)
    # Null for a dispatcher.
    testbed = models.ForeignKey(Testbed, models.PROTECT, null=True, related_name="workers")
    # The testbed of its runs on the simulated device. Each offer sets it.
    cpu_testbed = models.ForeignKey(Testbed, models.PROTECT, null=True, related_name="+")
    # The indices of the GPUs that it offers.
    gpus = models.JSONField(default=list)
    sandbox = models.BooleanField(default=False)
    missing_tools = models.JSONField(default=list)
    labels = models.JSONField(default=list)
    # A drained worker finishes the run that it holds, and is given no more.
    drained = models.BooleanField(default=False)
    version = models.CharField(max_length=100, default="")
    seen_at = models.DateTimeField(default=timezone.now)
    # After a run meets an outage, the worker briefly skips its project, so that others get a turn.
    avoided_project = models.ForeignKey("Project", models.SET_NULL, null=True, related_name="+")
    avoided_until = models.DateTimeField(null=True)
    # It takes one run and leaves, as a cluster's job does.
    once = models.BooleanField(default=False)
    obstacle_json = models.JSONField(null=True)

    # Only a dispatcher has these. See perfci.wire.dispatch.DispatchReport.
    cluster = models.CharField(max_length=16, default="")
    max_jobs = models.PositiveIntegerField(default=0)
    session = models.CharField(max_length=32, default="")
    # The ids of the testbeds that its jobs have run on.
    job_testbeds = models.JSONField(default=list)

    obstacle = ParsedOrNone(Obstacle)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["token", "identity"], name="one_worker_per_identity")
        ]

    @classmethod
    def present(cls) -> "models.QuerySet[Worker]":
        """Return the workers that are here and will ask for more runs."""
        return cls.expected().filter(seen_at__gt=timezone.now() - SILENCE)

    @classmethod
    def expected(cls) -> "models.QuerySet[Worker]":
        """Return the workers that ought to be here. Revoking its token retires a worker."""
        return cls.objects.filter(once=False, token__revoked_at=None)

    def drain(self) -> None:
        self.drained = True
        self.save(update_fields=["drained"])

    def resume(self) -> None:
        self.drained = False
        self.save(update_fields=["drained"])

    def avoid(self, project_id: int, pause: timedelta) -> None:
        self.avoided_project_id, self.avoided_until = project_id, timezone.now() + pause
        self.save(update_fields=["avoided_project", "avoided_until"])

    def note_job_testbeds(self, job_worker: "Worker") -> None:
        """Record where a job ran, so that its dispatcher gets the runs that need that testbed."""
        seen = {*self.job_testbeds, job_worker.testbed_id, job_worker.cpu_testbed_id}
        if len(seen) > len(self.job_testbeds):
            self.job_testbeds = sorted(seen)
            self.save(update_fields=["job_testbeds"])

    @property
    def role(self) -> str:
        return "dispatcher" if self.cluster else "worker"

    @property
    def is_present(self) -> bool:
        return timezone.now() - self.seen_at < SILENCE


class ClusterJob(models.Model):
    """A job on Slurm or Kubernetes. It has a token of its own, which can claim only its run."""

    class Hold(models.TextChoices):
        """What waits until `retry_at`, after a job that achieved nothing."""

        # The job never reached the service, so any other with as many GPUs would fare the same.
        SIZE = "size"
        RUN = "run"

    token = models.OneToOneField(Token, models.CASCADE, related_name="cluster_job")
    dispatcher = models.ForeignKey(Worker, models.SET_NULL, null=True, related_name="jobs")
    run = models.ForeignKey("Run", models.SET_NULL, null=True, related_name="cluster_jobs")
    name = models.CharField(max_length=63, unique=True)
    # A copy of its run's `gpus`.
    gpus = models.PositiveIntegerField()
    # The attempt that it claimed.
    attempt = models.PositiveIntegerField(null=True)
    # As its dispatcher last reported them. The state is empty until the first report.
    cluster_id = models.CharField(max_length=100, default="")
    state = models.CharField(max_length=16, default="")
    detail = models.TextField(default="")
    # Why its worker could not take the run.
    misfit = models.TextField(default="")
    ordered_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)
    # Set back to null once a later job has got further than this one.
    holds = models.CharField(max_length=8, choices=Hold, null=True)
    retry_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["id"], condition=models.Q(ended_at=None), name="open_jobs"),
            models.Index(fields=["id"], condition=~models.Q(holds=None), name="holding_jobs"),
        ]

    @classmethod
    def open(cls) -> "models.QuerySet[ClusterJob]":
        return cls.objects.filter(ended_at=None)

    @classmethod
    def holding(cls) -> "models.QuerySet[ClusterJob]":
        return cls.objects.exclude(holds=None).order_by("pk")

    @property
    def title(self) -> str:
        cluster = self.dispatcher.cluster if self.dispatcher else "Cluster"
        return f"{cluster} job {self.cluster_id or self.name}"

    @property
    def outcome(self) -> str:
        """Say how a job that achieved nothing ended."""
        if self.state == "refused":
            return f"The cluster refused its job: {self.detail}"
        if self.misfit:
            return f"{self.title} could not take the run. {self.misfit}"
        before = "its worker reached the service" if self.holds == "size" else "a round was whole"
        return f"{self.title} ended before {before}: {self.detail}"

    def end(self) -> None:
        self.ended_at = timezone.now()
        self.token.revoke()
        self.save()


class Heartbeat(models.Model):
    """When one part of the service, "web" or "scheduler", last reached the database."""

    part = models.CharField(max_length=32, primary_key=True)
    at = models.DateTimeField()
    unbroken_since = models.DateTimeField()


class GpuDay(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="gpu_days", db_index=False)
    # The day on which the runs ended.
    day = models.DateField()
    gpu_s = models.FloatField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "day"], name="one_row_per_day")]


class Lock(models.Model):
    project = models.ForeignKey("Project", models.CASCADE, related_name="locks")
    key = models.CharField(max_length=128)
    family = models.CharField(max_length=128)
    text = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "key"], name="one_lock_per_key")]
        indexes = [models.Index(fields=["project", "family"], name="locks_by_family")]
