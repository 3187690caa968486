"""Find pull requests and comments without webhooks, and store them as the same deliveries."""

import logging
from datetime import datetime

from django.conf import settings
from django.utils import timezone
from pydantic import AwareDatetime, ValidationError

from dashboard.github.client import github
from dashboard.github.commands import command_line_of
from dashboard.github.deliveries import KEPT_FOR, store
from dashboard.github.payloads import Comment, CommentEvent, Issue, Pull, PullEvent, Repository
from dashboard.github.pulls import ask_github, columns_of
from dashboard.models import GitHubPoll, Project, PullRequest
from dashboard.models.fields import without_nul
from dashboard.scheduling.pushes import is_poll_due
from perfci.errors import PerfciError
from perfci.wire.base import Value

# A new project would otherwise spend days of GPU time on every pull request ever left open.
FIRST_PULLS = 3

log = logging.getLogger(__name__)


class _ListedComment(Comment):
    issue_url: str
    html_url: str = ""
    created_at: AwareDatetime
    updated_at: AwareDatetime


def projects_to_poll() -> list[int]:
    """List the ids of the projects that are due. Each gets a thread, since a call may hang."""
    if settings.GITHUB is None:
        return []
    projects = Project.objects.exclude(github="").filter(paused_at=None)
    rows = projects.values_list("pk", "github_poll__tried_at", "suite_json__project__poll_s")
    return [pk for pk, tried_at, poll_s in rows if is_poll_due(tried_at, poll_s)]


def poll_project(pk: int) -> None:
    project = Project.objects.filter(pk=pk).first()
    if project is None:
        return
    start = {
        "repository": project.github,
        "comments_since": project.created_at.replace(microsecond=0),
    }
    poll, _ = GitHubPoll.objects.get_or_create(project=project, defaults=start)
    if poll.repository != project.github:
        poll.repository, poll.listed_at = project.github, None
        poll.comments_since = timezone.now().replace(microsecond=0)
        poll.save(update_fields=["repository", "listed_at", "comments_since"])
    # The update is conditional, so that only one of two schedulers polls.
    unclaimed = GitHubPoll.objects.filter(pk=poll.pk, tried_at=poll.tried_at)
    is_due = is_poll_due(poll.tried_at, project.options.poll_s)
    if is_due and unclaimed.update(tried_at=timezone.now()):
        _poll(project, poll)


def _poll(project: Project, poll: GitHubPoll) -> None:
    repository, problem = Repository(full_name=project.options.github or ""), ""
    try:
        numbers = _find_pulls(project, repository, poll)
        poll.listed_at = timezone.now()
        poll.comments_since = _find_commands(repository, numbers, poll.comments_since)
    except PerfciError as error:
        problem = without_nul(str(error))
    except ValidationError:
        problem = "GitHub's lists were not as documented. Check PERFCI_GITHUB_API_URL."
    if problem and problem != poll.error:
        log.warning("%s: %s", project.name, problem)
    GitHubPoll.objects.filter(pk=poll.pk).update(
        listed_at=poll.listed_at, comments_since=poll.comments_since, error=problem
    )


def _find_pulls(project: Project, repository: Repository, poll: GitHubPoll) -> set[int]:
    """Store changes to pull requests. Return the numbers of those that are, or just were, open."""
    listed = github().each(repository.full_name, "/pulls", state="open")
    found = sorted(map(Pull.model_validate, listed), key=lambda payload: payload.updated_at)
    numbers = {payload.number for payload in found}
    stored = project.pull_requests
    known = {pull.number: pull for pull in stored.filter(is_open=True)}
    for rank, payload in enumerate(found):
        pull = known.get(payload.number) or stored.filter(number=payload.number).first()
        is_old = rank < len(found) - FIRST_PULLS and payload.updated_at < poll.comments_since
        if poll.listed_at is None and is_old:
            stored.get_or_create(number=payload.number, defaults=columns_of(project, payload))
        else:
            _store_if_changed(project, repository, pull, payload)
    # A list that changes between its pages can skip one, so absence alone proves nothing.
    for number in known.keys() - numbers:
        latest = ask_github(project, number)
        if latest:
            _store_if_changed(project, repository, known[number], latest)
    return numbers | known.keys()


def _store_if_changed(
    project: Project, repository: Repository, pull: PullRequest | None, payload: Pull
) -> None:
    columns = columns_of(project, payload)
    # Every comment moves this time.
    del columns["updated_at"]
    if pull is None:
        action = "opened"
    elif all(getattr(pull, name) == value for name, value in columns.items()):
        return
    elif pull.is_open != columns["is_open"]:
        action = "closed" if pull.is_open else "reopened"
    else:
        action = "edited" if pull.head_sha == payload.head.sha else "synchronize"
    store("pull_request", PullEvent(action=action, repository=repository, pull_request=payload))


def _find_commands(repository: Repository, numbers: set[int], since: datetime) -> datetime:
    """Store new commands, and return the time from which the next poll should read."""
    # An older command may have been obeyed, and its delivery forgotten since.
    since = max(since, timezone.now() - KEPT_FOR / 2)
    listed = github().each(
        repository.full_name, "/issues/comments", since=f"{since:%FT%TZ}", sort="created"
    )
    comments = sorted(map(_ListedComment.model_validate, listed), key=lambda each: each.id)
    for comment in comments:
        number = comment.issue_url.rpartition("/")[2]
        # Other people can edit a comment, so an edited one may not be its author's command.
        is_command = (
            comment.created_at == comment.updated_at and command_line_of(comment.body) is not None
        )
        # A pull request that was opened a moment ago is not among the numbers yet.
        on_pull = number in map(str, numbers) or f"/pull/{number}#" in comment.html_url
        if is_command and on_pull:
            issue = Issue(number=int(number), pull_request=Value())
            event = CommentEvent(
                action="created", repository=repository, issue=issue, comment=comment
            )
            store("issue_comment", event)
    return max([since, *(comment.updated_at for comment in comments)])
