"""Open pull requests follow their project's suite."""

import pytest

from dashboard.actions.projects import save_project
from dashboard.models import Outbox
from tests.support import webhooks
from tests.support.github import REPOSITORY

CODE = '\n[scenarios.code]\nsubject = "toy"\nworkload = { output_tokens = 99 }\n'


@pytest.fixture
def edit(site):
    def edit(old="", new=""):
        text = site.project.suite_text
        site.project, _ = save_project(text.replace(old, new) if old else text + new, "s", None)
        site.settle()

    return edit


@pytest.fixture
def say(site, github):
    def say(body):
        comment = github.add_comment(7, "maintainer", body)
        site.deliver("issue_comment", webhooks.comment_event(comment))

    return say


def test_an_added_scenario_is_measured_and_concludes_the_check(site, github, edit):
    head = site.propose()["head"]["sha"]
    site.work()

    edit(new=CODE)
    assert github.status_of(head)["state"] == "pending"

    assert site.work().scenario == "code"
    assert github.status_of(head)["state"] == "success"


def test_an_acceptance_outlasts_a_rename(site, github, edit, say):
    head = site.propose()["head"]["sha"]
    site.work(slower_pct=20)
    say("/perfci accept")

    edit("scenarios.chat", "scenarios.talk")

    assert github.status_of(head)["description"].startswith("Accepted by maintainer")
    assert "### talk" in github.own_comments()[0]
    assert len(site.runs(kind="compare")) == 1


def test_a_removed_scenario_neither_runs_nor_holds_up_the_check(site, github, edit):
    edit(new=CODE)
    head = site.propose()["head"]["sha"]
    site.work()

    edit(CODE, "")

    assert site.claim() is None
    assert github.status_of(head)["state"] == "success"


def test_an_edit_restarts_nothing_that_was_cancelled(site, github, edit, say):
    site.propose()
    say("/perfci cancel")
    edit(new="rounds = 9")
    assert site.claim() is None


def test_a_draft_runs_unless_the_suite_says_otherwise(site, github):
    site.propose(draft=True)
    assert len(site.runs()) == 1


def test_a_skipped_draft_is_measured_once_it_is_ready(site, github):
    site.configure("drafts = false")
    pull = site.propose(draft=True)
    assert site.runs() == []
    assert github.statuses[-1]["description"] == "Not measured: it is a draft"

    site.deliver("pull_request", webhooks.pull_event("ready_for_review", pull | {"draft": False}))

    assert [run.commit.sha for run in site.runs()] == [pull["head"]["sha"]]


def test_a_draft_that_changes_no_watched_path_stays_skipped_when_ready(site, github):
    site.configure('drafts = false\npaths = ["engine"]')
    pull = site.propose(draft=True)
    site.deliver("pull_request", webhooks.pull_event("ready_for_review", pull | {"draft": False}))
    assert site.runs() == []


def test_allowing_drafts_measures_those_that_were_skipped(site, github, edit):
    site.configure("drafts = false")
    site.propose(draft=True)
    edit("drafts = false", "")
    assert len(site.runs()) == 1


def test_a_pull_request_belongs_to_its_repository(site, github, edit):
    site.propose()
    site.work(slower_pct=20)
    site.propose(number=8)
    Outbox.objects.all().delete()

    edit(REPOSITORY, "another/repository")

    assert not Outbox.objects.filter(recipient__startswith="another/").exists()
    assert not site.project.pull_requests.exists()
    assert site.runs(pull_request=8, state="queued") == []

    edit("another/repository", REPOSITORY)

    assert site.project.pull_requests.count() == 2
