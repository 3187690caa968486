"""Find the commit of every result before anything is stored."""

import re
from bisect import bisect_left
from collections.abc import Sequence

from dashboard.models import Project
from dashboard.scheduling.commits import commit_of, fetch_commits
from perfci.errors import BadInput
from perfci.formats.result import Result
from perfci.system.git import WORKTREE, GitError

_SHA = re.compile(r"[0-9a-f]{7,64}", re.I)


def commit_ids(project: Project, results: Sequence[Result]) -> dict[str, int]:
    """By revision as it was written. It may fetch, so call it outside a transaction."""
    sources = {result.commit: result.source for result in reversed(results)}
    for unusable in {"", WORKTREE} & sources.keys():
        raise BadInput(
            f"{sources[unusable]}: which commit did it measure? Name one with the import, "
            "or add a commit column."
        )
    found = _stored(project, list(sources))
    if len(found) < len(sources):
        fetch_commits(project)
        found = _stored(project, list(sources))
    for revision in reversed(sources):
        try:
            if revision not in found:
                found[revision] = commit_of(project, revision).pk
        except GitError as error:
            raise BadInput(f"{sources[revision]}: {error} Nothing was imported.") from error
    return found


def _stored(project: Project, revisions: list[str]) -> dict[str, int]:
    """Asking git about each commit of a long history would take minutes."""
    ids = dict(project.commits.values_list("sha", "pk"))
    shas, found = sorted(ids), {}
    for revision in filter(_SHA.fullmatch, revisions):
        at = bisect_left(shas, prefix := revision.lower())
        matches = [sha for sha in shas[at : at + 2] if sha.startswith(prefix)]
        if len(matches) == 1:
            found[revision] = ids[matches[0]]
    return found
