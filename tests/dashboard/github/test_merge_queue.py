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
    github.pulls[7] = webhooks.pull("7" * 40, queue.base, 7)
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


@pytest.mark.slow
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


def test_a_group_is_measured_before_pull_requests_that_came_earlier(site, github, queue):
    site.propose(number=8)
    queue.tell()
    assert site.claim().commit.sha == queue.head


def test_a_forks_code_needs_no_approval_in_the_queue_and_is_still_not_trusted(site, github, queue):
    site.propose()
    site.project.pull_requests.update(from_fork=True)
    queue.tell()
    assert [run.trusted for run in site.runs(commit__sha=queue.head)] == [False]


def test_a_group_behind_an_unknown_one_is_not_trusted(site, github, queue):
    site.propose()
    site.repository.git("branch", "-f", "ahead", queue.head)
    site.repository.git("switch", "-q", "ahead")
    head = site.repository.commit("Merge #7 behind another")
    site.repository.git("switch", "-q", "main")
    queue._group |= {"base_sha": queue.head, "head_sha": head}

    queue.tell()

    assert [run.trusted for run in site.runs(commit__sha=head)] == [False]


def test_a_pull_request_that_paths_skips_gets_the_check_that_a_queue_requires(site, github_app):
    site.configure('paths = ["docs"]')
    head = site.propose()["head"]["sha"]
    assert github_app.check_run_of(head)["conclusion"] == "skipped"
    assert github_app.own_comments() == []


def test_a_paused_projects_check_run_stays_open(site, github_app, queue):
    pause_project(site.project)
    queue.tell()
    assert github_app.check_run_of(queue.head)["status"] == "queued"
