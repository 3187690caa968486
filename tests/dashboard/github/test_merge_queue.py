import pytest

from dashboard.actions.projects import pause_project, resume_project
from tests.support import webhooks


class Queue:
    """Puts pull request 7 in the merge queue, as GitHub does: on a branch of the repository."""

    def __init__(self, site):
        self._site, repository = site, site.repository
        self.base = repository.git("rev-parse", "main")
        branch = f"gh-readonly-queue/main/pr-7-{self.base}"
        repository.git("switch", "-qc", branch)
        self.head = repository.commit("Merge #7", {"merged.py": ""})
        repository.git("switch", "-q", "main")
        self._group = {
            "head_sha": self.head,
            "head_ref": f"refs/heads/{branch}",
            "base_sha": self.base,
            "base_ref": "refs/heads/main",
        }

    def tell(self, action="checks_requested"):
        event = webhooks.event_with(action=action, merge_group=self._group)
        return self._site.deliver("merge_group", event)


@pytest.fixture
def queue(site):
    return Queue(site)


@pytest.mark.parametrize(("slower_pct", "state"), [(0, "success"), (20, "failure")])
def test_a_group_is_compared_with_its_base_and_answered(site, github, queue, slower_pct, state):
    queue.tell()
    assert github.status_of(queue.head)["state"] == "pending"

    run = site.work(slower_pct=slower_pct)

    assert (run.plan.base, run.plan.head, run.trusted) == (queue.base, queue.head, True)
    assert github.status_of(queue.head)["state"] == state
    assert github.own_comments() == []


@pytest.mark.parametrize("option", ['pull_requests = "requested"', 'paths = ["docs"]'])
def test_a_group_that_needs_no_run_passes_at_once(site, github_app, queue, option):
    site.configure(option)
    queue.tell()
    assert site.runs() == []
    assert github_app.check_run_of(queue.head)["conclusion"] == "skipped"


def test_a_regression_that_was_accepted_can_be_merged(site, github, queue):
    site.propose()
    site.work(slower_pct=20)
    accept = github.add_comment(7, "maintainer", "/perfci accept")
    site.deliver("issue_comment", webhooks.comment_event(accept))
    site.runs(state="queued")[0].delete()

    queue.tell()
    site.work(slower_pct=20)

    assert github.status_of(queue.head)["state"] == "success"


def test_leaving_the_queue_cancels_the_groups_runs_alone(site, github, queue):
    queue.tell()
    pull = site.propose()
    assert [run.state for run in site.runs()] == ["queued", "queued"]

    queue.tell("destroyed")

    assert [run.commit.sha for run in site.runs(state="queued")] == [pull["head"]["sha"]]


def test_a_group_whose_end_was_heard_first_is_not_measured(site, github, queue):
    queue.tell("destroyed")
    assert queue.tell().state == "ignored"
    assert site.runs() == []


def test_a_paused_project_lets_no_group_through_and_measures_it_on_resuming(site, github, queue):
    pause_project(site.project)
    queue.tell()
    assert (github.status_of(queue.head)["state"], site.runs()) == ("pending", [])

    resume_project(site.project)

    assert [run.commit.sha for run in site.runs()] == [queue.head]
