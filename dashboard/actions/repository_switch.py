"""Two repositories may well have suites with one name, and the second must not take the first's."""

from pathlib import Path

from dashboard.models import Project
from dashboard.scheduling.commits import fetch_branch
from perfci.errors import Conflict
from perfci.suite.reader import parse_suite
from perfci.system.git import Mirror, without_credentials


def refuse_unrelated_repository(text: str, source: str, folder: Path | None) -> None:
    """Raise Conflict if the suite moves an existing project to a repository with another history.

    A repository that was moved, cloned or forked has the project's commits, and passes.
    """
    named = parse_suite(text, source, Path("/")).project
    project = Project.objects.filter(name=named.name).first() if named else None
    if project is None:
        return
    folder = folder or (Path(project.suite_folder) if project.suite_folder else None)
    options = parse_suite(text, source, folder).project
    if options is None or options.repo == project.options.repo:
        return
    fetch_branch(options)
    # A shallow clone lacks the first commit, and a fork may lack the newest.
    ends = [project.commits.filter(position=0).first(), project.tip()]
    known = [commit.sha for commit in ends if commit]
    if known and not any(map(Mirror(options.repo).has, known)):
        old, new = (without_credentials(each.repo) for each in (project.options, options))
        raise Conflict(
            f'the project "{project.name}" watches {old}, and {new} shares no history with it. '
            "Switching would take its history off the charts. To watch both, give this one "
            f"another name in {source}."
        )
