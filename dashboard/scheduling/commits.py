"""Keep a project's stored commits in step with its repository."""

from django.db import transaction

from dashboard.models import Commit, Project
from dashboard.scheduling.forced_pushes import carry_over, continuation
from dashboard.scheduling.reviews import review_again
from perfci.errors import BadInput
from perfci.suite import model as suites
from perfci.system.git import CommitInfo, Mirror, git, without_credentials

_BATCH = 500
# GitHub itself puts forks' code on these branches.
_MERGE_QUEUES = "refs/heads/gh-readonly-queue/"


def commit_of(project: Project, sha: str) -> Commit:
    """Return a commit's row. A commit that only the project's mirror has is stored first."""
    if known := project.commits.filter(sha=sha).first():
        return known
    mirror = project.mirror
    info = mirror.commit(mirror.resolve(sha))
    return project.commits.get_or_create(sha=info.sha, defaults=_columns(info))[0]


def fetch_branch(options: suites.ProjectTable) -> None:
    """Fetch the watched branch. That may take minutes, so call it outside a transaction."""
    mirror = Mirror(options.repo)
    mirror.fetch()
    if not mirror.has(_ref(options)):
        raise BadInput(
            f'{without_credentials(options.repo)} has no branch "{options.branch}". '
            'Set "branch" in the suite\'s [project] to the one to watch.'
        )
    mirror.keep([mirror.commit(_ref(options)).sha])


def is_trusted(commit: Commit) -> bool:
    """Tell whether a commit is the project's own. A fork's is not, even if named by its SHA."""
    if commit.position is not None:
        return True
    if earlier := set(commit.runs.values_list("trusted", flat=True)):
        return all(earlier)
    # GitHub serves any fork's commit by its SHA. Only those who may push put one on a branch.
    holding = ("--format=%(refname)", f"--contains={commit.sha}", "refs/heads", "refs/tags")
    refs = git("--git-dir=.", "for-each-ref", *holding, cwd=commit.project.mirror.path)
    return any(not ref.startswith(_MERGE_QUEUES) for ref in refs.split())


def fetch_commits(project: Project) -> Commit:
    """Fetch, bring positions up to date, and return the branch's tip."""
    fetch_branch(project.options)
    return number_commits(project)


@transaction.atomic
def number_commits(project: Project) -> Commit:
    # The mirror is read under the lock, or a slower caller would store an older tip.
    project.lock()
    mirror, stored_tip = project.mirror, project.tip()
    tip = mirror.commit(_ref(project.options)).sha
    if _has_been_deepened(project):
        _renumber(project, 0, mirror.first_parents(tip))
    elif stored_tip is None or stored_tip.sha != tip:
        _renumber(project, *continuation(project, tip))
    return project.commits.get(sha=tip)


def _has_been_deepened(project: Project) -> bool:
    """The first commit of a shallow clone seems to have no parent, until more is fetched."""
    first, mirror = project.commits.filter(position=0).first(), project.mirror
    return bool(first and mirror.has(f"{first.sha}^"))


def _renumber(project: Project, first_position: int, commits: list[CommitInfo]) -> None:
    later = project.commits.filter(position__gte=first_position).order_by("position")
    before = list(later.all())
    later.update(position=None)
    _append(project, commits, first_position)
    staying = {info.sha for info in commits}
    if dropped := [commit for commit in before if commit.sha not in staying]:
        carry_over(project, dropped, list(later))
    elif later.filter(points__isnull=False).exists():
        # Commits that a forced push once dropped come back with their points.
        review_again(project)


def _append(project: Project, commits: list[CommitInfo], first_position: int) -> None:
    Commit.objects.bulk_create(
        [
            Commit(project=project, sha=info.sha, position=position, **_columns(info))
            for position, info in enumerate(commits, first_position)
        ],
        batch_size=_BATCH,
        update_conflicts=True,
        unique_fields=["project", "sha"],
        update_fields=["position", "parent"],
    )


def _ref(options: suites.ProjectTable) -> str:
    return f"refs/heads/{options.branch}"


def _columns(info: CommitInfo) -> dict[str, object]:
    return {
        "parent": info.parent or "",
        "subject": info.subject,
        "author_name": info.author_name,
        "author_email": info.author_email,
        "committed_at": info.committed_at,
    }
