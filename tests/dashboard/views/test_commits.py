from urllib.parse import urlencode

import pytest

from dashboard.models import Project
from dashboard.scheduling.queue import plan_for, queue_run
from tests.support.scripted_worker import api_client
from tests.support.webhooks import commit_on_pull

COMPARE = "/projects/toy/compare/"


def test_two_commits_are_compared_from_history_with_no_claim_of_a_verdict(site):
    site.worker.noise = type(site.worker.noise)(1e-6)
    site.measure(1.25, 1)

    page = site.read(f"{COMPARE}?base={site.commits[0][:7]}&head=main")

    assert "25.00 ms 20.00 ms 20.0% faster" in page
    assert "this is no verdict" in page


def test_a_maintainer_queues_a_comparison_once(site):
    site.add(1, 1.3)

    for _ in range(2):
        answer = site.maintainer.post(COMPARE, {"base": "main~1", "head": "main"})

    run = site.project.runs.get()
    assert answer.url == run.get_absolute_url()
    assert (run.kind, run.base.sha, run.commit.sha, run.trusted) == ("compare", *site.commits, True)


def test_a_strangers_commit_stays_untrusted(site):
    site.add(1)
    site.repository.git("checkout", "-q", "-b", "fork")
    theirs = site.repository.commit("From a fork", {"new.py": ""})
    site.project.mirror.fetch()
    scenario = site.project.suite.scenarios["chat"]
    plan = plan_for(site.project, scenario, "compare", theirs, trusted=False)
    queue_run(site.project, plan, trigger="pull_request", priority=20)

    site.maintainer.post(COMPARE, {"base": "main", "head": theirs})

    assert not site.project.runs.get(trigger="manual").trusted


@pytest.mark.parametrize("head", ["nope", "WORKTREE", "--all", ""])
def test_a_bad_revision_is_refused_and_queues_nothing(site, head):
    site.add(1)

    assert site.maintainer.post(COMPARE, {"base": "main", "head": head}).status_code == 400
    assert not site.project.runs.exists()


def test_a_maintainer_tracks_a_range(site):
    site.add(1, 1, 1)

    site.maintainer.post("/projects/toy/track/", {"revisions": "main~2..main"})

    assert {run.commit.sha for run in site.project.runs.all()} == set(site.commits[1:])


def test_a_commit_that_no_branch_or_tag_holds_is_untrusted_though_it_never_ran(site):
    site.add(1)
    theirs = commit_on_pull(site.repository)
    site.repository.git("checkout", "-q", "-b", "topic")
    ours = site.repository.commit()

    for head in (theirs, ours):
        site.maintainer.post(COMPARE, {"base": "main", "head": head})

    assert dict(site.project.runs.values_list("commit__sha", "trusted")) == {
        theirs: False,
        ours: True,
    }


def test_tracking_a_strangers_commit_does_not_trust_it(site):
    site.add(1)

    site.maintainer.post("/projects/toy/track/", {"revisions": commit_on_pull(site.repository)})

    assert not site.project.runs.get().trusted


def test_branches_and_tags_can_be_compared_before_and_after_a_run(site):
    site.add(1, 1)
    site.repository.git("tag", "-a", "-m", "Release", "v1.0", site.commits[0])
    site.repository.git("checkout", "-q", "-b", "topic/faster")
    site.repository.commit("Batch the outputs")
    pair = {"base": "v1.0", "head": "topic/faster"}
    url = f"{COMPARE}?{urlencode(pair)}"

    assert "Batch the outputs" in site.read(url)
    site.maintainer.post(COMPARE, pair)

    run = site.project.runs.get()
    assert f"compare {run.pk}" in site.read(url)
    told = api_client().get("/api/v1/projects/toy/compare", pair).json()
    assert [each["id"] for each in told["runs"]] == [run.pk]


@pytest.mark.parametrize("head", ["nope", "WORKTREE", "--all", ":/change", "main^{/change}"])
def test_what_names_no_revision_is_not_found(site, head):
    site.add(1)

    assert site.viewer.get(COMPARE, {"base": "main", "head": head}).status_code == 404


def test_a_visitor_makes_the_service_fetch_nothing(site):
    site.add(1)
    Project.objects.update(public=True)
    site.repository.git("branch", "new")

    assert site.visitor.get(COMPARE, {"base": "main", "head": "new"}).status_code == 404
    assert not site.project.mirror.has("new")


def test_a_repository_that_is_away_is_not_said_to_lack_the_revision(site):
    site.add(1)
    site.repository.path.rename(f"{site.repository.path}-away")

    page = site.viewer.get("/projects/toy/compare/?base=main&head=feature")

    assert "cannot fetch the repository" in page.text
