"""Keep a pull request's check on its head, in whatever order its events arrive."""

from dataclasses import dataclass
from functools import partial

from dashboard.github import checks
from dashboard.github.client import NotFound, github
from dashboard.github.effects import Effect, Handled, ignore
from dashboard.github.payloads import Pull
from dashboard.models import Check, Commit, Project, PullRequest, Run
from dashboard.models.fields import without_nul
from dashboard.scheduling.commits import commit_of
from dashboard.scheduling.pushes import changes_watched_paths
from perfci.system.git import GitError, Mirror
from perfci.text import count_of

_OUTDATED = "A newer event of this pull request was handled first."


@dataclass(frozen=True)
class _Diff:
    merge_base: Commit
    head: Commit


def handle(project: Project, payload: Pull, action: str = "", *, measure: bool = True) -> Effect:
    """Handle an event. Without an action, `payload` is what GitHub's API has just returned."""
    known = project.pull_requests.filter(number=payload.number).first()
    if known and _is_outdated(known, payload, action):
        return ignore(_OUTDATED)
    if payload.state != "open":
        return partial(_close, project, payload)
    diff = _known_diff(known, payload) or _fetched_diff(project, payload)
    if known and action and _is_an_earlier_head(project.mirror, known, payload):
        return ignore(_OUTDATED)
    is_watched = diff is not None and changes_watched_paths(
        project, diff.merge_base.sha, diff.head.sha
    )
    return partial(_update_open, project, payload, action, diff, is_watched, measure)


def ask_github(project: Project, number: int) -> Pull | None:
    try:
        answer = github().call("GET", project.options.github or "", f"/pulls/{number}")
        return Pull.model_validate(answer)
    except (NotFound, ValueError):
        return None


def fetched_commit(project: Project, sha: str) -> Commit:
    try:
        return commit_of(project, project.mirror.resolve(sha))
    except GitError as error:
        raise GitError(
            f'The suite\'s "repo" has no commit {sha[:7]}. '
            'Check that it is the repository that "github" names.'
        ) from error


def columns_of(project: Project, payload: Pull) -> dict[str, object]:
    own = {project.github, payload.base.repo and payload.base.repo.full_name.lower()}
    return {
        "repository": project.github,
        "title": without_nul(payload.title or ""),
        "author": payload.user.login if payload.user else "",
        "is_draft": bool(payload.draft),
        "head_sha": payload.head.sha,
        "base_branch": payload.base.ref,
        "from_fork": payload.head.repo is None or payload.head.repo.full_name.lower() not in own,
        "is_open": payload.state == "open",
        "labelled": payload.has_label(project.options.pull_request_label),
        "merged_sha": (payload.merged_at and payload.merge_commit_sha) or "",
        "updated_at": payload.updated_at,
    }


def _is_outdated(known: PullRequest, payload: Pull, action: str) -> bool:
    if payload.updated_at != known.updated_at:
        return payload.updated_at < known.updated_at
    return not known.is_open and action not in ("", "reopened", "closed")


def _is_an_earlier_head(mirror: Mirror, known: PullRequest, payload: Pull) -> bool:
    """Ask git which of two events in the same second, GitHub's smallest unit, came first."""
    ours, theirs = known.head_sha, payload.head.sha
    if payload.updated_at != known.updated_at or ours == theirs:
        return False
    refs = [checks.ref_of(known.number), *([] if known.from_fork else [_branch(payload.head.ref)])]
    tips = {mirror.commit(ref).sha for ref in refs if mirror.has(ref)}
    shared = mirror.merge_base(ours, theirs)
    return theirs not in tips and shared != ours and (ours in tips or shared == theirs)


def _known_diff(known: PullRequest | None, payload: Pull) -> _Diff | None:
    """Reuse the stored merge base. Most events are about titles and labels, and need no fetch."""
    if not known or (known.head_sha, known.base_branch) != (payload.head.sha, payload.base.ref):
        return None
    check = known.head_check()
    # A mirror that was made again has lost the pull requests' own refs.
    if check and known.is_open and known.project.mirror.has(check.head.sha):
        return _Diff(check.base, check.head)
    return None


