"""What people with write access may ask for, in a comment or with GitHub's "Re-run"."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from urllib.parse import quote

from django.conf import settings

from dashboard.github import checks, pulls
from dashboard.github.client import NotFound, github
from dashboard.github.effects import Effect, Handled, ignore
from dashboard.github.payloads import CheckRun, CommentEvent
from dashboard.models import Check, Outbox, Project, Run
from dashboard.models.fields import without_nul
from dashboard.outbox.posting import post
from perfci.errors import BadInput
from perfci.suite.problems import unknown
from perfci.text import count_of
from perfci.wire.results import RunKind

MAX_LINE_LENGTH = 1000


@dataclass(frozen=True)
class _Request:
    login: str
    # What follows the command's name.
    text: str
    received_at: datetime


def command_line_of(body: str | None) -> str | None:
    """Return what follows "/perfci". Only the first line counts, so a quoted command is safe."""
    first_line = (body or "").strip().partition("\n")[0][:MAX_LINE_LENGTH]
    match = re.fullmatch(r"/perfci(\s.*)?", first_line, re.IGNORECASE)
    return " ".join((match[1] or "").split()) if match else None


def obey(project: Project, event: CommentEvent, received_at: datetime) -> Effect:
    if settings.GITHUB is None:
        return ignore("With no token or App, perfci cannot ask who has write access.")
    if event.comment.user is None or not _may_write(project, event.comment.user.login):
        return ignore("Its author has no write access.")
    verb, _, text = (command_line_of(event.comment.body) or "").partition(" ")
    request = _Request(event.comment.user.login, text, received_at)
    catch_up = _catch_up(project, event.issue.number)

    def effect() -> Handled:
        queued = catch_up().queued
        pull = project.pull_requests.filter(number=event.issue.number, is_open=True).first()
        check = pull.head_check() if pull else None
        if pull is None or check is None:
            return Handled("The pull request is closed, unknown or empty.", ignored=True)
        try:
            if verb.lower() not in _COMMANDS:
                raise BadInput(f"the commands are {', '.join(_COMMANDS)}")
            result = _COMMANDS[verb.lower()](check, request)
            pull.refusal = ""
        except BadInput as error:
            pull.refusal = without_nul(
                f'"/perfci {verb}" from {request.login} was refused: {error}.'
            )
            result = Handled(pull.refusal, ignored=True)
        pull.save(update_fields=["refusal"])
        checks.report(check)
        checks.report_comment(pull, create=bool(pull.refusal))
        _react(project, event, "confused" if pull.refusal else "+1")
        return Handled(result.note, [*queued, *result.queued], result.ignored)

    return effect


def run_again(project: Project, asked: CheckRun) -> Effect:
    """Handle "Re-run", which GitHub offers only to writers. It does not approve a fork."""
    if asked.name not in (None, checks.name_of(project)):
        return ignore("The check is not this project's.")

    def effect() -> Handled:
        check = Check.current(project).filter(head__sha=asked.head_sha).first()
        if check is None:
            return Handled("The commit is not the head of an open pull request.", ignored=True)
        if check.needs_approval:
            return Handled("It is from a fork, and waits for approval.", ignored=True)
        result = _start(check, "compare", [])
        checks.report(check)
        return result

    return effect


def _may_write(project: Project, login: str) -> bool:
    path = f"/collaborators/{quote(login, safe='')}/permission"
    try:
        answer = github().call("GET", project.options.github or "", path)
    except NotFound:
        return False
    return answer.get("permission") in ("admin", "maintain", "write")


def _catch_up(project: Project, number: int) -> Effect:
    """Ask GitHub about the pull request, in case its opening or last push has not reached us."""
    payload = pulls.ask_github(project, number)
    if payload is None:
        return ignore("")
    known = project.pull_requests.filter(number=number).first()
    was_pushed = known is not None and known.head_sha != payload.head.sha
    has_same_state = known is not None and known.is_open == (payload.state == "open")
    if known and has_same_state and not was_pushed and known.head_check():
        return ignore("")
    return pulls.handle(project, payload, measure=was_pushed)


def _run(kind: RunKind, check: Check, request: _Request) -> Handled:
    try:
        words = shlex.split(request.text)
    except ValueError as error:
        raise BadInput("a quote is not closed") from error
    scenarios = check.pull.project.suite.scenarios
    names = [name for word in words for name, each in scenarios.items() if each.answers_to(word)]
    commits = [w.lower() for w in words if not any(e.answers_to(w) for e in scenarios.values())]
    for word in commits:
        if not re.fullmatch(r"[0-9a-f]{7,40}", word):
            raise BadInput(unknown("scenario", word, scenarios))
        if not check.head.sha.startswith(word):
            raise BadInput(f"the head is {check.head.sha} now, not {word}")
    if check.needs_approval:
        # A fork's author can push while the comment is typed, and can forge a short SHA.
        if check.head.sha not in commits:
            raise BadInput("code from a fork runs only if the command names its commit in full")
        check.approved_by = request.login
        check.save(update_fields=["approved_by"])
    return _start(check, kind, names)


def _start(check: Check, kind: RunKind, names: list[str]) -> Handled:
    project = check.pull.project
    names = names or checks.required_scenarios(project.suite) or list(project.suite.scenarios)
    check.skipped = ""
    if kind == "compare":
        check.accepted_scenarios = [each for each in check.accepted_scenarios if each not in names]
    check.save(update_fields=["skipped", "accepted_scenarios"])
    runs = checks.queue(check, kind, names)
    return Handled(
        f"Queued {count_of(len(runs), 'run')}." if runs else "It is under way already.", runs
    )


def _cancel(check: Check, request: _Request) -> Handled:
    runs = checks.cancel(checks.unfinished_runs(check.pull), f"{request.login} asked for that")
    return Handled(f"Cancelled {count_of(len(runs), 'run')}.")


def _accept(check: Check, request: _Request) -> Handled:
    # Accept only the verdicts that existed when the comment arrived.
    seen = [
        name
        for name, run in check.latest_runs(Run.Kind.COMPARE).items()
        if checks.has_regressed(run) and run.ended_at and run.ended_at <= request.received_at
    ]
    if not seen:
        raise BadInput(f"{check.head.short_sha} showed no regression to accept")
    check.accepted_by, check.accepted_scenarios = request.login, seen
    check.save(update_fields=["accepted_by", "accepted_scenarios"])
    return Handled(f"Accepted the regression in {', '.join(seen)}.")


def _react(project: Project, event: CommentEvent, reaction: str) -> None:
    post(
        f"reaction/{project.pk}/{event.comment.id}",
        Outbox.Channel.GITHUB,
        "reaction",
        project=project,
        recipient=f"{project.options.github}#{event.issue.number}",
        subject="Reaction to a command",
        payload={"comment": event.comment.id, "content": reaction},
    )


_COMMANDS: dict[str, Callable[[Check, _Request], Handled]] = {
    "run": partial(_run, "compare"),
    "profile": partial(_run, "profile"),
    "cancel": _cancel,
    "accept": _accept,
}
