import pytest

from dashboard.github.polling import poll_project, projects_to_poll
from dashboard.models import Delivery, GitHubPoll
from tests.support import webhooks


def poll_github():
    for pk in projects_to_poll():
        poll_project(pk)


@pytest.fixture
def poll(site):
    def once():
        GitHubPoll.objects.update(tried_at=None)
        poll_github()
        site.settle()

    return once


def push_to(site, github, number=7, **fields):
    head = webhooks.commit_on_pull(site.repository, number)
    github.pulls[number] = webhooks.pull(head, site.root, number, **fields)
    return head


def test_polling_follows_a_pull_request_from_opening_to_closing(site, github, poll):
    first = push_to(site, github)
    poll()
    poll()
    second = push_to(site, github)
    poll()
    assert [(run.commit.sha, run.state) for run in site.runs()] == [
        (first, "cancelled"),
        (second, "queued"),
    ]
    github.pulls[7]["state"] = "closed"
    poll()
    assert site.runs(state="queued") == []
    assert Delivery.objects.count() == 3


def test_what_a_webhook_and_a_poll_both_bring_happens_once(site, github, poll):
    github.pulls[7] = site.propose()
    site.work()
    comment = github.add_comment(7, "maintainer", "/perfci run")
    poll()
    site.work()
    site.deliver("issue_comment", webhooks.comment_event(comment))
    poll()
    assert [run.state for run in site.runs()] == ["done", "done"]


def test_our_own_comment_and_an_edited_one_approve_nothing(site, github, poll):
    github.permissions["bot"] = "write"
    head = push_to(site, github, fork=True)
    poll()
    github.add_comment(7, "maintainer", f"/perfci run {head}")["created_at"] = (
        "2020-01-01T00:00:00Z"
    )
    poll()
    assert f"/perfci run {head}" in github.own_comments()[0]
    assert site.runs() == []


@pytest.mark.slow
def test_of_old_pull_requests_only_the_newest_three_run_until_the_others_move(site, github, poll):
    github.page_size = 2
    for number in range(1, 6):
        push_to(site, github, number, updated_at=f"2020-01-0{number}T00:00:00Z")
    poll()
    poll()
    assert [run.pull_request for run in site.runs()] == [3, 4, 5]

    push_to(site, github, 1)
    github.add_comment(2, "maintainer", "/perfci run")
    poll()
    assert [run.pull_request for run in site.runs()] == [3, 4, 5, 1, 2]


def test_a_pull_request_missing_from_the_list_is_not_taken_for_closed(site, github, poll):
    site.propose()
    poll()
    assert site.runs()[0].state == "queued"


def test_a_command_made_during_an_outage_is_found_afterwards(site, github, poll):
    github.pulls[7] = site.propose()
    github.add_comment(7, "maintainer", "/perfci cancel")
    github.failing["GET .*/issues/comments"] = 500
    poll()
    assert "500" in GitHubPoll.objects.get().error
    github.failing.clear()
    poll()
    assert site.runs()[0].state == "cancelled"
    assert GitHubPoll.objects.get().error == ""


def test_poll_s_sets_how_often_and_zero_turns_it_off(site, github):
    site.configure("poll_s = 0")
    poll_github()
    assert github.calls == []
    site.configure("poll_s = 3600")
    poll_github()
    poll_github()
    assert len(github.calls) == 2
