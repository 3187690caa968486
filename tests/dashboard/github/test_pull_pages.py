import pytest

from dashboard.models import Token
from tests.support import webhooks
from tests.support.reporting import PROFILED
from tests.support.site import signed_in, words_of

ABOUT = {"title": "Batch <b>faster</b>\0", "user": {"login": "ada"}}


@pytest.fixture
def api(site):
    headers = {"Authorization": f"Bearer {Token.issue('reader', 'read')}"}
    return lambda path: site.client.get(f"/api/v1/projects/toy/{path}", headers=headers).json()


def test_the_api_lists_each_with_its_state_and_outcome(site, github, api):
    slow = site.propose(**ABOUT)
    site.work(slower_pct=20)
    merged = slow | {"state": "closed", "merged_at": slow["updated_at"], "merge_commit_sha": "ab"}
    site.deliver("pull_request", webhooks.pull_event("closed", merged))
    waiting = site.propose(number=9)

    keys = ("number", "title", "head", "state", "outcome", "status")
    assert [tuple(each[key] for key in keys) for each in api("pulls")["items"]] == [
        (9, "", waiting["head"]["sha"], "open", None, "queued"),
        (7, "Batch <b>faster</b>", slow["head"]["sha"], "merged", "regressed", "regressed"),
    ]
    assert [each["number"] for each in api("pulls?state=merged")["items"]] == [7]


def test_its_page_and_its_comment_link_to_each_other(site, github, api):
    first = site.propose(**ABOUT)
    second = site.propose("synchronize", **ABOUT)
    site.work(slower_pct=20)
    site.work(PROFILED)
    about = api("pulls/7")

    page = signed_in("viewer").get(about["url"])

    assert about["url"] in github.own_comments()[0]
    assert about["github_url"].endswith("/Example/Toy/pull/7")
    assert about["github_url"] in page.text
    assert "<b>faster" not in page.text
    for words in ("by ada", "Regressed", "runs between steps", "superseded by"):
        assert words in words_of(page)
    assert [each["head"] for each in about["history"]] == [
        p["head"]["sha"] for p in (second, first)
    ]


def test_a_new_title_is_followed_and_starts_no_run(site, github, api):
    pull = site.propose(**ABOUT)
    site.deliver("pull_request", webhooks.pull_event("edited", pull | {"title": "Renamed"}))
    assert (api("pulls/7")["title"], len(site.runs())) == ("Renamed", 1)


def test_a_forks_page_says_how_to_approve_it_and_then_who_did(site, github):
    command = f"/perfci run {site.propose(fork=True)['head']['sha']}"
    viewer = signed_in("viewer")
    assert command in viewer.get("/projects/toy/pulls/7/").text

    comment = github.add_comment(7, "maintainer", command)
    site.deliver("issue_comment", webhooks.comment_event(comment))

    assert "by maintainer" in words_of(viewer.get("/projects/toy/pulls/7/"))


@pytest.mark.slow
def test_the_list_takes_no_more_queries_as_it_grows(site, django_assert_max_num_queries):
    viewer = signed_in("viewer")
    for number in range(1, 6):
        site.propose(number=number)
    with django_assert_max_num_queries(9):
        assert "#5" in viewer.get("/projects/toy/pulls/").text
