"""Why a commit of a pull request is not measured unless someone asks."""

from dashboard.github.checks import required_scenarios
from dashboard.models import Commit, PullRequest
from dashboard.scheduling.pushes import touches_watched_paths

NOT_ASKED_FOR = "nobody asked for it"


def changes_watched_paths(base: Commit, head: Commit) -> bool:
    project = head.project
    options = project.options
    if not (options.paths or options.ignore_paths):
        return True
    return touches_watched_paths(options, project.mirror.changed_paths(base.sha, head.sha))


def reason_to_skip(pull: PullRequest, *, is_watched: bool, in_merge_queue: bool = False) -> str:
    """Empty where it is to be measured."""
    options = pull.project.options
    if pull.project.paused_at:
        return "the project is paused"
    if not required_scenarios(pull.project):
        return 'no scenario has "pull_request" in its "on"'
    if pull.is_draft and not options.drafts and not in_merge_queue:
        return "it is a draft"
    if pull.labelled:
        return ""
    if options.pull_requests == "requested":
        return f'it lacks the label "{options.pull_request_label}"'
    return "" if is_watched else "it changes no watched path"
