"""History, verdicts and retries follow the suite through any edits."""

import pytest

from dashboard.actions.projects import save_project
from dashboard.actions.runs import retry
from dashboard.scheduling.tracking import track
from tests.dashboard.github.test_merge_queue import Queue
from tests.support import webhooks
from tests.support.reporting import DID_NOT_BUILD, measured
from tests.support.site import signed_in, words_of

LONGER = "workload.output_tokens = 99\n"


@pytest.fixture
def save(site):
    def save(text):
        site.project, _ = save_project(text, "perfci.toml", None)
        site.settle()

    return save


@pytest.fixture
def read(site):
    viewer = signed_in("viewer")
    return lambda url: words_of(viewer.get(url))


def names_of(site, fingerprint):
    rows = site.project.runs.filter(fingerprint=fingerprint)
    return set(rows.values_list("scenario", flat=True))


@pytest.mark.slow
def test_restoring_a_suite_finds_its_history_and_acceptance_under_a_later_name(site, github, save):
    first, fingerprint = site.project.suite_text, site.project.fingerprint_of("chat")
    track(site.project, "main")
    site.work()
    head = site.propose()["head"]["sha"]
    site.work(slower_pct=20)
    comment = github.add_comment(7, "maintainer", "/perfci accept")
    site.deliver("issue_comment", webhooks.comment_event(comment))
    renamed = first.replace("scenarios.chat", "scenarios.talk")

    for text in (renamed, renamed + LONGER, first):
        save(text)

    assert names_of(site, fingerprint) == {"chat"}
    assert github.status_of(head)["description"].startswith("Accepted by maintainer")
    assert len(site.runs(kind="compare")) == 1


def test_two_scenarios_that_swap_names_keep_their_histories(site, save):
    text = f'{site.project.suite_text}[scenarios.code]\nsubject = "toy"\n{LONGER}'
    save(text)
    track(site.project, "main")
    chat, code = map(site.project.fingerprint_of, ("chat", "code"))

    save(text.replace(".chat", ".was").replace(".code", ".chat").replace(".was", ".code"))

    assert (names_of(site, chat), names_of(site, code)) == ({"code"}, {"chat"})
    assert len(site.runs()) == 2


def test_a_retry_runs_the_suite_as_it_is_now_and_is_linked(site, github, save, read):
    head = site.propose()["head"]["sha"]
    failed = site.work(DID_NOT_BUILD)
    save(site.project.suite_text.replace("server.py", "serve.py"))

    again = retry(site.runs(pk=failed.pk)[0])
    site.settle()

    assert "serve.py" in again.plan.targets["toy"].command
    assert (again.pull_request, github.status_of(head)["state"]) == (7, "pending")
    assert f"Retried as run {again.pk}" in read(failed.get_absolute_url())
    assert "pull request #7" in read("/projects/toy/runs/")


def test_an_edit_marks_old_verdicts_and_replans_what_waits(site, github, save, read):
    site.propose()
    judged = site.work()
    site.propose(number=8)

    save(site.project.suite_text + LONGER)

    for url in ("/projects/toy/pulls/", "/projects/toy/runs/", judged.get_absolute_url()):
        assert "earlier suite" in read(url).lower(), url
    [waiting] = site.runs(state="queued")
    assert (waiting.pull_request, waiting.plan.scenario.workload.output_tokens) == (8, 99)


@pytest.mark.slow
def test_a_regression_in_the_merge_queue_shows_until_the_next_push(site, github, read):
    github.pulls[7] = site.propose()
    site.work()
    queue = Queue(site)
    queue.tell()
    site.work(slower_pct=20)
    queue.tell("destroyed")

    assert "regressed In the merge queue: Regressed" in read("/projects/toy/pulls/")
    assert "regressed Open" in read("/projects/toy/pulls/7/")
    site.propose("synchronize")
    assert "merge queue" not in read("/projects/toy/pulls/")


def test_a_pull_requests_workloads_share_one_grid(site, github, read):
    site.configure(scenario='workloads = ["plain", "logprobs", "samples"]')
    site.propose()
    for run in site.runs():
        run.finish(measured(run.plan, slower_pct=20 * (run.scenario == "chat-logprobs")))

    page = read("/projects/toy/pulls/7/")

    assert "chat: 3 workloads" in page
    assert "chat-plain unchanged chat-logprobs regressed" in page
    assert page.count("Trials and logs") == 1
