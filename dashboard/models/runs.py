"""Runs: the queue of record, and what came of each."""

import logging
from datetime import timedelta
from pathlib import Path

from django.conf import settings
from django.db import models
from django.utils import timezone
from pydantic import ValidationError

from dashboard.celery import nudge
from dashboard.models.fields import Parsed, ParsedOrNone, as_json
from dashboard.models.fleet import Testbed, Worker
from dashboard.models.projects import Commit, Project
from perfci.system.home import home_dir
from perfci.wire.diagnosis import Diagnosis
from perfci.wire.failures import FAILURE_POLICIES
from perfci.wire.results import (
    Failure,
    Plan,
    Progress,
    Round,
    RunResult,
    Verdict,
    is_left_out,
    whole_rounds,
)

RUNS_PER_GROUP = 1000
# The pause before a run that waits is tried again. It doubles each time.
FIRST_PAUSE = timedelta(seconds=5)
LONGEST_PAUSE = timedelta(minutes=10)
# Only these columns are saved when a run ends, mainly to leave out the plan, which is large.
_WRITTEN_AT_THE_END = (
    *("state", "ended_at", "needs_follow_up", "lease_ends_at", "lost_leases", "gpu_s"),
    *("outcome", "cancel_reason", "progress_json", "verdict_json", "diagnosis_json"),
    *("failure_json", "waiting_for_json", "waiting_since"),
)

log = logging.getLogger(__name__)


class Priority(models.IntegerChoices):
    """Lower goes first."""

    MERGE_GROUP = 5
    OVERDUE_TIP = 10
    PULL_REQUEST = 20
    INVESTIGATION = 30
    TRACK = 40
    BACKFILL = 50


