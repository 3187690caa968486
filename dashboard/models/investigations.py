"""One suspicion, pursued through runs to a finding."""

from datetime import datetime, timedelta

from django.db import models
from django.utils import timezone

from dashboard.models.fields import Parsed, as_json
from dashboard.models.fleet import Testbed
from dashboard.models.projects import Commit, Project
from dashboard.models.runs import Run
from perfci.investigation.model import Question, Step
from perfci.wire.results import Plan

# The pauses before an unresolved regression is tried again. Failed runs cost little, so they get
# more tries than inconclusive ones, which ran until max_rounds.
_PAUSES_AFTER_FAILURE = [timedelta(minutes=minutes) for minutes in (1, 10, 60, 6 * 60, 24 * 60)]
_PAUSES_IF_INCONCLUSIVE = [timedelta(hours=1), timedelta(days=1)]


class Investigation(models.Model):
    class Kind(models.TextChoices):
        REGRESSION = "regression"
        BUDGET = "budget"
        RECOVERY = "recovery"

    class State(models.TextChoices):
        OPEN = "open"
        CONFIRMED = "confirmed"
        # Fresh trials did not confirm the suspicion.
        DISMISSED = "dismissed"
        # Fresh trials were inconclusive, or could not run.
        UNRESOLVED = "unresolved"
        CANCELLED = "cancelled"

    project = models.ForeignKey(Project, models.CASCADE, related_name="investigations")
    kind = models.CharField(max_length=16, choices=Kind)
    scenario = models.CharField(max_length=200)
    fingerprint = models.CharField(max_length=64)
    testbed = models.ForeignKey(Testbed, models.PROTECT, related_name="investigations")
    # The ends of its range. In a recovery `good` is still bad, and `bad` is the hoped-for fix.
    good = models.ForeignKey(Commit, models.CASCADE, null=True, related_name="+")
    bad = models.ForeignKey(Commit, models.CASCADE, related_name="+")
    # Frozen while it is open, so that neither a suite edit nor a forced push changes the question.
    question_json = models.JSONField(default=dict)
    shas = models.JSONField(default=list)
    state = models.CharField(max_length=16, choices=State, default=State.OPEN)
    # A sentence: what its run is for, or why it was dismissed or is unresolved.
    note = models.TextField(default="")
    findings_json = models.JSONField(default=list)
    opened_at = models.DateTimeField(default=timezone.now)
    closed_at = models.DateTimeField(null=True)
    # How often it has been opened, and when it will be again if it is unresolved.
    tries = models.PositiveSmallIntegerField(default=1)
    retry_at = models.DateTimeField(null=True)
    # It was cancelled because its scenario left the suite, and resumes if that comes back.
    is_shelved = models.BooleanField(default=False, db_default=False)

    question = Parsed(Question)

    class Meta:
        indexes = [models.Index(fields=["project", "state"], name="investigations_by_state")]

    @property
    def is_unresolved(self) -> bool:
        """An investigation still counts as unresolved while it is being tried again."""
        is_retried = self.state == self.State.OPEN and self.tries > 1
        return self.state == self.State.UNRESOLVED or is_retried

    def runs_of(self, plan: Plan) -> models.QuerySet[Run]:
        """Return the run that carries out one of this investigation's plans, if it was queued."""
        return self.runs.filter(
            kind=plan.kind, commit__sha=plan.head, base__sha=plan.base, plan_json__seed=plan.seed
        )

    def take_step(self, step: Step) -> None:
        self.note = step.note
        self.findings_json = [as_json(finding) for finding in step.findings]
        self.state = self.State.CONFIRMED if step.state == "finished" else step.state
        if self.state == self.State.UNRESOLVED and self._ended_by_cancelling():
            self.state = self.State.CANCELLED
        self.closed_at = None if self.state == self.State.OPEN else timezone.now()
        self.retry_at = self._next_try_at()
        self.save(update_fields=["note", "findings_json", "state", "closed_at", "retry_at"])

    def reopen(self, question: Question) -> None:
        """Try again. The question needs a new seed, or the earlier runs would answer it."""
        self.question_json = as_json(question)
        self.state, self.closed_at, self.retry_at = self.State.OPEN, None, None
        self.tries += 1
        self.save(update_fields=["question_json", "state", "closed_at", "retry_at", "tries"])

    def give_up(self, reason: str) -> None:
        """Cancel an unresolved investigation that is not worth another try."""
        self.state, self.note, self.retry_at = self.State.CANCELLED, reason, None
        self.save(update_fields=["state", "note", "retry_at"])

    def shelve(self) -> None:
        self.closed_at, self.is_shelved = self.closed_at or timezone.now(), True
        self.save(update_fields=["closed_at", "is_shelved"])
        self.give_up("Its scenario was removed from the suite.")

    def _ended_by_cancelling(self) -> bool:
        """Tell whether its last run was cancelled. The search has gone past any earlier one."""
        return self.runs.order_by("id").values_list("state", flat=True).last() == "cancelled"

    def _next_try_at(self) -> datetime | None:
        """Only regressions are retried. Later points raise breaches and recoveries again."""
        if self.state != self.State.UNRESOLVED or self.kind != self.Kind.REGRESSION:
            return None
        last_outcome = self.runs.order_by("id").values_list("outcome", flat=True).last()
        pauses = _PAUSES_AFTER_FAILURE if last_outcome == "failed" else _PAUSES_IF_INCONCLUSIVE
        return timezone.now() + pauses[self.tries - 1] if self.tries <= len(pauses) else None
