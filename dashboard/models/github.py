"""What GitHub told us, and the pull requests that we check."""

from typing import Literal

from django.conf import settings
from django.db import models
from django.utils import timezone

from dashboard.models.projects import Commit, Project
from dashboard.models.runs import Run

PullState = Literal["open", "closed", "merged"]


class Delivery(models.Model):
    """An event that a webhook brought or that polling found."""

    class State(models.TextChoices):
        WAITING = "waiting"
        HANDLED = "handled"
        IGNORED = "ignored"
        FAILED = "failed"

    # GitHub's X-GitHub-Delivery. Empty where polling found it.
    guid = models.CharField(max_length=100, default="")
    # The same for every copy of one event.
    key = models.CharField(max_length=64, unique=True)
    event = models.CharField(max_length=100)
    # owner/repository, in lower case.
    repository = models.CharField(max_length=200)
    title = models.TextField(default="")
    # The fields that perfci reads, as JSON text: PostgreSQL's JSON refuses some strings.
    payload = models.TextField(default="")
    received_at = models.DateTimeField(default=timezone.now, db_index=True)
    state = models.CharField(max_length=16, choices=State, default=State.WAITING)
    # What it caused, why it was ignored, or what it waits for.
    note = models.TextField(default="")
    runs = models.ManyToManyField(Run, related_name="+")
    attempts = models.PositiveIntegerField(default=0)
    next_try_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [
            models.Index(
                fields=["id"], condition=models.Q(state="waiting"), name="deliveries_waiting"
            )
        ]


class GitHubPoll(models.Model):
    """How far polling has read a project's pull requests and comments."""

    project = models.OneToOneField(Project, models.CASCADE, related_name="github_poll")
    # The repository that was read, in lower case. Polling starts anew when the suite names another.
    repository = models.CharField(max_length=200, default="")
    tried_at = models.DateTimeField(null=True)
    # Null until the pull requests that were open before perfci came have been noted.
    listed_at = models.DateTimeField(null=True)
    comments_since = models.DateTimeField()
    error = models.TextField(default="")

    @classmethod
    def failing(cls) -> "list[GitHubPoll]":
        """Return the polls whose last try failed, unless polling has been turned off since."""
        polls = cls.objects.exclude(error="").exclude(project__github="")
        polls = polls.filter(project__paused_at=None).select_related("project")
        return [poll for poll in polls if settings.GITHUB and poll.project.options.poll_s]


class _CurrentRepositoryManager(models.Manager["PullRequest"]):
    """Hides the pull requests of a repository that the project's suite no longer names."""

    def get_queryset(self) -> "models.QuerySet[PullRequest]":
        return super().get_queryset().filter(repository=models.F("project__github"))


class PullRequest(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="pull_requests")
    # owner/repository, in lower case. A number means nothing without it.
    repository = models.CharField(max_length=200, default="")
    number = models.PositiveIntegerField()
    title = models.TextField(default="")
    # A GitHub login.
    author = models.CharField(max_length=100, default="")
    head_sha = models.CharField(max_length=64)
    base_branch = models.TextField()
    from_fork = models.BooleanField()
    is_open = models.BooleanField()
    is_draft = models.BooleanField(default=False)
    labelled = models.BooleanField()
    # The commit that merging put on the base branch.
    merged_sha = models.CharField(max_length=64, default="")
    # This is GitHub's own time, which puts deliveries that arrive late in order.
    updated_at = models.DateTimeField()
    comment_id = models.BigIntegerField(null=True)
    # Why the last command was refused, as plain text for the comment.
    refusal = models.TextField(default="")

    objects = _CurrentRepositoryManager()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "repository", "number"], name="one_pull_per_repository_number"
            )
        ]

    @property
    def state(self) -> PullState:
        if self.is_open:
            return "open"
        return "merged" if self.merged_sha else "closed"

    @property
    def url(self) -> str:
        return settings.PUBLIC_URL + self.get_absolute_url()

    @property
    def github_url(self) -> str:
        return self.project.github_page(f"pull/{self.number}")

    def get_absolute_url(self) -> str:
        return f"{self.project.get_absolute_url()}pulls/{self.number}/"

    def head_check(self) -> "Check | None":
        return self.checks.filter(head__sha=self.head_sha).first()


class Check(models.Model):
    """One commit of a pull request against its merge base, or its place in a merge queue."""

    pull = models.ForeignKey(PullRequest, models.CASCADE, related_name="checks")
    head = models.ForeignKey(Commit, models.CASCADE, related_name="+")
    base = models.ForeignKey(Commit, models.CASCADE, related_name="+")
    # The merge queue's branch, where `head` is a commit that the queue made.
    merge_group_ref = models.TextField(default="")
    # The queue has merged the group, or has dropped it.
    merge_group_ended = models.BooleanField(default=False)
    # Why it is not measured unless someone asks.
    skipped = models.TextField(default="")
    # GitHub logins.
    approved_by = models.CharField(max_length=100, default="")
    accepted_by = models.CharField(max_length=100, default="")
    accepted_scenarios = models.JSONField(default=list)
    # The check run on GitHub, and whether it was last reported as completed.
    check_run_id = models.BigIntegerField(null=True)
    check_run_completed = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["pull", "head"], name="one_check_per_head")]

    @classmethod
    def current(cls, project: Project) -> "models.QuerySet[Check]":
        """Return the checks that GitHub still shows: of open pull requests, and in merge queues."""
        at_head = models.Q(pull__is_open=True, pull__head_sha=models.F("head__sha"))
        queued = models.Q(merge_group_ended=False) & ~models.Q(merge_group_ref="")
        return cls.of_project(project).filter(at_head | queued).order_by("pk")

    @classmethod
    def of_project(cls, project: Project) -> "models.QuerySet[Check]":
        """Return a project's checks, except those of a repository that it no longer names."""
        return cls.objects.filter(pull__in=project.pull_requests.all())

    @property
    def is_trusted(self) -> bool:
        """Tell whether it holds no fork's code. A merge group holds that of all groups ahead."""
        if self.pull.from_fork:
            return False
        if not self.merge_group_ref:
            return True
        mirror, base = self.pull.project.mirror, self.base.sha
        if mirror.merge_base(base, f"refs/heads/{self.pull.base_branch}") == base:
            return True
        ahead = Check.objects.filter(head=self.base_id).exclude(merge_group_ref="").first()
        return ahead is not None and ahead.is_trusted

    @property
    def needs_approval(self) -> bool:
        """Only someone who may merge can put a fork's code in a merge queue, which approves it."""
        return self.pull.from_fork and not (self.approved_by or self.merge_group_ref)

    def latest_runs(self, kind: str) -> dict[str, Run]:
        """Return this check's newest run of that kind for each scenario."""
        runs = self.pull.project.runs.filter(
            pull_request=self.pull.number, commit=self.head_id, base=self.base_id, kind=kind
        )
        return {run.scenario: run for run in runs.order_by("id")}
