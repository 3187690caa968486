import shutil
from itertools import permutations

import pytest

from dashboard.actions.runs import retry
from dashboard.models import Delivery, Outbox
from dashboard.scheduling.tracking import track
from tests.support import webhooks
from tests.support.reporting import DID_NOT_BUILD, PROFILED


def sha_of(pull):
    return pull["head"]["sha"]


def test_head_is_compared_with_the_merge_base_not_with_the_branch(site):
    site.repository.commit("The branch moves on")
    pull = site.propose(start=site.root)

    (run,) = site.runs()
    assert (run.kind, run.plan.base, run.plan.head) == ("compare", site.root, sha_of(pull))
    assert run.plan.fetch_refs == ("refs/pull/7/head",)
    assert run.plan.trusted
    assert not run.plan.run_shared_reference


def test_a_newer_push_cancels_the_older_run(site, github):
    older = site.propose()
    site.claim()
    newer = site.propose("synchronize")

    assert [run.state for run in site.runs()] == ["cancelled", "queued"]
    assert github.status_of(sha_of(older))["state"] == "error"
    assert f"superseded by {sha_of(newer)[:7]}" in github.status_of(sha_of(older))["description"]
    assert github.status_of(sha_of(newer))["state"] == "pending"
    (comment,) = github.own_comments()
    assert sha_of(newer)[:7] in comment


@pytest.mark.parametrize("seconds", [(0, 1, 2), (0, 0, 0)], ids=["apart", "in one second"])
@pytest.mark.parametrize("order", list(permutations(range(3)))[1::2])
def test_only_the_newest_head_stays_queued_whatever_the_order(site, order, seconds):
    heads = [
        webhooks.commit_on_pull(site.repository, start=start) for start in (None, None, "main")
    ]
    for at in order:
        pull = webhooks.pull(heads[at], site.root, updated_at=f"2025-01-01T00:00:0{seconds[at]}Z")
        site.deliver("pull_request", webhooks.pull_event("synchronize", pull))
    assert [run.commit.sha for run in site.runs(state="queued")] == [heads[2]]


def test_closing_cancels_and_only_reopening_starts_again(site):
    pull = site.propose()
    site.deliver("pull_request", webhooks.pull_event("closed", pull | {"state": "closed"}))
    site.deliver("pull_request", webhooks.pull_event("opened", pull))
    assert [run.state for run in site.runs()] == ["cancelled"]

    site.deliver("pull_request", webhooks.pull_event("reopened", pull))
    assert [run.state for run in site.runs()] == ["cancelled", "queued"]


def test_a_retry_from_the_dashboard_reaches_the_check(site, github):
    pull = site.propose()
    site.work(DID_NOT_BUILD)
    assert github.status_of(sha_of(pull))["state"] == "error"

    retry(site.runs()[0])
    site.work()

    assert github.status_of(sha_of(pull))["state"] == "success"


def test_a_new_base_branch_is_a_new_comparison(site):
    below = webhooks.commit_on_pull(site.repository)
    site.repository.git("branch", "below", below)
    pull = site.propose()
    pull["base"]["ref"] = "below"
    site.deliver("pull_request", webhooks.pull_event("edited", pull))
    assert [(run.state, run.base.sha) for run in site.runs()] == [
        ("cancelled", site.root),
        ("queued", below),
    ]


def test_a_project_may_measure_only_what_is_labelled(site, github):
    site.configure('pull_requests = "requested"')
    pull = site.propose()
    assert (site.runs(), github.own_comments()) == ([], [])
    assert "lacks the label" in github.statuses[-1]["description"]

    labelled = pull | {"labels": [{"name": "PerfCI"}]}
    for _ in range(2):
        site.deliver("pull_request", webhooks.pull_event("labeled", labelled))
    assert len(site.runs()) == 1


def test_a_comment_never_keeps_the_verdict_of_an_earlier_commit(site, github):
    site.configure('pull_requests = "requested"')
    site.propose(labels=["perfci"])
    site.work()
    newer = site.propose("synchronize")

    (comment,) = github.own_comments()
    assert f"**Not measured** at `{sha_of(newer)[:7]}`" in comment
    assert github.status_of(sha_of(newer))["description"].startswith("Not measured")


def test_a_change_to_ignored_paths_is_not_measured(site):
    site.configure('ignore_paths = ["docs"]')
    site.propose(files={"docs/index.md": "Words."})
    assert site.runs() == []


@pytest.mark.parametrize("source", [{"full_name": "stranger/toy"}, None], ids=["fork", "deleted"])
def test_a_label_does_not_approve_a_fork(site, github, source):
    pull = webhooks.pull(webhooks.commit_on_pull(site.repository), site.root, labels=["perfci"])
    pull["head"]["repo"] = source
    site.deliver("pull_request", webhooks.pull_event("labeled", pull))

    assert site.runs() == []
    assert github.status_of(sha_of(pull))["state"] == "pending"
    assert f"/perfci run {sha_of(pull)}" in github.own_comments()[0]


def test_a_regression_fails_at_once_and_gets_its_cause_from_a_profile(site, github):
    pull = site.propose()
    site.work(slower_pct=10)
    assert github.status_of(sha_of(pull))["state"] == "failure"
    assert "being profiled" in github.own_comments()[0]

    assert site.work(PROFILED).kind == "profile"
    (comment,) = github.own_comments()
    assert "runs between steps" in comment
    assert "| mean TTFT |" in comment
    assert f"/runs/{site.runs()[0].pk}/" in comment
    assert site.runs(state="queued") == []


def test_history_gives_the_noise_and_the_overhead_where_the_reference_does_not_run(site, github):
    site.configure(scenario='reference = "plain"')
    track(site.project, "main")
    tracked = site.work(slower_pct=5, noise_pct=0.01, reference=True)
    ground = {"scenario": "chat", "fingerprint": tracked.fingerprint, "testbed": tracked.testbed}
    site.project.series.create(**ground, role="subject", metric="tpot_p50_ms", noise_pct=0.7)
    overhead = site.project.series.create(**ground, role="overhead", metric="ttft_mean_ms")
    overhead.points.create(commit=tracked.commit, value=5)

    site.propose()
    assert site.work().plan.known_noise_pct == {"tpot_p50_ms": 0.7}
    assert f"at {site.root[:7]}: mean TTFT 5.0% slower than plain" in github.own_comments()[0]


def test_a_failed_profile_leaves_the_verdict_standing(site, github):
    pull = site.propose()
    site.work(slower_pct=10)
    site.work(DID_NOT_BUILD)
    assert github.status_of(sha_of(pull))["state"] == "failure"
    assert "Profiling failed" in github.own_comments()[0]


def test_with_no_account_pull_requests_are_measured_and_nothing_is_posted(site):
    site.propose()
    assert site.work().state == "done"
    assert not Outbox.objects.exists()


def test_news_of_a_known_commit_is_handled_after_the_mirror_was_emptied(site, github):
    site.configure('paths = ["change.py"]')
    pull = site.propose()
    shutil.rmtree(site.project.mirror.path)

    site.deliver("pull_request", webhooks.pull_event("edited", pull | {"title": "Renamed"}))

    assert not Delivery.objects.filter(state="waiting").exists()
    assert site.project.pull_requests.get().title == "Renamed"
