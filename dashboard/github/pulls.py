"""Follow a pull request's head, whatever order the news of it comes in."""

from dataclasses import dataclass
from functools import partial

from dashboard.github import checks
from dashboard.github.effects import Effect, Result, counted_runs, ignore
from dashboard.github.payloads import Pull
from dashboard.models import Check, Project, PullRequest
from dashboard.scheduling.commits import commit_of
from dashboard.scheduling.pushes import touches_watched_paths
from perfci.system.git import GitError, Mirror

_OUTDATED = "Newer news of this pull request came first."


@dataclass(frozen=True)
class _Ancestry:
    # None where the head has nothing that its base branch lacks, or nothing in common with it.
    merge_base: str | None
    touches_watched_paths: bool


def follow(project: Project, news: Pull, action: str = "", *, measure: bool = True) -> Effect:
    """With no action, the news is GitHub's answer of just now."""
    known = project.pull_requests.filter(number=news.number).first()
    if known and _is_outdated(known, news, action):
        return ignore(_OUTDATED)
    if news.state != "open":
        return partial(_close, project, news)
    ancestry = _known_ancestry(known, news) or _ancestry_of(project, news)
    if known and action and _is_an_earlier_head(project.mirror, known, news):
        return ignore(_OUTDATED)
    return partial(_move, project, news, action, ancestry, measure)


def columns_of(project: Project, news: Pull) -> dict[str, object]:
    own = {project.github, news.base.repo and news.base.repo.full_name.lower()}
    return {
        "head_sha": news.head.sha,
        "base_branch": news.base.ref,
        "from_fork": news.head.repo is None or news.head.repo.full_name.lower() not in own,
        "is_open": news.state == "open",
        "labelled": news.has_label(project.options.pull_request_label),
        "merged_sha": (news.merged_at and news.merge_commit_sha) or "",
    }


def _is_outdated(known: PullRequest, news: Pull, action: str) -> bool:
    if news.updated_at != known.updated_at:
        return news.updated_at < known.updated_at
    return not known.is_open and action not in ("", "reopened", "closed")


def _is_an_earlier_head(mirror: Mirror, known: PullRequest, news: Pull) -> bool:
    """GitHub's times are whole seconds, so git settles a tie."""
    ours, theirs = known.head_sha, news.head.sha
    if news.updated_at != known.updated_at or ours == theirs:
        return False
    refs = [checks.ref_of(known.number), *([] if known.from_fork else [_branch(news.head.ref)])]
    tips = {mirror.commit(ref).sha for ref in refs if mirror.has(ref)}
    shared = mirror.merge_base(ours, theirs)
    return theirs not in tips and shared != ours and (ours in tips or shared == theirs)


def _known_ancestry(known: PullRequest | None, news: Pull) -> _Ancestry | None:
    """Most news is of titles and labels, and needs no fetch."""
    if not known or (known.head_sha, known.base_branch) != (news.head.sha, news.base.ref):
        return None
    check = known.head_check()
    return _Ancestry(check.base.sha, True) if check and known.is_open else None


def _ancestry_of(project: Project, news: Pull) -> _Ancestry:
    mirror = project.mirror
    try:
        mirror.fetch([checks.ref_of(news.number)])
    except GitError:
        # Only GitHub's own copy has that ref. Elsewhere the head may still be on a branch.
        mirror.fetch()
    try:
        head = mirror.resolve(news.head.sha)
    except GitError as error:
        raise GitError(
            f'The suite\'s "repo" has no commit {news.head.sha[:7]}. '
            'Check that it is the repository that "github" names.'
        ) from error
    # base.sha is where the branch once was, so it serves only if the branch is gone.
    choices = (_branch(news.base.ref), news.base.sha, _branch(project.options.branch))
    target = next((rev for rev in choices if mirror.has(rev)), head)
    base = mirror.merge_base(target, head)
    if base is None or base == head:
        return _Ancestry(None, False)
    options = project.options
    is_filtered = options.paths or options.ignore_paths
    return _Ancestry(
        base, not is_filtered or touches_watched_paths(options, mirror.changed_paths(base, head))
    )


def _branch(name: str) -> str:
    return f"refs/heads/{name}"


def _store(project: Project, news: Pull) -> PullRequest:
    columns = {**columns_of(project, news), "updated_at": news.updated_at}
    return project.pull_requests.update_or_create(number=news.number, defaults=columns)[0]


def _close(project: Project, news: Pull) -> Result:
    if project.pull_requests.filter(number=news.number, updated_at__gt=news.updated_at).exists():
        return Result(_OUTDATED, ignored=True)
    cancelled = checks.cancel(_store(project, news), "the pull request was closed")
    return Result(f"Cancelled {counted_runs(cancelled)}." if cancelled else "Nothing was running.")


def _move(project: Project, news: Pull, action: str, ancestry: _Ancestry, measure: bool) -> Result:
    before = project.pull_requests.filter(number=news.number).first()
    if before and _is_outdated(before, news, action):
        return Result(_OUTDATED, ignored=True)
    pull = _store(project, news)
    check = pull.head_check()
    was = (before.head_sha, before.base_branch, before.is_open) if before else None
    has_moved = check is None or was != (pull.head_sha, pull.base_branch, True)
    is_newly_labelled = pull.labelled and not (before and before.labelled)
    if not has_moved and not (is_newly_labelled and check and check.skipped):
        return Result("Its commit is known already.", ignored=True)
    cancelled = []
    if has_moved:
        pull.refusal = ""
        pull.save(update_fields=["refusal"])
        spared = (pull.head_sha, ancestry.merge_base)
        cancelled = checks.cancel(pull, f"superseded by {pull.head_sha[:7]}", spared)
    if ancestry.merge_base is None:
        checks.report_comment(pull)
        return Result("It has no commits of its own to compare with its base.", ignored=True)
    check = _check_for(pull, ancestry.merge_base, _reason_to_skip(pull, ancestry, measure))
    queued = [] if check.skipped or check.needs_approval else checks.measure(check)
    checks.report(check)
    if check.skipped:
        note = f"Not measured: {check.skipped}."
    elif check.needs_approval:
        note = "It is from a fork, and waits for approval."
    else:
        note = f"Queued {counted_runs(queued)}."
    note += f" Cancelled {counted_runs(cancelled)}." if cancelled else ""
    return Result(note, queued, ignored=bool(check.skipped) and not cancelled)


def _check_for(pull: PullRequest, base: str, skipped: str) -> Check:
    project = pull.project
    columns = {"base": commit_of(project, base), "skipped": skipped}
    head = commit_of(project, pull.head_sha)
    return pull.checks.update_or_create(head=head, defaults=columns)[0]


def _reason_to_skip(pull: PullRequest, ancestry: _Ancestry, measure: bool) -> str:
    options = pull.project.options
    if not checks.required_scenarios(pull.project):
        return 'no scenario has "pull_request" in its "on"'
    if not measure:
        return "nobody asked for it"
    if pull.labelled:
        return ""
    if options.pull_requests == "requested":
        return f'it lacks the label "{options.pull_request_label}"'
    return "" if ancestry.touches_watched_paths else "it changes no watched path"
