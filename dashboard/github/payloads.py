"""The few fields of GitHub's payloads that perfci reads. It never takes a URL from one."""

import re
from datetime import datetime
from typing import Annotated

from django.utils import timezone
from pydantic import AliasChoices, AwareDatetime, Field

from perfci.wire.base import Value

# These patterns keep a payload's text from becoming a git option or a part of an API path.
Sha = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
Login = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.\[\]-]{0,99}$")]
Ref = Annotated[str, Field(pattern=r"^[^\x00-\x20\x7f]+$", max_length=1000)]
Number = Annotated[int, Field(gt=0, lt=2**31)]
Id = Annotated[int, Field(gt=0, lt=2**63)]


class Repository(Value):
    full_name: Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$", max_length=200)]


class GitHubUser(Value):
    login: Login


class GitHubLabel(Value):
    name: str


class Branch(Value):
    ref: Ref
    sha: Sha
    # None once a fork is deleted.
    repo: Repository | None = None


class Pull(Value):
    number: Number
    title: str | None = None
    # None for a deleted account.
    user: GitHubUser | None = None
    state: str = "open"
    draft: bool | None = None
    head: Branch
    base: Branch
    labels: tuple[GitHubLabel, ...] = ()
    updated_at: AwareDatetime = Field(default_factory=timezone.now)
    merged_at: datetime | None = None
    merge_commit_sha: str | None = Field(None, max_length=64)

    def has_label(self, name: str) -> bool:
        return any(label.name.casefold() == name.casefold() for label in self.labels)


class Comment(Value):
    id: Id
    body: str | None = None
    # None for a deleted account.
    user: GitHubUser | None = None


class Issue(Value):
    number: Number
    pull_request: Value | None = None


class CheckRun(Value):
    head_sha: Sha
    # None for a check suite, which stands for all its runs.
    name: str | None = None


class MergeGroup(Value):
    head_sha: Sha
    # Such as refs/heads/gh-readonly-queue/main/pr-7-SHA.
    head_ref: Ref
    base_sha: Sha
    base_ref: Ref

    @property
    def pull_number(self) -> int | None:
        """The number of the group's last pull request, which its branch is named after."""
        match = re.search(r"/pr-([1-9][0-9]{0,8})(-[^/]*)?$", self.head_ref)
        return int(match[1]) if match else None


class Event(Value):
    action: str = Field("", max_length=100)
    # An App's or an organization's own events have none.
    repository: Repository | None = None

    def title(self) -> str:
        return self.action


class PushEvent(Event):
    ref: Ref
    before: Sha = "0" * 40
    after: Sha

    def title(self) -> str:
        return f"{self.ref.removeprefix('refs/heads/')} to {self.after[:7]}"


class PullEvent(Event):
    pull_request: Pull

    def title(self) -> str:
        return f"#{self.pull_request.number} {self.action} at {self.pull_request.head.sha[:7]}"


class CommentEvent(Event):
    issue: Issue
    comment: Comment

    def title(self) -> str:
        by = f" by {self.comment.user.login}" if self.comment.user else ""
        return f"#{self.issue.number} {self.action}{by}"


class CheckEvent(Event):
    check_run: CheckRun = Field(validation_alias=AliasChoices("check_run", "check_suite"))

    def title(self) -> str:
        return f"{self.action} at {self.check_run.head_sha[:7]}"


class MergeGroupEvent(Event):
    merge_group: MergeGroup

    def title(self) -> str:
        return f"{self.action} at {self.merge_group.head_sha[:7]}"


EVENTS: dict[str, type[Event]] = {
    "push": PushEvent,
    "pull_request": PullEvent,
    "issue_comment": CommentEvent,
    "check_run": CheckEvent,
    "check_suite": CheckEvent,
    "merge_group": MergeGroupEvent,
    "ping": Event,
}
