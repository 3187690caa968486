"""Send a pull request's current state to GitHub: a check run or a status, and one comment."""

from contextlib import suppress

from django.utils.crypto import salted_hmac

from dashboard.github.check_status import ScenarioStatus, headline_of, statuses_of
from dashboard.github.checks import name_of
from dashboard.github.client import NotFound, github
from dashboard.github.markdown import check_text, comment_text
from dashboard.models import Check, Outbox, PullRequest
from dashboard.outbox.retries import Undeliverable
from perfci.text import clipped

MAX_DESCRIPTION_LENGTH = 140
MAX_TITLE_LENGTH = 250


def send_check(message: Outbox) -> None:
    check = Check.objects.get(pk=message.payload["check"])
    send = _send_check_run if github().is_app else _send_status
    send(_repository(message), check, statuses_of(check))


def send_comment(message: Outbox) -> None:
    repository = _repository(message)
    pull = PullRequest.objects.get(pk=message.payload["pull"])
    # Nobody else can guess this mark, so the first comment that starts with it is perfci's.
    secret = salted_hmac("comment", f"{pull.project.name}#{pull.number}", algorithm="sha256")
    mark = f"<!-- perfci {secret.hexdigest()[:16]} -->"
    body = {"body": f"{mark}\n{comment_text(pull)}"}
    if pull.comment_id and _edited(repository, pull.comment_id, body):
        return
    # An earlier try may have posted it and lost the answer.
    comment_id = _comment_with(repository, pull.number, mark)
    if not (comment_id and _edited(repository, comment_id, body)):
        posted = github().call("POST", repository, f"/issues/{pull.number}/comments", body)
        comment_id = posted.get("id")
    PullRequest.objects.filter(pk=pull.pk).update(comment_id=comment_id)


def send_reaction(message: Outbox) -> None:
    path = f"/issues/comments/{message.payload['comment']}/reactions"
    # The comment may have been deleted.
    with suppress(NotFound):
        body = {"content": message.payload["content"]}
        github().call("POST", _repository(message), path, body)


def _send_status(repository: str, check: Check, statuses: list[ScenarioStatus]) -> None:
    # GitHub refuses characters of four bytes here.
    description = "".join(each for each in headline_of(statuses) if ord(each) <= 0xFFFF)
    body = {
        "context": name_of(check.pull.project),
        "state": statuses[0].mark.status_state,
        "description": _one_line(description, MAX_DESCRIPTION_LENGTH),
        "target_url": (statuses[0].run or check.pull).url,
    }
    github().call("POST", repository, f"/statuses/{check.head.sha}", body)


def _send_check_run(repository: str, check: Check, statuses: list[ScenarioStatus]) -> None:
    state = statuses[0].mark.check_run_state
    is_completed = state not in ("queued", "in_progress")
    body = {
        "name": name_of(check.pull.project),
        **({"status": "completed", "conclusion": state} if is_completed else {"status": state}),
        "details_url": (statuses[0].run or check.pull).url,
        "output": {
            "title": _one_line(headline_of(statuses), MAX_TITLE_LENGTH),
            "summary": check_text(check),
        },
    }
    row = Check.objects.filter(pk=check.pk)
    # A completed check run cannot start again. A new one of the same name takes its place.
    if check.check_run_id and (is_completed or not check.check_run_completed):
        # Store this first, since GitHub may complete the check run and its answer may be lost.
        row.update(check_run_completed=is_completed)
        with suppress(NotFound):
            github().call("PATCH", repository, f"/check-runs/{check.check_run_id}", body)
            return
    created = github().call("POST", repository, "/check-runs", {**body, "head_sha": check.head.sha})
    row.update(check_run_id=created.get("id"), check_run_completed=is_completed)


def _edited(repository: str, comment_id: int, body: object) -> bool:
    with suppress(NotFound):
        github().call("PATCH", repository, f"/issues/comments/{comment_id}", body)
        return True
    return False


def _comment_with(repository: str, number: int, mark: str) -> int | None:
    with suppress(NotFound):
        for comment in github().each(repository, f"/issues/{number}/comments"):
            if (comment.get("body") or "").startswith(mark):
                return int(comment["id"])
    return None


def _repository(message: Outbox) -> str:
    """Return the repository that the message was written for, if the suite still names it."""
    repository = message.recipient.rpartition("#")[0]
    if message.project is None or message.project.github != repository.lower():
        raise Undeliverable(f'The suite no longer has github = "{repository}".')
    return repository


def _one_line(text: str, length: int) -> str:
    return clipped(" ".join(text.split()), length)