def _fetched_diff(project: Project, payload: Pull) -> _Diff | None:
    """Return None if the head adds nothing to its base branch, or shares no history with it."""
    mirror = project.mirror
    try:
        mirror.fetch([checks.ref_of(payload.number)])
    except GitError:
        # Only GitHub's own copy has that ref. Elsewhere the head may still be on a branch.
        mirror.fetch()
    head = fetched_commit(project, payload.head.sha)
    # base.sha is where the branch once was, so it serves only if the branch is gone.
    choices = (_branch(payload.base.ref), payload.base.sha, _branch(project.options.branch))
    target = next((rev for rev in choices if mirror.has(rev)), head.sha)
    base = mirror.merge_base(target, head.sha)
    if base is None or base == head.sha:
        return None
    return _Diff(commit_of(project, base), head)


def _branch(name: str) -> str:
    return f"refs/heads/{name}"


def _store(project: Project, payload: Pull) -> PullRequest:
    columns = columns_of(project, payload)
    return project.pull_requests.update_or_create(number=payload.number, defaults=columns)[0]


def _close(project: Project, payload: Pull) -> Handled:
    newer = project.pull_requests.filter(number=payload.number, updated_at__gt=payload.updated_at)
    if newer.exists():
        return Handled(_OUTDATED, ignored=True)
    pull = _store(project, payload)
    cancelled = checks.cancel(checks.unfinished_runs(pull), "the pull request was closed")
    return Handled(
        f"Cancelled {count_of(len(cancelled), 'run')}." if cancelled else "Nothing was running."
    )


def _update_open(
    project: Project,
    payload: Pull,
    action: str,
    diff: _Diff | None,
    is_watched: bool,
    measure: bool,
) -> Handled:
    before = project.pull_requests.filter(number=payload.number).first()
    if before and _is_outdated(before, payload, action):
        return Handled(_OUTDATED, ignored=True)
    pull = _store(project, payload)
    known = pull.head_check()
    was = (before.head_sha, before.base_branch, before.is_open) if before else None
    has_moved = known is None or was != (pull.head_sha, pull.base_branch, True)
    is_newly_wanted = known and known.skipped and before and _is_newly_wanted(before, pull)
    if not has_moved and not is_newly_wanted:
        return Handled("Its commit is known already.", ignored=True)
    cancelled = _supersede(pull, diff) if has_moved else []
    if diff is None:
        checks.report_comment(pull)
        return Handled("It has no commits of its own to compare with its base.", ignored=True)
    skipped = checks.reason_to_skip(pull, is_watched=is_watched)
    columns = {"base": diff.merge_base, "skipped": skipped if measure else checks.NOT_ASKED_FOR}
    check, _ = pull.checks.update_or_create(head=diff.head, defaults=columns)
    queued = checks.measure_and_report(check)
    note = note_on(check, queued)
    if cancelled:
        note += f" Cancelled {count_of(len(cancelled), 'run')}."
    return Handled(note, queued, ignored=bool(check.skipped) and not cancelled)


def _is_newly_wanted(before: PullRequest, now: PullRequest) -> bool:
    return (now.labelled and not before.labelled) or (before.is_draft and not now.is_draft)


def _supersede(pull: PullRequest, diff: _Diff | None) -> list[Run]:
    """Cancel the runs of earlier heads. A merge group's runs are cancelled by its own event."""
    pull.refusal = ""
    pull.save(update_fields=["refusal"])
    groups = pull.checks.exclude(merge_group_ref="")
    outdated = checks.unfinished_runs(pull).exclude(commit__in=groups.values("head"))
    if diff:
        outdated = outdated.exclude(commit=diff.head, base=diff.merge_base)
    return checks.cancel(outdated, f"superseded by {pull.head_sha[:7]}")


def note_on(check: Check, queued: list[Run]) -> str:
    if check.skipped:
        return f"Not measured: {check.skipped}."
    if check.needs_approval:
        return "It is from a fork, and waits for approval."
    return f"Queued {count_of(len(queued), 'run')}."
