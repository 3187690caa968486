import re

import pytest
from django.utils import timezone
from markdown_it import MarkdownIt

from dashboard.models import Outbox
from dashboard.notify import delivery
from dashboard.pipeline.attempts import end_attempt
from perfci.wire.results import Failure, RunResult, Verdict
from tests.support import webhooks
from tests.support.reporting import DID_NOT_BUILD, measured

NO_ROUND = RunResult(state="done", verdict=Verdict(outcome="inconclusive", rounds=0))
ENDINGS = {
    "unchanged": ({}, "success", "success", "Unchanged"),
    "improved": ({"slower_pct": -10}, "success", "success", "faster"),
    "regressed": ({"slower_pct": 10}, "failure", "failure", "slower"),
    "inconclusive": ({"noise_pct": 8}, "neutral", "success", "was ruled out"),
    "failed": ({"result": DID_NOT_BUILD}, "failure", "error", "did not build"),
    "no round": ({"result": NO_ROUND}, "failure", "error", "no round"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_token_sets_a_status(site, github, ending):
    how, _, state, words = ENDINGS[ending]
    site.configure(scenario="max_rounds = 8")
    head = site.propose()["head"]["sha"]
    run = site.work(**how)
    status = github.status_of(head)
    assert (status["context"], status["state"]) == ("perfci/toy", state)
    assert words in status["description"]
    assert status["target_url"].endswith(f"/runs/{run.pk}/")


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_app_completes_one_check_run(site, github_app, ending):
    how, conclusion, _, words = ENDINGS[ending]
    site.configure(scenario="max_rounds = 8")
    site.propose()
    site.work(**how)
    (check_run,) = github_app.check_runs.values()
    assert check_run["conclusion"] == conclusion
    assert words in check_run["output"]["title"]
    assert github_app.statuses == []


def test_a_verdict_that_rules_nothing_out_is_not_a_green_status(site, github):
    site.configure(scenario="max_rounds = 1")
    head = site.propose()["head"]["sha"]
    site.work()
    assert github.status_of(head)["state"] == "error"


def test_a_second_run_gets_a_new_check_run(site, github_app):
    head = site.propose()["head"]["sha"]
    site.work()
    comment = github_app.add_comment(7, "maintainer", "/perfci run")
    site.deliver("issue_comment", webhooks.comment_event(comment))
    site.claim()
    site.settle()
    assert len(github_app.check_runs) == 2
    assert github_app.check_run_of(head)["status"] == "in_progress"


def test_an_installation_token_is_reused_until_github_refuses_it(site, github_app):
    head = site.propose()["head"]["sha"]
    assert len(github_app.installation_tokens) == 1
    github_app.installation_tokens.clear()
    site.work()
    site.settle()
    assert github_app.check_run_of(head)["conclusion"] == "success"


def test_after_an_outage_github_gets_the_newest_state_and_nothing_older(site, github):
    github.failing["."] = 503
    head = site.propose()["head"]["sha"]
    site.work()
    github.failing.clear()
    site.settle()
    assert [(each["sha"], each["state"]) for each in github.statuses] == [(head, "success")]
    assert len(github.own_comments()) == 1


@pytest.mark.parametrize(("status", "header"), [(403, "x-ratelimit-reset"), (429, "retry-after")])
def test_nothing_is_called_during_a_rate_limit(site, github, status, header):
    github.limit_rate(1800, status, header)
    site.propose()
    site.work()
    assert len(github.calls) == 1
    for message in Outbox.objects.all():
        assert 1700 < (message.next_try_at - timezone.now()).total_seconds() < 1802


def test_one_failing_route_blocks_no_other_report(site, github):
    github.failing["/statuses/|GET .*/comments"] = 404
    site.propose()
    site.work()
    (comment,) = github.own_comments()
    assert "Unchanged" in comment
    assert "404" in Outbox.objects.get(sent_at=None).last_error


def test_a_comment_whose_answer_was_lost_is_found_again_on_any_page(site, github):
    github.page_size = 2
    for _ in range(5):
        github.add_comment(7, "visitor", "<!-- perfci 0123456789abcdef -->")
    github.losing_answers["POST .*/comments"] = 502
    site.propose()
    github.losing_answers.clear()
    site.work()
    (comment,) = github.own_comments()
    assert "Unchanged" in comment


def test_a_deleted_comment_is_written_again(site, github):
    site.propose()
    github.comments.clear()
    site.work()
    assert len(github.own_comments()) == 1


def test_long_reports_fit_githubs_limits_and_name_every_scenario(site, github_app):
    names = [f"{'é🐢' * 45}{number}" for number in range(6)]
    site.configure(scenario="".join(f'[scenarios."{name}"]\nsubject = "toy"\n' for name in names))
    head = site.propose()["head"]["sha"]
    failure = Failure(stage="build", reason="🐢" * 500, arm="head", log_tail="é" * 9000)
    while run := site.claim():
        end_attempt(run, run.attempt, RunResult(state="failed", failure=failure))
    site.settle()
    summary = github_app.check_run_of(head)["output"]["summary"]
    assert all(name in summary for name in names)
    assert summary.count("```") % 2 == 0


def test_a_forks_own_words_stay_text(site, github):
    head = site.propose()["head"]["sha"]
    words = "@octocat <img src=x> [link](https://example.org) #12 | 🐢" + "x" * 200
    site.work(RunResult(state="failed", failure=Failure(stage="build", reason=words, arm="head")))

    html = MarkdownIt("commonmark").render(github.own_comments()[0])
    assert not re.search(r"@\w|#\d|<img|href=\"https://example", html)
    assert "octocat &lt;img src=x&gt; [link]" in html
    assert github.status_of(head)["description"].endswith("…")


def test_a_verdict_that_comes_during_a_send_is_sent_too(site, github, monkeypatch):
    head = site.propose()["head"]["sha"]
    run, send_check = site.claim(), delivery.SENDERS["check"]

    def overtaken(message):
        send_check(message)
        end_attempt(run, run.attempt, measured(run.plan))

    with monkeypatch.context() as patch:
        patch.setitem(delivery.SENDERS, "check", overtaken)
        site.settle()
    site.settle()
    assert github.status_of(head)["state"] == "success"


def test_simulated_results_say_so(site, github):
    site.configure(scenario='simulated = "the device is a timer"')
    head = site.propose()["head"]["sha"]
    site.work()
    assert github.status_of(head)["description"].startswith("[simulated]")
    assert "the device is a timer" in github.own_comments()[0]
