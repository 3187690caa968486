"""Findings that people must hear of, and what became of each."""

from django.conf import settings
from django.db import models, transaction
from django.utils import timezone

from dashboard.celery import nudge
from dashboard.models.accounts import User
from dashboard.models.fields import ParsedOrNone
from dashboard.models.investigations import Investigation
from dashboard.models.projects import Commit, Project
from dashboard.models.runs import Run
from perfci.errors import BadInput
from perfci.investigation.model import Finding
from perfci.wire.diagnosis import Cause, Diagnosis
from perfci.wording.findings import package_sentence


class Alert(models.Model):
    """There is one alert for each culprit, however many metrics and scenarios it moved."""

    class Kind(models.TextChoices):
        REGRESSION = "regression"
        BUDGET = "budget"
        # Found in imported history, which no worker can rerun.
        UNCONFIRMED = "unconfirmed"

    class State(models.TextChoices):
        OPEN = "open"
        ACKNOWLEDGED = "acknowledged"
        ACCEPTED = "accepted"
        FALSE_ALARM = "false_alarm"
        RESOLVED = "resolved"

    # The states in which an alert still waits for a fix.
    ACTIVE = (State.OPEN, State.ACKNOWLEDGED)

    project = models.ForeignKey(Project, models.CASCADE, related_name="alerts")
    kind = models.CharField(max_length=16, choices=Kind)
    state = models.CharField(max_length=16, choices=State, default=State.OPEN)
    # True for a budget breach that was accepted only because the regression that caused it was.
    is_accepted_with_cause = models.BooleanField(default=False, db_default=False)
    # It got worse after `good` and by `bad`. A budget may be breached with no good commit known.
    good = models.ForeignKey(Commit, models.CASCADE, null=True, related_name="+")
    bad = models.ForeignKey(Commit, models.CASCADE, related_name="+")
    # The same commit as `bad`, once the range is down to one commit.
    culprit = models.ForeignKey(Commit, models.CASCADE, null=True, related_name="alerts")
    # The commits just before `bad` could not run: say "first measurable at", not "since".
    first_measurable = models.BooleanField(default=False)
    # What got worse, in words: "mean TTFT 6.7% slower".
    summary = models.TextField(default="")
    causes_json = models.JSONField(default=list)
    # The finding that opened it, for perfci.wording. Its SHAs predate any forced push.
    finding_json = models.JSONField(null=True)
    # The compare run that confirmed it first; its plan and verdict hold the figures.
    run = models.ForeignKey(Run, models.RESTRICT, null=True, related_name="+")
    # Each scenario's confirming compare run, and the profile runs behind the causes.
    evidence = models.ManyToManyField(Run, related_name="alerts")
    investigations = models.ManyToManyField(Investigation, related_name="alerts")
    # Where one changed pin accounts for it: "name==version", and the version before.
    package = models.TextField(default="")
    package_before = models.TextField(default="")
    # The culprit that runs confirmed, where a person has since named another.
    measured_culprit = models.ForeignKey(Commit, models.SET_NULL, null=True, related_name="+")
    assignee = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    resolved_by = models.ForeignKey(Commit, models.SET_NULL, null=True, related_name="+")
    issue_url = models.URLField(max_length=500, default="")
    opened_at = models.DateTimeField(default=timezone.now)
    resolved_at = models.DateTimeField(null=True)

    finding = ParsedOrNone(Finding)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "kind", "culprit"], name="one_alert_per_culprit"
            )
        ]
        indexes = [models.Index(fields=["project", "state"], name="alerts_by_state")]

    @property
    def causes(self) -> list[Cause]:
        """Its causes, the likeliest first."""
        return [Cause.model_validate(cause) for cause in self.causes_json]

    @property
    def diagnosis(self) -> Diagnosis:
        return Diagnosis(causes=tuple(self.causes))

    @property
    def changed_pin(self) -> str:
        """A sentence on the one changed pin that accounts for it, or "" if there is none."""
        return package_sentence(self.package, self.package_before)

    @property
    def simulated(self) -> str | None:
        """What was not real in the run that confirmed it."""
        return self.run.simulated if self.run else None

    @property
    def confirming_runs(self) -> models.QuerySet[Run]:
        return self.evidence.filter(kind=Run.Kind.COMPARE)

    def investigations_in(self, scenario: str, testbed_id: int) -> models.QuerySet[Investigation]:
        return self.investigations.filter(scenario=scenario, testbed=testbed_id)

    @property
    def url(self) -> str:
        return settings.PUBLIC_URL + self.get_absolute_url()

    def get_absolute_url(self) -> str:
        return f"/alerts/{self.pk}/"

    @transaction.atomic
    def announce(self) -> None:
        """Have the alert mailed. Call this once, when it and its evidence are stored."""
        self.record_event_to_announce(AlertEvent.News.OPENED, "opened", at=self.opened_at)

    def record_event_to_announce(self, news: str, event: str, **columns: object) -> None:
        """Add an event to its history, which dashboard.pipeline.alert_news will mail."""
        self.history.create(event=event, pending_news=news, **columns)
        nudge("follow-up")

    def acknowledge(self, user: User | None = None, note: str = "") -> None:
        self._triage(self.State.ACKNOWLEDGED, "acknowledged", user, note)

    def accept(self, user: User | None = None, note: str = "") -> None:
        self._triage(self.State.ACCEPTED, "accepted", user, note)

    def mark_false_alarm(self, user: User | None = None, note: str = "") -> None:
        self._triage(self.State.FALSE_ALARM, "marked a false alarm", user, note)

    def reopen(self, user: User | None = None, note: str = "") -> None:
        self._triage(self.State.OPEN, "reopened", user, note)

    def accept_with(self, cause: "Alert") -> None:
        """Accept this breach with its regression, unless a person has reopened it since."""
        accepted = cause.history.filter(event="accepted").last()
        if not self.history.filter(event="reopened", pk__gt=accepted.pk if accepted else 0):
            self.accept(note=f"Alert {cause.pk}, which caused it, was accepted.")
            self.is_accepted_with_cause = True
            self.save(update_fields=["is_accepted_with_cause"])

    def undo_acceptance_with(self, cause: "Alert") -> None:
        """Return this breach to the state that it had before its regression was accepted."""
        is_acknowledged = self._last_active_state() == self.State.ACKNOWLEDGED
        undo = self.acknowledge if is_acknowledged else self.reopen
        undo(note=f"Alert {cause.pk}, which caused it, is no longer accepted.")

    def add_note(self, user: User | None, note: str) -> None:
        """A note that repeats its author's last event was sent twice, and is stored once."""
        last = self.history.last()
        if not (last and (last.user, last.note) == (user, note)):
            self.history.create(event="noted", user=user, note=note)

    @transaction.atomic
    def link_issue(self, user: User | None, url: str) -> None:
        self.issue_url = url
        self.save(update_fields=["issue_url"])
        self.history.create(event="linked" if url else "unlinked", user=user, note=url)

    @transaction.atomic
    def assign(self, user: User | None, assignee: User | None) -> None:
        self.assignee = assignee
        self.save(update_fields=["assignee"])
        if assignee:
            self.history.create(event="assigned", user=user, note=assignee.username)
        else:
            self.history.create(event="unassigned", user=user)

    @transaction.atomic
    def correct_culprit(self, user: User | None, culprit: Commit, parent: Commit | None) -> None:
        note = f"from {self.bad.short_sha} to {culprit.short_sha}"
        is_undo = culprit == self.measured_culprit
        self.measured_culprit = None if is_undo else self.measured_culprit or self.bad
        self.culprit = self.bad = culprit
        self.good = parent
        self.first_measurable = is_undo and bool(self.finding and self.finding.first_measurable)
        self.save(update_fields=["measured_culprit", "culprit", "bad", "good", "first_measurable"])
        self.history.create(event="corrected", user=user, note=note)

    @transaction.atomic
    def resolve(self, commit: Commit | None, note: str = "") -> None:
        """Close the alert. `commit` is the fix, or None if a suite edit or forced push ended it."""
        unresolved = Alert.objects.filter(pk=self.pk, resolved_at=None)
        # A state that a person chose is kept, since the false-alarm rate is computed from it.
        was_active = unresolved.filter(state__in=self.ACTIVE).update(state=self.State.RESOLVED)
        if unresolved.update(resolved_by=commit, resolved_at=timezone.now()):
            self.refresh_from_db()
            self.record_event_to_announce(
                AlertEvent.News.RESOLVED if was_active else "", "resolved", note=note
            )

    def withdraw_acceptance(self, note: str) -> None:
        """Reopen and mail it, because more has regressed than its pull request accepted."""
        self.state = self.State.OPEN
        self.save(update_fields=["state"])
        self.record_event_to_announce(AlertEvent.News.OPENED, "reopened", note=note)

    def relapse(self, note: str) -> None:
        """Reopen a resolved alert that is confirmed again."""
        # If no commit had fixed it, an earlier acknowledgement still holds.
        self.state = self.State.OPEN if self.resolved_by_id else self._last_active_state()
        self.resolved_at = self.resolved_by = None
        self.save(update_fields=["state", "resolved_at", "resolved_by"])
        event = "reopened" if self.state == self.State.OPEN else "acknowledged"
        self.record_event_to_announce(AlertEvent.News.RELAPSED, event, note=note)

    def undo_resolution(self, note: str) -> None:
        """Undo a suite edit's closing of an alert that was accepted or marked a false alarm."""
        self.resolved_at = None
        self.save(update_fields=["resolved_at"])
        self.history.create(event="restored", note=note)

    def narrow_to(self, culprit: Commit, parent: Commit) -> None:
        self.culprit = self.bad = culprit
        self.good, self.first_measurable = parent, False
        self.save(update_fields=["culprit", "bad", "good", "first_measurable"])
        self.history.create(event="narrowed", note=f"to {culprit.short_sha}")

    def move_to(self, new: Commit) -> None:
        """Follow a forced push that rewrote the alert's commit as `new`."""
        note = f"a forced push turned {self.bad.short_sha} into {new.short_sha}"
        if self.culprit:
            self.culprit = new
            self.good = self.project.commits.filter(sha=new.parent).first()
        self.bad = new
        self.save(update_fields=["culprit", "good", "bad"])
        self.history.create(event="moved", note=note)

    def _last_active_state(self) -> str:
        last = self.history.filter(event__in=["acknowledged", "reopened"]).last()
        return self.State.ACKNOWLEDGED if last and last.event == "acknowledged" else self.State.OPEN

    @transaction.atomic
    def _triage(self, state: str, event: str, user: User | None, note: str) -> None:
        movable = Alert.objects.filter(pk=self.pk, resolved_at=None).exclude(state=state)
        movable = movable.exclude(state=self.State.RESOLVED)
        moved = movable.update(state=state, is_accepted_with_cause=False)
        self.refresh_from_db(fields=["state", "resolved_at", "is_accepted_with_cause"])
        if moved:
            self.history.create(event=event, user=user, note=note)
        elif self.resolved_at or self.state == self.State.RESOLVED:
            raise BadInput(f"alert {self.pk} is resolved, so it cannot be {event}.")
        elif note:
            self.add_note(user, note)


class AlertEvent(models.Model):
    class News(models.TextChoices):
        OPENED = "opened"
        RESOLVED = "resolved"
        RELAPSED = "relapsed"

    alert = models.ForeignKey(Alert, models.CASCADE, related_name="history")
    event = models.CharField(max_length=32)
    # Null where perfci itself acted, or someone with no account here.
    user = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    note = models.TextField(default="")
    at = models.DateTimeField(default=timezone.now)
    # The kind of mail that this event still needs. Empty once that is queued, or if it needs none.
    pending_news = models.CharField(max_length=16, choices=News, default="")

    class Meta:
        ordering = ["id"]
        indexes = [
            models.Index(fields=["id"], condition=~models.Q(pending_news=""), name="news_pending")
        ]
