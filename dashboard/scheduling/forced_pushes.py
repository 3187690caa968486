"""Tell a forced push from an ordinary one, and carry points and alerts over it.

Points are copied to a new commit with the same files, and alerts move to one with the same patch.
A commit that was forced away keeps its row, its runs and its points; it loses only its position.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from dashboard.models import Alert, Commit, Point, Project, Run
from dashboard.scheduling.reviews import review_again
from perfci.system.git import CommitInfo, GitError, Mirror

# Each commit that is searched costs a few calls to git.
MAX_COMMITS_SEARCHED = 200


def continuation(project: Project, tip: str) -> tuple[int, list[CommitInfo]]:
    """Return how many positions stay as they are, and the commits that lead from there to `tip`.

    A commit keeps its position for as long as it is an ancestor of the tip. `git pull` makes a
    merge whose second parent is the branch's old tip, so first parents alone would drop it.
    """
    mirror, newest = project.mirror, project.tip()
    kept = (newest.position or 0) + 1 if newest else 0

    def sha_at(position: int) -> str:
        return project.commits.get(position=position).sha

    if newest and not _is_ancestor(mirror, newest.sha, tip):
        kept = bisect_left(
            range(kept), True, key=lambda at: not _is_ancestor(mirror, sha_at(at), tip)
        )
    if not kept:
        return 0, mirror.first_parents(tip)
    line = mirror.lineage(sha_at(kept - 1), tip)
    commits: dict[str, CommitInfo] = {}
    for sha in reversed(line[1:]):
        if sha not in commits:
            commits |= {each.sha: each for each in mirror.first_parents(sha, after=line[0])}
    return kept, [replace(commits[sha], parent=parent) for parent, sha in pairwise(line)]


def carry_over(project: Project, dropped: Sequence[Commit], added: Sequence[Commit]) -> None:
    Run.skip(project.runs.filter(commit__position=None), "its commit was forced off the branch")
    _copy_points(project, dropped[-MAX_COMMITS_SEARCHED:], added[-MAX_COMMITS_SEARCHED:])
    for alert in project.alerts.filter(bad__position=None):
        _move_to_same_patch(alert, added)
    _move_rebased_fixes(project, added)
    review_again(project)


def successor_of(commit: Commit, candidates: Sequence[Commit]) -> Commit | None:
    """Find the candidate that makes the same change. A commit that was merged in has none."""
    mirror, tip = commit.project.mirror, commit.project.tip()
    if tip and _is_ancestor(mirror, commit.sha, tip.sha):
        return None
    likeliest_last = sorted(candidates, key=lambda each: each.subject == commit.subject)
    try:
        patch = mirror.patch_id(commit.sha)
        for candidate in reversed(likeliest_last[-MAX_COMMITS_SEARCHED:]):
            if patch and mirror.patch_id(candidate.sha) == patch:
                return candidate
    except GitError:
        # The suite now names another repository, which never had this commit.
        return None
    return None


def is_rewritten_as(old: Commit, new: Commit) -> bool:
    """Say whether `new` changes one of `old`'s files, and neither descends from the other."""
    mirror = old.project.mirror
    if not (old.parent and new.parent and mirror.has(old.sha)):
        return False
    if mirror.merge_base(old.sha, new.sha) in (old.sha, new.sha):
        return False
    changed = [set(mirror.changed_paths(each.parent, each.sha)) for each in (old, new)]
    return not changed[0].isdisjoint(changed[1])


def _is_ancestor(mirror: Mirror, sha: str, tip: str) -> bool:
    return mirror.merge_base(sha, tip) == sha


def _copy_points(project: Project, dropped: Sequence[Commit], added: Sequence[Commit]) -> None:
    mirror = project.mirror
    measured = [each for each in dropped if each.points.exists() and mirror.has(each.sha)]
    by_tree = {mirror.tree(each.sha): each for each in measured}
    for commit in added if by_tree else ():
        if same_files := by_tree.get(mirror.tree(commit.sha)):
            points = list(same_files.points.all())
            for point in points:
                point.pk, point.commit = None, commit
            Point.objects.bulk_create(points, ignore_conflicts=True)


def _move_rebased_fixes(project: Project, added: Sequence[Commit]) -> None:
    """A fix that was only rebased still resolves its alert."""
    for alert in project.alerts.filter(resolved_by__isnull=False, resolved_by__position=None):
        if alert.resolved_by and (fix := successor_of(alert.resolved_by, added)):
            alert.resolved_by = fix
            alert.save(update_fields=["resolved_by"])
            alert.investigations.filter(
                kind="recovery", state="confirmed", bad__position=None
            ).update(bad=fix)


def _move_to_same_patch(alert: Alert, added: Sequence[Commit]) -> None:
    new = successor_of(alert.bad, added)
    if new is None:
        return
    if alert.culprit and alert.project.alerts.filter(kind=alert.kind, culprit=new).exists():
        return
    if not alert.culprit and alert.good and alert.good.position is None:
        alert.good = successor_of(alert.good, added) or alert.good
    alert.move_to(new)
