"""Why a commit of a pull request is not measured unless someone asks."""

from dashboard.github.checks import PAUSED, required_scenarios
from dashboard.models import Commit, PullRequest
from dashboard.scheduling.pushes import touches_watched_paths


def changes_watched_paths(base: Commit, head: Commit) -> bool:
    project = head.project
    options = project.options
    if not (options.paths or options.ignore_paths):
        return True
    return touches_watched_paths(options, project.mirror.changed_paths(base.sha, head.sha))


def reason_to_skip(pull: PullRequest, *, is_watched: bool, in_merge_queue: bool = False) -> str:
    """Empty where it is to be measured."""
    options = pull.project.options
    if not required_scenarios(pull.project):
        return 'no scenario has "pull_request" in its "on"'
    if pull.is_draft and not options.drafts and not in_merge_queue:
        return "it is a draft"
    if options.pull_requests == "requested" and not pull.labelled:
        return f'it lacks the label "{options.pull_request_label}"'
    if not (is_watched or pull.labelled):
        return "it changes no watched path"
    return PAUSED if pull.project.paused_at else ""
