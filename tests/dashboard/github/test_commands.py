import pytest

from dashboard.models import Delivery
from dashboard.scheduling.tracking import track
from tests.support import webhooks
from tests.support.reporting import PROFILED
from tests.support.scripted_worker import ScriptedWorker, commit_at_speed

MORE_SCENARIOS = """
[scenarios."long prompts"]
subject = "toy"
on = ["manual"]

[scenarios.code]
subject = "toy"
"""


@pytest.fixture
def say(site, github):
    def comment(body, login="maintainer"):
        written = github.add_comment(7, login, body)
        return site.deliver("issue_comment", webhooks.comment_event(written))

    return comment


def test_run_takes_scenarios_by_name(site, github, say):
    site.configure('pull_requests = "requested"', MORE_SCENARIOS)
    site.propose()
    say('/perfci run "long prompts" chat\r\nThanks!')
    assert [run.scenario for run in site.runs()] == ["long prompts", "chat"]
    assert [content for _, content in github.reactions] == ["+1"]


def test_one_scenario_that_passes_does_not_pass_for_all(site, github, say):
    site.configure('pull_requests = "requested"', MORE_SCENARIOS)
    pull = site.propose()
    say("/perfci run chat")
    site.work()
    status = github.status_of(pull["head"]["sha"])
    assert (status["state"], status["description"]) == ("pending", "Not run, in code")


@pytest.mark.parametrize("login", ["visitor", "unknown"])
def test_only_write_access_commands(site, github, say, login):
    site.propose()
    assert "no write access" in say("/perfci cancel", login).note
    assert site.runs()[0].state == "queued"


@pytest.mark.parametrize(
    "body", ["> /perfci cancel", "Try:\n/perfci cancel", "/perfcicancel", None]
)
def test_a_command_must_open_its_comment(site, say, body):
    site.propose()
    assert say(body).state == "ignored"
    assert site.runs()[0].state == "queued"


@pytest.mark.parametrize(
    ("body", "reply"),
    [
        ("/perfci run chta", 'did you mean "chat"'),
        ("/perfci", "the commands are run, profile, cancel, accept"),
        ('/perfci run "chat', "quote is not closed"),
        ("/perfci accept", "no regression to accept"),
    ],
)
def test_a_refused_command_is_answered_in_the_one_comment(site, github, say, body, reply):
    site.propose()
    say(body)
    (comment,) = github.own_comments()
    assert reply in comment
    assert len(site.runs()) == 1


def test_cancel_stops_it_and_run_starts_it_again(site, github, say):
    pull = site.propose()
    say("/perfci run")
    say("/perfci cancel")
    assert github.status_of(pull["head"]["sha"])["state"] == "error"
    say("/PerfCI Run")
    assert [run.state for run in site.runs()] == ["cancelled", "queued"]


def test_a_command_delivered_twice_is_obeyed_once(site, github):
    site.propose()
    site.work()
    event = webhooks.comment_event(github.add_comment(7, "maintainer", "/perfci run"))
    site.deliver("issue_comment", event)
    site.work()
    site.deliver("issue_comment", event)
    assert [run.state for run in site.runs()] == ["done", "done"]


def test_commands_wait_out_an_outage_in_their_order(site, github, say):
    site.configure('pull_requests = "requested"')
    site.propose()
    github.permissions["other"] = "admin"
    github.failing["/maintainer/permission"] = 502
    say("/perfci run")
    assert say("/perfci cancel", "other").state == "waiting"

    github.failing.clear()
    site.settle()
    assert [run.state for run in site.runs()] == ["cancelled"]


def test_a_pull_request_older_than_the_project_can_be_asked_for(site, github, say):
    github.pulls[7] = webhooks.pull(webhooks.commit_on_pull(site.repository), site.root)
    say("/perfci profile")
    assert [run.kind for run in site.runs()] == ["profile"]
    site.work(PROFILED)
    assert "runs between steps" in github.own_comments()[0].replace("\\", "")