class Run(models.Model):
    """Rounds of one scenario on one worker. Change its state only under its project's lock."""

    class Kind(models.TextChoices):
        TRACK = "track"
        COMPARE = "compare"
        PROFILE = "profile"

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        DONE = "done"
        FAILED = "failed"
        CANCELLED = "cancelled"

    class Trigger(models.TextChoices):
        PUSH = "push"
        PULL_REQUEST = "pull_request"
        NIGHTLY = "nightly"
        MANUAL = "manual"
        INVESTIGATION = "investigation"
        SUITE_EDIT = "suite_edit"
        # With rounds = "auto": its rounds join those of a point that is in doubt.
        MORE_ROUNDS = "more_rounds"

    UNFINISHED = (State.QUEUED, State.RUNNING)

    project = models.ForeignKey(Project, models.CASCADE, related_name="runs", db_index=False)
    # Names the work, where it must not be queued twice.
    key = models.CharField(max_length=400, null=True)
    trigger = models.CharField(max_length=16, choices=Trigger)
    priority = models.PositiveSmallIntegerField(choices=Priority)
    investigation = models.ForeignKey(
        "Investigation", models.SET_NULL, null=True, related_name="runs"
    )
    pull_request = models.PositiveIntegerField(null=True)

    plan_json = models.JSONField()
    # These are copied from the plan, so that claims and lists need not read it.
    kind = models.CharField(max_length=16, choices=Kind)
    scenario = models.CharField(max_length=200)
    fingerprint = models.CharField(max_length=64)
    commit = models.ForeignKey(Commit, models.CASCADE, related_name="runs")
    base = models.ForeignKey(Commit, models.CASCADE, null=True, related_name="+")
    trusted = models.BooleanField()
    gpus = models.PositiveIntegerField(default=0)
    # It takes `gpus` on a host that has any, and the CPU elsewhere.
    gpus_optional = models.BooleanField(default=False)
    # On the simulated device, a run's testbed is its worker's CPU, whatever GPUs the worker has.
    on_simulated_device = models.BooleanField(default=False)
    # The tools and the labels that its worker must have, sorted and joined by commas.
    tools = models.CharField(max_length=100, default="")
    labels = models.CharField(max_length=400, default="")
    # Queued runs of one project that have the same key are claimed together, and share launches.
    launch_key = models.CharField(max_length=64, null=True)
    required_testbed = models.ForeignKey(Testbed, models.PROTECT, null=True, related_name="+")

    state = models.CharField(max_length=16, choices=State, default=State.QUEUED)
    # Counts claims. Only the current attempt may renew the lease or end the run.
    attempt = models.PositiveIntegerField(default=0)
    # The id of each attempt's worker, which may still upload that attempt's trials.
    holders = models.JSONField(default=list)
    # How many runs share the launches of the current attempt, and so its GPU time.
    sharers = models.PositiveSmallIntegerField(default=1)
    lost_leases = models.PositiveSmallIntegerField(default=0)
    worker = models.ForeignKey(Worker, models.SET_NULL, null=True, related_name="runs")
    testbed = models.ForeignKey(Testbed, models.PROTECT, null=True, related_name="runs")
    lease_ends_at = models.DateTimeField(null=True)
    progress_json = models.JSONField(null=True)
    # The whole rounds of the current attempt.
    rounds = models.PositiveIntegerField(default=0)
    queued_at = models.DateTimeField(default=timezone.now)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    # The failure that it waits out, and since when. Both are null once that is over.
    waiting_for_json = models.JSONField(null=True)
    waiting_since = models.DateTimeField(null=True)
    # How often it was queued again, by the cause of each failure.
    retries = models.JSONField(default=dict)
    # The end of its pause, after which it may be claimed again.
    not_before = models.DateTimeField(null=True)
    # Time held, times GPUs held, over the attempts that have ended.
    gpu_s = models.FloatField(default=0)

    # The verdict's outcome, "failed" or "left-out". Empty if none of these applies.
    outcome = models.CharField(max_length=16, default="")
    verdict_json = models.JSONField(null=True)
    diagnosis_json = models.JSONField(null=True)
    failure_json = models.JSONField(null=True)
    cancel_reason = models.TextField(default="")
    # The run has ended, and dashboard.pipeline.run_ended has yet to process it.
    needs_follow_up = models.BooleanField(default=False)
    # Why the last follow-up failed.
    follow_up_error = models.TextField(null=True)

    plan = Parsed(Plan)
    progress = ParsedOrNone(Progress)
    verdict = ParsedOrNone(Verdict)
    diagnosis = ParsedOrNone(Diagnosis)
    failure = ParsedOrNone(Failure)
    waiting_for = ParsedOrNone(Failure)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "key"], name="one_run_per_key")]
        indexes = [
            models.Index(fields=["state", "priority", "id"], name="runs_in_claim_order"),
            models.Index(fields=["project", "-id"], name="runs_newest_first"),
            models.Index(fields=["project", "state", "-id"], name="runs_by_state"),
            models.Index(fields=["project", "kind", "-id"], name="runs_by_kind"),
            models.Index(fields=["project", "scenario", "kind", "-id"], name="runs_by_scenario"),
            models.Index(fields=["project", "pull_request"], name="runs_by_pull_request"),
            models.Index(fields=["project", "ended_at"], name="runs_by_end"),
            models.Index(
                fields=["id"], condition=models.Q(needs_follow_up=True), name="runs_to_follow_up"
            ),
            models.Index(
                fields=["id"], condition=models.Q(waiting_since__isnull=False), name="runs_waiting"
            ),
        ]

    @property
    def url(self) -> str:
        return settings.PUBLIC_URL + self.get_absolute_url()

    def get_absolute_url(self) -> str:
        return f"/runs/{self.pk}/"

    @property
    def simulated(self) -> str | None:
        """What was not real in the run. Its own plan says, since the suite may differ now."""
        return self.plan_json["scenario"].get("simulated") or None

    @property
    def has_readable_plan(self) -> bool:
        """The plan may be damaged, or another release's. Such a run must still be able to end."""
        try:
            return self.plan is not None
        except ValidationError:
            return False

    @property
    def result(self) -> RunResult:
        """The result of a run that has ended, without its trials."""
        parts = {"verdict": self.verdict, "diagnosis": self.diagnosis, "failure": self.failure}
        return RunResult.model_validate({"state": self.state, **parts})

    @property
    def folder(self) -> Path:
        # Grouped, since some file systems slow down with 100,000 entries in one folder.
        return home_dir("trials") / f"{self.pk // RUNS_PER_GROUP:04d}" / str(self.pk)

    def failure_log_path(self, attempt: int) -> Path:
        """The path is laid out like a trial's log, so that it is backed up and pruned likewise."""
        return self.folder / f"{attempt}-0-failure" / "server.log"

    @property
    def failure_log(self) -> Path | None:
        """The whole log of the step that failed, where one was kept."""
        path = self.failure_log_path(self.attempt)
        return path if path.is_file() else None

    def whole_rounds(self) -> list[Round]:
        """Return the current attempt's whole rounds."""
        return whole_rounds([trial.result for trial in self.trials.filter(attempt=self.attempt)])

    @property
    def is_backing_off(self) -> bool:
        return self.not_before is not None and self.not_before > timezone.now()

    def attempt_gpu_s(self) -> float:
        """Return the GPU-seconds that the attempt in progress has used so far."""
        if not (self.started_at and self.lease_ends_at and self.worker and self.worker.gpus):
            return 0
        held = min(timezone.now(), self.lease_ends_at) - self.started_at
        return self.gpus * max(0, held.total_seconds()) / self.sharers

    def claim(self, worker: Worker, sharers: int = 1) -> bool:
        """Claim the run by one conditional update. Return False if another worker was first."""
        now = timezone.now()
        claimed = {
            "state": self.State.RUNNING,
            "attempt": self.attempt + 1,
            "holders": [*self.holders, worker.pk],
            "worker": worker,
            "sharers": sharers,
            "testbed_id": worker.cpu_testbed_id if self.on_simulated_device else worker.testbed_id,
            "lease_ends_at": now + timedelta(seconds=settings.LEASE_S),
            "started_at": now,
            "rounds": 0,
        }
        waiting = Run.objects.filter(pk=self.pk, state=self.State.QUEUED, attempt=self.attempt)
        won = waiting.update(**claimed)
        if won:
            for name, value in claimed.items():
                setattr(self, name, value)
            log.info("run %d: attempt %d started on %s", self.pk, self.attempt, worker.name)
        return bool(won)

    def resume(self) -> bool:
        """Let the attempt that lost its lease go on. Return False unless the run is queued."""
        if self.state != self.State.QUEUED or self.is_backing_off:
            return False
        self.state = self.State.RUNNING
        self.lost_leases = max(0, self.lost_leases - 1)
        # The time until now is in gpu_s already.
        self.started_at = timezone.now()
        self.lease_ends_at = self.started_at + timedelta(seconds=settings.LEASE_S)
        self.save()
        log.info("run %d: attempt %d goes on", self.pk, self.attempt)
        return True

    def hand_back(self) -> None:
        """Queue the run again without using up a retry, since its worker cannot go on."""
        self._end_attempt(self.State.QUEUED)
        self.save()
        log.info("run %d: queued again", self.pk)

    def has_retries_left(self, failure: Failure) -> bool:
        policy = failure.policy
        is_awaited = self.kind == self.Kind.COMPARE and self.investigation_id is None
        limit = (is_awaited and policy.retries_if_awaited) or policy.retries
        return bool(self.retries.get(failure.cause, 0) < limit)

    def retry_after(self, failure: Failure) -> timedelta:
        """Queue it again, and return the pause before it may be claimed."""
        earlier = self.retries.get(failure.cause, 0)
        self.retries[failure.cause] = earlier + 1
        pause = timedelta()
        if failure.policy.backs_off:
            pause = min(FIRST_PAUSE * 2 ** min(earlier, 20), LONGEST_PAUSE)
            self.waiting_for_json = as_json(failure)
            self.waiting_since = self.waiting_since or timezone.now()
            self.not_before = timezone.now() + pause
        self._end_attempt(self.State.QUEUED)
        self.save()
        log.warning("run %d: waits %d s: %s", self.pk, pause.total_seconds(), failure.reason)
        return pause

    def count_rounds(self) -> None:
        """Update the count of whole rounds. Call this when the current attempt gains a trial."""
        self.rounds = len(self.whole_rounds())
        # A new trial shows that the trouble is over, except on a busy host, where trials go on.
        if self.waiting_for and self.waiting_for.cause != "busy-host":
            self.waiting_for_json = self.waiting_since = None
        self.save(update_fields=["rounds", "waiting_for_json", "waiting_since"])

    def lose_lease(self) -> None:
        self.lost_leases += 1
        if self.lost_leases <= FAILURE_POLICIES["worker-lost"].retries:
            self.hand_back()
            return
        reason = (
            f"its worker went silent {self.lost_leases} times. Look in the worker's log, and in "
            "the host's for a process killed for lack of memory."
        )
        failure = Failure(stage="worker", cause="worker-lost", reason=reason)
        self.finish(RunResult(state="failed", failure=failure))

    def finish(self, result: RunResult) -> None:
        self.verdict_json = as_json(result.verdict)
        self.diagnosis_json = as_json(result.diagnosis)
        self.failure_json = as_json(result.failure)
        judged = result.verdict.outcome if result.verdict else ""
        self.outcome = "failed" if result.state == "failed" else judged
        if is_left_out(result.failure):
            self.outcome = "left-out"
        self._end(result.state)

    def cancel(self, reason: str) -> None:
        self.cancel_reason = reason
        self._end(self.State.CANCELLED)
        nudge("follow-up")

    @classmethod
    def skip(cls, pushed: "models.QuerySet[Run]", reason: str) -> None:
        """Cancel queued runs of pushes, in one statement since there may be thousands."""
        pushed.filter(state=cls.State.QUEUED, trigger=cls.Trigger.PUSH).update(
            state=cls.State.CANCELLED,
            cancel_reason=reason,
            ended_at=timezone.now(),
            waiting_for_json=None,
            waiting_since=None,
            # No check or investigation awaits them, so only GPU time can be left to count.
            needs_follow_up=models.Q(gpu_s__gt=0),
        )

    def _end(self, state: str) -> None:
        self._end_attempt(state)
        self.ended_at = timezone.now()
        self.needs_follow_up = True
        self.waiting_for_json = self.waiting_since = None
        self.save(update_fields=_WRITTEN_AT_THE_END)
        log.info("run %d: %s", self.pk, state)

    def _end_attempt(self, state: str) -> None:
        self.gpu_s += self.attempt_gpu_s()
        self.state = state
        self.lease_ends_at = None
        self.progress_json = None
