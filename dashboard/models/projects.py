"""Watched repositories and their commits."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.db import models, transaction
from django.utils import timezone

from dashboard.config.github import web_url_of
from dashboard.models.accounts import User
from dashboard.models.fields import Parsed
from perfci.suite import model as suites
from perfci.suite.fingerprint import fingerprint
from perfci.system.git import Mirror


class Project(models.Model):
    name = models.CharField(max_length=64, unique=True)
    # The suite as its author wrote it, and as perfci parsed it.
    suite_text = models.TextField(default="")
    suite_json = models.JSONField()
    # Where the suite's relative paths start. Empty if it came with no folder.
    suite_folder = models.TextField(default="")
    # The suite's owner/repository in lower case, to find a webhook's projects.
    github = models.CharField(max_length=200, default="", db_index=True)
    public = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)
    polled_at = models.DateTimeField(null=True)
    poll_error = models.TextField(default="")
    # The branch's tip when pushes were last queued.
    followed_sha = models.CharField(max_length=64, default="")
    # While it is paused, nothing is polled, and its queued runs wait.
    paused_at = models.DateTimeField(null=True)

    suite = Parsed(suites.Suite)

    @property
    def options(self) -> suites.ProjectTable:
        """The suite's [project] table."""
        assert self.suite.project
        return self.suite.project

    @property
    def suite_version(self) -> str:
        """An edit sends this hash of the suite's text, to say which version it began from."""
        return hashlib.sha256(self.suite_text.encode()).hexdigest()[:16]

    @property
    def mirror(self) -> Mirror:
        return Mirror(self.options.repo)

    @property
    def fails_to_poll(self) -> bool:
        """An error that is left over from before polling was turned off does not count."""
        return bool(self.poll_error) and self.suite_json["project"].get("poll_s") != 0

    @property
    def github_url(self) -> str:
        """The repository's page, or "" if the suite names none on GitHub."""
        options = self.options
        if not options.github:
            return ""
        return f"{web_url_of(settings.GITHUB, options.repo)}/{options.github}"

    @property
    def url(self) -> str:
        return settings.PUBLIC_URL + self.get_absolute_url()

    def get_absolute_url(self) -> str:
        return f"/projects/{self.name}/"

    def github_page(self, path: str) -> str:
        """Return the address of a page of the repository, or "" if it is not on GitHub."""
        return f"{self.github_url}/{path}" if self.options.github else ""

    def fingerprint_of(self, scenario: str) -> str | None:
        """Return the fingerprint of what that scenario measures today, or None if it is gone."""
        known = self.suite.scenarios.get(scenario)
        if self.__dict__.get("_fingerprinted") is not self.suite:
            self._fingerprinted, self._fingerprints = self.suite, dict[str, str]()
        if known and scenario not in self._fingerprints:
            self._fingerprints[scenario] = fingerprint(known, self.suite.targets)
        return self._fingerprints.get(scenario)

    def branch(self) -> "models.QuerySet[Commit]":
        """Return the commits on the watched branch, newest first."""
        return self.commits.filter(position__isnull=False).order_by("-position")

    def tip(self) -> "Commit | None":
        return self.branch().first()

    def pause(self) -> None:
        self.paused_at = self.paused_at or timezone.now()
        self.save(update_fields=["paused_at"])

    def resume(self) -> None:
        self.paused_at = None
        self.save(update_fields=["paused_at"])

    def lock(self) -> None:
        """Be the project's only writer until this transaction ends. Take it before other rows."""
        Project.objects.select_for_update(no_key=True).only("pk").get(pk=self.pk)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Run the block in a transaction that holds the project's lock."""
        with transaction.atomic():
            self.lock()
            yield


class EarlierSuite(models.Model):
    """A project's suite as it was before an edit."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="earlier_suites")
    text = models.TextField()
    folder = models.TextField(default="")
    replaced_at = models.DateTimeField(default=timezone.now)
    # Null where a command or a token with no owner did it.
    replaced_by = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")


class Commit(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="commits")
    sha = models.CharField(max_length=64)
    # The first parent's SHA; empty for a root.
    parent = models.CharField(max_length=64, default="")
    # In the branch's first-parent order. Null for a pull request, or after a forced push.
    position = models.PositiveIntegerField(null=True)
    subject = models.TextField(default="")
    author_name = models.TextField(default="")
    author_email = models.TextField(default="")
    committed_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "sha"], name="one_commit_per_sha"),
            models.UniqueConstraint(fields=["project", "position"], name="one_commit_per_position"),
        ]

    @property
    def short_sha(self) -> str:
        return self.sha[:7]

    @property
    def github_url(self) -> str:
        return self.project.github_page(f"commit/{self.sha}")

    def github_url_against(self, base: "Commit") -> str:
        return self.project.github_page(f"compare/{base.sha}...{self.sha}")