def test_a_fork_runs_only_the_very_commit_that_was_approved(site, github, say):
    head = site.propose(fork=True)["head"]["sha"]
    for too_little in ("/perfci run", f"/perfci run {head[:12]}", "/perfci profile"):
        assert "names its commit in full" in say(too_little).note
    say(f"/perfci run {head}", "visitor")
    assert site.runs() == []

    say(f"/perfci run {head}")
    assert site.claim(sandbox=False) is None
    site.work(slower_pct=10)
    assert [(run.kind, run.trusted) for run in site.runs()] == [
        ("compare", False),
        ("profile", False),
    ]

    site.propose("synchronize", fork=True)
    assert site.runs(state="queued") == []
    say(f"/perfci run {head}")
    assert site.runs(state="queued") == []


def test_an_approval_that_overtakes_the_news_of_its_push_still_counts(site, github, say):
    site.propose(fork=True)
    head = webhooks.commit_on_pull(site.repository)
    github.pulls[7] = webhooks.pull(head, site.root, fork=True)
    say(f"/perfci run {head}")
    site.deliver("pull_request", webhooks.pull_event("synchronize", github.pulls[7]))
    assert [(run.commit.sha, run.state) for run in site.runs()] == [(head, "queued")]


def test_accept_passes_this_commit_and_no_later_one(site, github, say):
    head = site.propose()["head"]["sha"]
    site.work(slower_pct=10)
    say("/perfci accept we need the feature")
    assert github.status_of(head)["state"] == "success"
    assert github.status_of(head)["description"].startswith("Accepted by maintainer. Regressed")

    later = site.propose("synchronize")["head"]["sha"]
    site.work(slower_pct=10)
    assert github.status_of(later)["state"] == "failure"


def test_accept_does_not_cover_a_verdict_that_came_after_it(site, github, say):
    head = site.propose()["head"]["sha"]
    github.failing["/permission"] = 502
    say("/perfci accept")
    site.work(slower_pct=10)
    github.failing.clear()
    site.settle()
    assert github.status_of(head)["state"] == "failure"


def accept_and_merge(site, say):
    """Land a pull request whose slowdown was accepted, and return its commit."""
    pull = site.propose()
    site.work(slower_pct=10)
    say("/perfci accept")
    squashed = commit_at_speed(site.repository, 1.2)
    merged = {"state": "closed", "merged_at": pull["updated_at"], "merge_commit_sha": squashed}
    site.deliver("pull_request", webhooks.pull_event("closed", pull | merged))
    return squashed


def test_an_accepted_regression_lands_as_an_accepted_alert_with_no_mail(site, inbox, say):
    site.configure('notify = ["perf@example.org"]')
    squashed = accept_and_merge(site, say)

    assert site.open_alert(squashed).state == "accepted"
    assert inbox.mails == []


@pytest.mark.parametrize("tracked", ["main", ".."], ids=["with no history", "with history"])
@pytest.mark.slow
def test_a_breach_that_was_accepted_lands_without_a_mail(site, inbox, say, tracked):
    site.configure('notify = ["perf@example.org"]', 'reference = "plain"\nmax_overhead_pct = 5')
    accept_and_merge(site, say)

    track(site.project, tracked)
    ScriptedWorker().drain()
    site.settle()

    assert (site.project.alerts.get(kind="budget").state, inbox.mails) == ("accepted", [])


@pytest.mark.slow
def test_accepting_one_scenario_does_not_silence_another_that_confirms_later(site, inbox, say):
    long = '[scenarios.long]\nsubject = "toy"\non = ["manual"]\nworkload = { requests = 99 }'
    site.configure('notify = ["perf@example.org"]', long)
    accept_and_merge(site, say)
    worker = ScriptedWorker()

    for scenario, state, mails in [("chat", "accepted", 0), ("long", "open", 1)]:
        track(site.project, "..", [scenario])
        worker.drain()
        site.settle()
        assert (site.project.alerts.get().state, len(inbox.mails)) == (state, mails)


@pytest.mark.parametrize(("fork", "runs"), [(False, 2), (True, 0)])
def test_githubs_rerun_button_runs_again_but_approves_nothing(site, github_app, fork, runs):
    head = site.propose(fork=fork)["head"]["sha"]
    if not fork:
        site.work()
    event = webhooks.event_with(action="rerequested", check_run=github_app.check_run_of(head))
    site.deliver("check_run", event)
    assert len(site.runs()) == runs
    assert not Delivery.objects.filter(state="waiting").exists()
